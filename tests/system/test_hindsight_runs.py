"""Hindsight replay in whole runs."""

from pathlib import Path

import pytest

import onstage
from harness import latest, metrics, unaccounted
from onstage_learner.checkpoint.checkpoints import read_checkpoint
from onstage_protos.runtime.errors import InputError

BITS = 14
DQN = {"name": "dqn", "n_steps": 1, "gamma": 0.9, "warm_up": 1000, "lr": 3e-3}
LOCKSTEP = {"run": {"lockstep": True, "device": "cpu"}, "quiet": True}


def flip_bits(run_dir, steps, hindsight):
    algo, env = DQN | {"hindsight": hindsight}, {"kwargs": {"bits": BITS}}
    return onstage.train(
        "goal_envs:BitFlip", run_dir=run_dir, steps=steps, algo=algo, env=env, **LOCKSTEP
    )


@pytest.mark.long
def test_dqn_flips_bits_with_hindsight_and_not_without():
    plain, with_hindsight = (flip_bits(f"run-{copies}", 20_000, copies) for copies in (0, 4))
    assert onstage.evaluate(plain, episodes=50)["success_rate"] < 0.1
    assert onstage.evaluate(with_hindsight, episodes=50)["success_rate"] > 0.8


@pytest.mark.long
def test_copies_are_no_env_steps_and_repeat_from_a_seed_and_come_back_on_a_resume():
    for run_dir in "ab":
        flip_bits(run_dir, 3000, hindsight=4)
    a, b = (read_checkpoint(Path(run_dir)) for run_dir in "ab")
    assert a.policy.to_bytes() == b.policy.to_bytes()

    last = metrics("a")[-1]
    real, copies = last["table_size/transitions"], last["table_size/hindsight"]
    assert last["env_steps"] == pytest.approx(32 * real * BITS / (BITS + 1), rel=0.01)
    assert copies > 4 * real
    assert last["algo/replay_ratio"] == pytest.approx(8, rel=0.01)
    assert last["episode_return"] < 1 - BITS  # With their new goals, all episodes would succeed.
    assert unaccounted(last) == 0

    flip_bits("a", last["env_steps"] + 1, hindsight=4)
    assert copies < latest("a", "table_size/hindsight") < 1.3 * copies


def test_a_run_whose_env_pays_other_rewards_than_it_computes_stops_and_says_so():
    with pytest.raises(InputError, match="needs the two to agree"):
        onstage.train("goal_envs:scaled_walk", algo={"name": "dqn", "hindsight": 4}, quiet=True)


@pytest.mark.long
def test_sac_learns_fetch_reach():
    run = onstage.train("fetch-reach", steps=6000, **LOCKSTEP)
    assert onstage.evaluate(run, episodes=10)["success_rate"] >= 0.8
