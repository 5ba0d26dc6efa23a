"""Whole runs on pixels, with the built-in encoder and without."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onstage
import pixel_envs
from harness import ROOT, run, succeed
from onstage_learner.checkpoint.checkpoints import read_checkpoint

LOCKSTEP = {"run": {"lockstep": True, "device": "cpu", "threads": 1}, "actors": 1, "quiet": True}
FLAT_RUN = ROOT / "tests" / "samples" / "pixels-1"
"""Of the first release, which gave an MLP the flattened image."""


def pictures(side):
    env = pixel_envs.Lamp(side)
    return np.array([env.reset(seed=seed)[0] for seed in range(16)])


def outputs(run_dir, obs):
    return onstage.load_model(run_dir)(obs).detach().numpy()


@pytest.mark.long
def test_ppo_learns_from_pixels_with_the_defaults_and_the_result_travels():
    onstage.train("pixel_envs:Lamp", run_dir="run", steps=12_000, **LOCKSTEP)
    assert type(onstage.load_model("run").encoder).__name__ == "CNN"
    assert onstage.evaluate("run", episodes=30)["return_mean"] > 9

    obs = pictures(32)
    acted = onstage.load_policy("run")(obs)
    assert acted.tolist() == outputs("run", obs).argmax(axis=1).tolist()
    onstage.export("run", "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(None, {"observation": obs.astype(np.float32)})[0].tolist() == acted.tolist()

    refused = run("train", "pixel_envs:Lamp", "algo.model=mlp", "--checkpoint", "run")
    assert refused.returncode == 2
    assert "trained with algo.model=cnn, and can't go on with algo.model=mlp" in refused.stderr


@pytest.mark.long
def test_sac_learns_from_an_image_and_a_number_in_a_dict_and_resumes():
    env = "pixel_envs:LampAndDial"
    algo = {"name": "sac", "hidden": [32], "gamma": 0.5, "warm_up": 500}
    algo |= {"replay_ratio": 12, "batch_size": 64}
    trained = onstage.train(env, run_dir="run", steps=4000, algo=algo, **LOCKSTEP)
    updates = read_checkpoint(Path("run")).progress.updates
    onstage.train(env, run_dir="run", steps=trained.env_steps + 1, **LOCKSTEP)
    assert read_checkpoint(Path("run")).progress.updates > updates
    # The image alone, or the number alone, is worth 5.
    assert onstage.evaluate("run", episodes=30)["return_mean"] > 8


@pytest.mark.parametrize(
    "start", [("--run-dir", "old"), ("--checkpoint", "old", "--run-dir", "new")]
)
def test_a_run_that_was_flat_on_images_goes_on_flat(start):
    old, obs = shutil.copytree(FLAT_RUN, Path("old")), pictures(8)
    before, expected = read_checkpoint(old), outputs(old, obs)
    assert onstage.load_policy(old)(obs).tolist() == expected.argmax(axis=1).tolist()

    steps = before.progress.env_steps + 1 if start[-1] == "old" else 1
    words = "env.kwargs.side=8", "algo.hidden=[4]", "algo.batch_steps=512", "algo.lr=1e-9"
    succeed("train", "pixel_envs:Lamp", *words, *start, "--actors", 1, "--steps", steps)
    after = read_checkpoint(Path(start[-1]))
    assert after.state["critic.batches"] > before.state["critic.batches"]
    np.testing.assert_allclose(outputs(start[-1], obs), expected, atol=0.1 * np.abs(expected).max())
