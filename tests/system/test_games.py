"""PPO on envs with several agents, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import onstage
from harness import ROOT, latest, run, succeed
from onstage_learner.population.entries import Entries

TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"


def test_a_turn_based_game_trains_as_it_is_resumes_plays_matches_and_exports():
    words = "train", TIC_TAC_TOE, "--run-dir", "run"
    succeed(*words, "--steps", 6000)
    assert latest("run", "algo/pool_size") == 1
    succeed(*words, "--steps", 12000, "algo.pool_steps=2000")
    assert latest("run", "algo/pool_size") > 1

    match = json.loads(succeed("eval", "run", "--against", "random", "--json").stdout)
    assert match["episodes"] == 100
    assert match["score_mean"] == pytest.approx(match["win_rate"] + match["draw_rate"] / 2)
    assert match["return_mean"] == pytest.approx(match["win_rate"] - match["loss_rate"])
    assert onstage.evaluate("run", against="run")["return_std"] > 0

    onstage.export("run", "second.onnx", agent="player_2")
    session, policy = (
        onnxruntime.InferenceSession("second.onnx"),
        onstage.load_policy("run", "player_2"),
    )
    model = onstage.load_model("run")
    for free in range(9):
        mask = np.int8(np.arange(9) != free)
        obs = {"observation": np.zeros((3, 3, 2), np.int8), "action_mask": mask}
        obs["observation"].reshape(9, 2)[free, 1] = 1
        inputs = {f"observation.{key}": np.float32(value[None]) for key, value in obs.items()}
        (action,) = session.run(None, inputs | {"action_mask": mask[None] > 0})
        batch = {key: value[None] for key, value in obs.items()}
        out = model({"player_1": batch, "player_2": batch}, action_mask=np.tile(mask, 2))
        assert action[0] == policy(obs) == torch.argmax(out[0, 9:]) != free


def test_a_stored_game_plays_as_it_did_and_resumes_with_its_pool():
    run_dir = shutil.copytree(ROOT / "tests" / "samples" / "nim-2", "run")
    policy = onstage.load_policy(run_dir, "player_1")
    assert [policy.step(stones, None, action_mask=True)[0] for stones in (5, 6, 7)] == [1, 2, 3]
    succeed("train", "turn_based_envs:Nim", "--run-dir", run_dir, "--steps", 64_000)
    assert latest(run_dir, "algo/pool_size") == 2
    assert latest(run_dir, "algo/rating") > 50


@pytest.mark.long
def test_a_zero_sum_game_is_evaluated_against_random_moves_and_a_population_needs_that():
    words = "train", "turn_based_envs:Nim", "--population", 2, "--run-dir", "run"
    refused = run(*words, "--steps", 8000, "pbt.interval_steps=4000")
    assert (refused.returncode, "Give run.eval_steps" in refused.stderr) == (2, True)
    succeed(*words, "--steps", 20_000, "run.eval_steps=4000", "run.eval_episodes=200")
    match = onstage.evaluate("run", against="random", episodes=1000)
    assert latest("run", "eval/win_rate") == pytest.approx(match["win_rate"], abs=0.12)
    assert match["win_rate"] > 0.65
    assert Entries(Path("run"), 0).read_log().count(b'"algo.entropy_weight": 0.25,')


@pytest.mark.long
def test_two_ranks_train_agents_that_differ():
    succeed("train", "multi_agent_envs:Zoo", "--learners", 2, "--steps", 40000, "--run-dir", "run")
    assert onstage.evaluate("run")["return_mean"] > 7


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([TIC_TAC_TOE, "algo.name=maddpg"], "take turns. Use algo.name=ppo"),
        ([TIC_TAC_TOE, "curriculum.name=uniform"], "a curriculum is for one agent"),
        (["CartPole-v1", "algo.self_play=true"], "needs two agents, and the env has 1"),
    ],
)
def test_what_can_not_train_a_game_says_why(words, reason):
    done = run("train", *words)
    assert (done.returncode, reason in done.stderr) == (2, True)
