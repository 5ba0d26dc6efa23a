"""Whole runs on a user's vector env."""

import pytest

import onstage
from harness import run

SMALL = {"batch_steps": 192, "minibatch_steps": 96, "snippet_length": 16, "lr": 5e-3, "gamma": 0.5}


@pytest.mark.parametrize(
    "kind", ["in_processes", pytest.param("stable_baselines", marks=pytest.mark.long)]
)
def test_it_learns_and_is_evaluated(kind):
    settings = {"env": {"kwargs": {"lengths": [1, 2, 2]}}, "algo": SMALL}
    onstage.train(f"vector_envs:{kind}", steps=4000, run_dir="run", actors=1, **settings)
    assert onstage.evaluate("run", episodes=3)["return_mean"] == pytest.approx(5 / 3)


def test_lockstep_needs_to_be_told_how_many_envs_there_are():
    result = run("train", "vector_envs:next_step", "run.lockstep=true", "--steps", 100)
    assert result.returncode == 2
    assert "give actor.envs=3" in result.stderr


@pytest.mark.long
def test_the_console_says_once_where_masks_are_and_that_actor_envs_is_ignored():
    result = run("train", "mask_sources:vector", "actor.envs=5", "--actors", 2, "--steps", 500)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert output.count("The env has action masks, in action_masks().") == 1
    assert output.count("actor.envs=5 has no effect, since the vector env has 2 copies") == 1
    assert "none has come" not in output


@pytest.mark.long
def test_the_console_says_that_expected_masks_have_not_come():
    absent = "env.kwargs.absent_at=[0,1,2,3,4]"
    result = run("train", "mask_sources:InInfo", absent, "--actors", 1, "--steps", 500)
    output = result.stdout + result.stderr
    assert output.count("none has come so far") == 1
    assert "give env.action_mask=false" in output
