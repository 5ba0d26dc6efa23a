"""Whole runs of policies that have memory or take a mask."""

import shutil
from pathlib import Path

import pytest

import onstage
from harness import ROOT, latest, run, succeed
from onstage_actors.hardware.spool_files import read_spooled
from toy_devices import Cart

RECURRENT = "algo.memory=lstm", "algo.memory_size=4", "algo.hidden=[]"


def test_a_stored_run_with_memory_and_masks_acts_as_it_did_and_resumes():
    run_dir = shutil.copytree(ROOT / "tests" / "samples" / "memory-2", Path("run"))
    policy, obs = onstage.load_policy(run_dir), {"nothing": 0}
    action, state = policy.step(obs, None, action_mask=[1, 0, 1, 0, 1, 1])
    assert action.tolist() == [2, 1]
    assert policy.step(obs, state, action_mask=True)[1].sum() == pytest.approx(-5.22813, abs=1e-4)

    again = "train", "memory_envs:Shelf", "--run-dir", run_dir, "--steps", 6000
    refused = run(*again, "algo.memory=gru")
    assert refused.returncode == 2 and "algo.memory" in refused.stderr
    succeed(*again)
    assert latest(run_dir, "env_steps") >= 6000
    assert onstage.evaluate(run_dir)["return_mean"] == 5


@pytest.mark.long
def test_snippet_ppo_keeps_to_the_mask():
    windows = "algo.snippet_length=4", "algo.look_ahead=2", "algo.warm_up_updates=1"
    words = "algo.name=snippet-ppo", *windows, "--steps", 8000, "--run-dir", "run"
    assert "forbidden" not in succeed("train", "memory_envs:Shelf", *words).stderr
    assert 1 < latest("run", "algo/entropy") < 1.39  # Four actions are allowed, of eight.


@pytest.mark.long
def test_a_device_trains_a_policy_with_memory_and_then_runs_it():
    cart = "device.driver=toy_devices:Cart", "device.stale_seconds=30"
    sizes = "algo.snippet_length=8", "algo.batch_steps=32", "algo.minibatch_steps=32"
    words = *cart, *sizes, *RECURRENT, "--steps", 128, "--run-dir", "run"
    succeed("train", "toy_devices:simulated_cart", *words)
    assert latest("run", "updates") >= 4

    device = {"stale_seconds": 30, "resume": True}
    onstage.run_device(Cart(), policy="run", episodes=1, record="record", device=device)
    spooled = [read_spooled(path).snippets for path in sorted(Path("record").glob("*.safetensors"))]
    first, second = [snippet for snippets in spooled for snippet in snippets][:2]
    policy, state = onstage.load_policy("run"), None
    for obs in first["obs.policy"][:-1]:
        _, state = policy.step(obs, state)
    assert not first["state"].any()
    assert state.any() and second["state"] == pytest.approx(state, abs=1e-5)
