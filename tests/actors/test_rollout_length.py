"""A slow actor's shorter rollouts."""

import numpy as np
import pytest
import torch

from harness import constant_policy, make_plan
from onstage_actors.adders.adder import RolloutAdder
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.collect.rollout_length import RolloutLength, pad
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.registry import parse_env
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, Orders


@pytest.fixture
def env():
    env = parse_env({"id": "toy_envs:Counter"}).build(2)
    yield env
    env.close()


def collect(env, steps, version=0):
    collector = NumpyCollector(env, Watchdog(None))
    collector.reset(0)
    published = Published(version, constant_policy(env.spec, [0.0]), Guidance())
    return collector.collect(lambda: published, steps, Stopwatch(ACTOR_PHASES))


def test_rollouts_follow_the_actors_pace_down_and_up(env):
    length, rollout = RolloutLength(64), collect(env, 1)

    def settle(versions_per_step, max_lag=16):
        for _ in range(8):
            version = int(versions_per_step * length.steps)
            length.adapt(rollout, Published(version, None, Guidance(max_lag=max_lag)))
        return length.steps

    assert [settle(pace) for pace in (0.1, 0.4, 2, 50, 0.01)] == [64, 16, 4, 1, 64]
    assert settle(50, max_lag=0) == 64


def test_rollouts_stay_long_enough_for_agents_that_take_turns(env):
    length = RolloutLength(64, least=6)
    length.adapt(collect(env, 1), Published(1000, None, Guidance(max_lag=16)))
    assert length.steps == 8


def test_padding_changes_no_advantage(env):
    rollout = collect(env, 5)
    ppo = make_plan().algo.build(env.spec, torch.manual_seed(0), torch.device("cpu"))
    short, padded = (
        pad(rollout, length).to_snippets(snippet_dtype(env.spec, Orders(snippet_length=length)))
        for length in (5, 16)
    )
    assert padded["valid"].sum(axis=1).tolist() == [5, 5]
    np.testing.assert_allclose(ppo.advantages(padded)[:, :5], ppo.advantages(short), rtol=1e-5)
    assert not rollout.steps.truncated.any()  # Episodes are tallied from the rollout itself.


def test_a_real_time_actors_own_samples_stay_with_their_steps(env):
    rollout = collect(env, 5)
    sampled = np.arange(10, dtype=np.float32).reshape(5, 2, 1), -np.ones((5, 2), np.float32)
    adder = RolloutAdder(env.spec, Orders(snippet_length=16, table="queue", on_policy=True))
    (insert,) = adder.add(pad(rollout._replace(sampled=sampled), 16), Guidance())
    assert insert.snippets["action"][0, :5, 0].tolist() == [0, 2, 4, 6, 8]
    assert (insert.snippets["log_prob"][:, :5] == -1).all()
