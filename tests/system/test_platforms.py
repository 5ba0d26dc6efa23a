"""Where Reverb can't run. These imitate macOS and Windows on Linux."""

import sys
from pathlib import Path

import numpy as np
import pytest

import onstage
from harness import ROOT, latest, run, succeed, train_in_a_process

ON_A_MAC = [sys.executable, ROOT / "tests" / "like_macos.py"]
ON_WINDOWS = [sys.executable, ROOT / "tests" / "like_windows.py"]
COMMAND_ON_WINDOWS = [*ON_WINDOWS, "from onstage.cli import main; main()"]


def test_a_mac_trains_with_embedded_tables():
    succeed("train", "Pendulum-v1", "--steps", 5000, "--run-dir", "run", program=ON_A_MAC)
    assert latest("run", "env_steps") >= 5000
    assert not Path("run/logs/reverb.log").exists()

    refused = run("train", "Pendulum-v1", "run.replay=reverb", program=ON_A_MAC)
    assert (refused.returncode, "only on x86-64 Linux" in refused.stderr) == (2, True)


def test_in_lockstep_embedded_tables_give_the_policy_that_reverb_does():
    for replay in ("reverb", "embedded"):
        words = ["run.lockstep=true", f"run.replay={replay}", "--steps", 6000]
        train_in_a_process("Pendulum-v1", *words, "--run-dir", replay)
    one, other = (onstage.load_policy(name)(np.ones(3)) for name in ("reverb", "embedded"))
    assert one == other


@pytest.mark.long
@pytest.mark.parametrize(
    "words",
    [
        ["Pendulum-v1", "algo.name=sac", "algo.priority_exponent=0.6", "--steps", 1500],
        ["dash", "env.level=three-spikes", "--steps", 30000],
        ["CartPole-v1", "--population", 2, "--steps", 8000],
    ],
    ids=["sac", "snippet-ppo", "population"],
)
def test_embedded_tables_serve_every_kind_of_run(words):
    train_in_a_process(*words, "run.replay=embedded", "--run-dir", "run")
    assert latest("run", "updates")
    assert not list(Path("run").rglob("reverb.log"))


def test_windows_loads_a_policy_and_shows_help_and_is_otherwise_sent_to_wsl2(pendulum_run):
    code = f"import onstage; print(onstage.load_policy({str(pendulum_run)!r})([1, 0, 1])[0])"
    action = float(succeed(code, program=ON_WINDOWS).stdout)
    assert action == pytest.approx(onstage.load_policy(pendulum_run)([1, 0, 1])[0])
    assert "--learners" in succeed("train", "--help", program=COMMAND_ON_WINDOWS).stdout

    refused = run("train", "hopper", program=COMMAND_ON_WINDOWS)
    assert (refused.returncode, "WSL2" in refused.stderr) == (2, True)
    assert "WSL2" in run("from onstage import train", program=ON_WINDOWS).stderr
