"""Several seeds from one command."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

import onstage
from harness import ROOT, latest, left_behind, metrics, record, run, succeed, until
from onstage import cli
from onstage.api.experiments import seed_plan
from onstage.config import sizing
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from toy_envs import Counter

SAMPLE = ROOT / "tests" / "samples" / "seeds-1"
SMALL = ["CartPole-v1", "algo.hidden=[8]", "run.lockstep=true"]


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["onstage", *map(str, words)])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code or 0


def states(folder="all"):
    seeds = json.loads(Path(folder, "seeds.json").read_text())["seeds"]
    return [seeds[seed]["state"] for seed in sorted(seeds)]


def weights(run_dir):
    return Path(run_dir, "policy.safetensors").read_bytes()


def test_seeds_are_lists_and_ranges():
    assert seed_plan.read_seeds("7,0-2, 10-10") == [7, 0, 1, 2, 10]


@pytest.mark.parametrize(
    ("cores", "words", "at_once"),
    [
        (2, "", 1),
        (16, "", 1),
        (24, "", 1),
        (24, "actor.processes=8", 2),
        (16, "actor.processes=1 run.threads=1", 8),
        (16, "actor.processes=1 run.threads=1 run.eval_steps=1000", 5),
        (16, "actor.processes=1 run.threads=1 pbt.enabled=true pbt.num_policies=4", 2),
        (64, "env.backend=mjx", 1),
    ],
)
def test_seeds_go_side_by_side_only_on_cores_that_one_would_leave_idle(
    cores, words, at_once, monkeypatch
):
    for module in (sizing, seed_plan):
        monkeypatch.setattr(module, "available_cores", lambda: cores)
    assert seed_plan.count_side_by_side(resolve("hopper", read_words(words.split()))) == at_once


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("train cartpole --seeds 3", "For seed 3 alone, write 3-3"),
        ("train cartpole --seeds 2-1", "bad --seeds"),
        ("train cartpole --seeds 0,-1", "bad --seeds"),
        ("train cartpole --seeds 0-2,1", "seed 1 is given twice"),
        ("train cartpole --seeds 0-99999999999", "1,000 seeds"),
        ("train cartpole --jobs 2", "--jobs is for --seeds"),
        ("train cartpole --seeds 0,1 --jobs 0", "1 or more"),
        ("train cartpole --seeds 0,1 --seed 3", "can't go with --seed"),
        ("train cartpole --seeds 0,1 run.seed=3", "run.seed"),
        ("train cartpole --seeds 0,1 --listen 127.0.0.1:0", "can't go with --listen"),
        ("train cartpole --seeds 0,1 --metrics 127.0.0.1:0", "can't go with --metrics"),
        ("train cartpole --seeds 0,1 --actors 0", "can't go with --actors 0"),
        ("train cartpole --seeds 0,1 --population 2 pbt.directory=d", "one population"),
        ("train rig --seeds 0,1 device.driver=rig", "can't go with a device"),
        ("train cartpole --seeds 0,1 algo.gama=1", "Did you mean 'algo.gamma'"),
        ("learner cartpole --seeds 0,1", "--seeds"),
    ],
)
def test_what_cannot_go_with_seeds_is_refused_at_once(words, said, monkeypatch, capsys):
    assert command(monkeypatch, *words.split()) == 2
    assert said in capsys.readouterr().err
    assert left_behind() == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("train CartPole-v1 --run-dir all", "holds several seeds"),
        ("train CartPole-v1 --checkpoint all", "holds several seeds"),
        ("export all --onnx a.onnx", "Name one, such as all/seed-0"),
        ("eval all --video a.gif", "holds several seeds"),
        ("train CartPole-v1 --seeds 0,1 --run-dir all/seed-0", "holds a single run"),
        ("train CartPole-v1 --seeds 2,3 --run-dir all", "were given algo.hidden=[8]"),
        (f"train {' '.join(SMALL)} algo.lr=1 --seeds 0,1 --run-dir all", "were given no algo.lr"),
    ],
)
def test_a_folder_of_seeds_is_not_mixed_with_other_runs(words, said, monkeypatch, capsys):
    shutil.copytree(SAMPLE, "all")
    assert command(monkeypatch, *words.split()) == 2
    assert said in capsys.readouterr().err
    assert Path("all/seeds.json").read_text() == (SAMPLE / "seeds.json").read_text()


def test_stored_seeds_are_summed_up_and_evaluated_and_are_not_trained_again(monkeypatch, capsys):
    shutil.copytree(SAMPLE, "all")
    a, b = (latest(f"all/seed-{seed}", "episode_return") for seed in (0, 1))
    assert command(monkeypatch, "status", "all", "--json") == 0
    spread = json.loads(capsys.readouterr().out)["episode_return"]
    assert (spread["seeds"], spread["mean"]) == (2, pytest.approx((a + b) / 2))
    assert spread["ci95"][1] - spread["mean"] == pytest.approx(12.706 * abs(a - b) / 2, rel=1e-3)

    each = [onstage.evaluate(f"all/seed-{seed}", episodes=2)["return_mean"] for seed in (0, 1)]
    assert onstage.evaluate("all", episodes=2)["return"]["mean"] == pytest.approx(sum(each) / 2)
    assert command(monkeypatch, "eval", "all", "--episodes", 2) == 0
    assert "over 2 seeds" in capsys.readouterr().out

    assert command(monkeypatch, "train", *SMALL, "--seeds", "0,1", "--run-dir", "all") == 0
    assert "over 2 seeds" in capsys.readouterr().err
    assert record("all/seed-0")["starts"] == 1


def test_seeds_whose_settings_differ_are_pooled_only_with_a_warning(monkeypatch, capsys, caplog):
    def warnings():
        caplog.clear()
        for words in ("status all", "eval all --episodes 1"):
            assert command(monkeypatch, *words.split()) == 0
        onstage.plot("all")
        return re.findall(r"differ in (.*), so", capsys.readouterr().out + caplog.text)

    config = Path(shutil.copytree(SAMPLE, "all"), "seed-1", "config.yaml")
    config.write_text(re.sub(r"(?m)^  steps: .*", "  steps: 77", config.read_text()))
    assert warnings() == []
    config.write_text(re.sub(r"(?m)^  lr: .*", "  lr: 0.5", config.read_text()))
    assert warnings() == ["algo.lr"] * 3


def test_a_seed_that_was_cut_short_is_listed_and_left_out_of_the_spread(monkeypatch, capsys):
    stored = json.loads(Path(shutil.copytree(SAMPLE, "all"), "seeds.json").read_text())
    stored["seeds"]["1"] = {"state": "running"}  # As `kill -9` leaves it.
    Path("all/seeds.json").write_text(json.dumps(stored))
    assert command(monkeypatch, "status", "all") == 0
    said = capsys.readouterr().out
    assert "1   stopped" in said
    assert "from one seed" in said
    assert onstage.evaluate("all", episodes=1)["return"]["seeds"] == 1


def test_from_python_an_env_of_this_process_trains_here_and_a_failure_loses_no_other_seed():
    onstage.register_env("only-here", lambda: Counter(dies_at=5))
    Path("all").mkdir()
    Path("all/seed-0").write_text("in the way")
    arguments = {"run_dir": "all", "steps": 1, "quiet": True, "algo": {"hidden": [8]}}
    with pytest.raises(onstage.InputError, match="only this one has the script's env"):
        onstage.train_seeds("only-here", range(2), jobs=2, **arguments)
    with pytest.raises(onstage.OnstageError, match=r"1 of 2 seeds failed\. seed 0: .*it is a file"):
        onstage.train_seeds("only-here", range(2), **arguments)
    assert states() == ["failed", "finished"]

    Path("all/seed-0").unlink()
    seeds = onstage.train_seeds("only-here", range(2), **arguments)
    assert [seeds.runs[i].env_steps for i in (0, 1)] == [
        latest(f"all/seed-{i}", "env_steps") for i in (0, 1)
    ]
    assert [record(each)["starts"] for each in seeds.runs.values()] == [1, 1]
    legend = onstage.plot(seeds, metric="updates").legends[0]
    assert legend.get_texts()[0].get_text() == "all (2 seeds)"


@pytest.mark.long
def test_each_seed_is_the_run_that_it_would_be_alone_and_a_later_one_has_the_same_limit():
    flags = ["--run-dir", "all", "--jobs", 2]
    said = succeed("train", *SMALL, "--seeds", "0,1", "--steps", 4000, *flags).stderr
    assert "seed 1: Learning on" in said
    succeed("train", *SMALL, "--seeds", "0-2", *flags)
    succeed("train", *SMALL, "--seed", 2, "--steps", 4000, "--run-dir", "alone")
    assert weights("all/seed-2") == weights("alone")
    assert len({weights(f"all/seed-{seed}") for seed in range(3)}) == 3
    assert [record(f"all/seed-{seed}")["starts"] for seed in range(3)] == [1, 1, 1]


@pytest.mark.long
def test_a_killed_seed_loses_no_other_and_ctrl_c_saves_the_rest_for_the_same_command(start):
    words = ["train", *SMALL, "--seeds", "0-3", "--jobs", 2, "--run-dir", "all"]
    training = start(*words, "--steps", 10**9)
    training.until(lambda: all(latest(f"all/seed-{seed}", "updates") for seed in (0, 1)))
    assert "another learner is using" in run(*words).stderr
    assert "seed-1:" in succeed("status", "all/seed-1").stdout

    parent = psutil.Process(training.process.pid)
    seeds = [child for child in parent.children() if child.children()]
    min(seeds, key=psutil.Process.create_time).kill()
    training.until(lambda: latest("all/seed-2", "updates"))
    family = parent.children(recursive=True)
    assert training.finish(signal.SIGINT) == 1
    assert "1 of 4 seeds failed. seed 0: its process was ended by signal 9" in training.output
    assert states() == ["failed", "stopped", "stopped", "waiting"]
    until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))

    before = latest("all/seed-1", "env_steps")
    succeed("train", *SMALL, "--seeds", "1-1", "--run-dir", "all", "--steps", before + 1)
    assert f"Resuming from {before:,} env steps" in Path("all/seed-1/logs/learner.log").read_text()
    assert states() == ["failed", "finished", "stopped", "waiting"]


@pytest.mark.long
def test_a_resumed_seed_gets_only_the_rest_of_its_seconds():
    shutil.copytree(SAMPLE, "all")
    lines = metrics("all/seed-0")
    lines[-1]["time"] = 1000
    Path("all/seed-0/metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    words = ["train", *SMALL, "--seeds", "0-0", "--run-dir", "all"]
    succeed(*words, "--seconds", 999)
    assert record("all/seed-0")["starts"] == 1
    succeed(*words, "--seconds", 1600, "--steps", lines[-1]["env_steps"] + 1)
    assert resolve("all/seed-0/config.yaml", {}).run.seconds == 600
