"""Each suite's recipe trains, and its run is evaluated."""

import numpy as np
import pytest

import onstage
from harness import metrics

pytestmark = pytest.mark.long

BRIEF = {"batch_steps": 256, "minibatch_steps": 128, "snippet_length": 32, "epochs": 1}


def train(recipe, steps, **settings):
    return onstage.train(recipe, steps=steps, run_dir="run", actors=1, **settings)


def test_atari_reports_whole_games_and_its_policy_plays_the_env_that_is_handed_out():
    env = {"id": "ALE/SpaceInvaders-v5", "frame_size": 42}
    train("atari", 2500, env=env, actor={"envs": 2}, algo=BRIEF)
    # A kill is worth 5 to 30 points, and a game with three lives has far fewer than 40 kills.
    assert metrics("run")[-1]["episode_return"] > 40
    scored = onstage.evaluate("run", episodes=1, video="game.mp4")

    policy, game = onstage.load_policy("run"), onstage.gymnasium_env("run")
    obs, points, over = game.reset(seed=0)[0], [], False
    while not over:
        obs, reward, over, *_ = game.step(policy(obs))
        points.append(reward)
    game.close()
    assert (sum(points), len(points)) == (scored["return_mean"], scored["length_mean"])


@pytest.mark.parametrize("recipe", ["minatar", "popgym", "dm-control"])
def test_a_recipe_trains_and_is_evaluated(recipe):
    train(recipe, 1000, actor={"envs": 2}, algo=BRIEF)
    assert metrics("run")[-1]["updates"] >= 3
    result = onstage.evaluate("run", episodes=1)
    assert np.isfinite(result["return_mean"])
    assert result["length_mean"] > 1


def test_minigrids_recipe_learns_to_reach_the_goal():
    env = {"id": "MiniGrid-Empty-5x5-v0"}
    train("minigrid", 16_000, env=env, algo={"batch_steps": 1024}, run={"lockstep": True})
    assert onstage.evaluate("run", episodes=1)["return_mean"] > 0.9
