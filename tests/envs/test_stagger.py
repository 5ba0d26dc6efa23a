"""Copies of an env under one time limit can begin one after another."""

import numpy as np
import pytest

import onstage
from harness import metrics
from onstage_actors.collect.episodes import EpisodeTally
from onstage_actors.collect.rollout import stack
from onstage_envs.registry import parse_env


def staggered(steps, **settings):
    env = parse_env({"id": "toy_envs:Counter", "episode_length": 8} | settings).build(4)
    env.reset(0)
    env.stagger()
    played = stack([env.step(np.zeros((4, 1), np.float32)) for _ in range(steps)])
    env.close()
    return played


@pytest.mark.parametrize("history", [0, 1])
def test_copies_begin_evenly_spread_and_no_episode_is_cut(history):
    steps = staggered(24, action_history=history)
    assert steps.valid.argmax(axis=0).tolist() == [0, 2, 4, 6]
    assert steps.obs["policy"][:8, 3, 0].tolist() == [0] * 6 + [1, 2]
    assert not steps.reward[~steps.valid].any()
    episodes = EpisodeTally(4).add(steps, np.arange(4))
    assert [(each.episode_return, each.length) for each in episodes] == [(8, 8)] * 8


def test_all_begin_once_an_episode_has_ended_early():
    assert staggered(8, kwargs={"dies_at": 3}).valid.argmax(axis=0).tolist() == [0, 2, 3, 3]


def test_an_envs_own_limit_is_spread_in_decisions():
    steps = staggered(50, id="Pendulum-v1", episode_length=None, action_repeat=5)
    assert steps.valid.argmax(axis=0).tolist() == [0, 10, 20, 30]


@pytest.mark.long
@pytest.mark.parametrize(("lockstep", "first_batch"), [(True, 8), (False, 32)])
def test_a_run_counts_only_the_steps_that_were_taken(lockstep, first_batch):
    algo = {"snippet_length": 8, "batch_steps": 32, "minibatch_steps": 32}
    settings = {"env": {"episode_length": 64}, "actor": {"envs": 4}, "run": {"lockstep": lockstep}}
    onstage.train("toy_envs:Counter", steps=1, run_dir="run", actors=1, algo=algo, **settings)
    assert (metrics("run")[-1]["updates"], metrics("run")[-1]["env_steps"]) == (1, first_batch)
