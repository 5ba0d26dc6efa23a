import threading
import time
from pathlib import Path

import numpy as np
import pytest

from harness import SPEC, constant_policy, sample, serving, until
from onstage_actors.collect.episodes import EpisodeTally
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.evaluation.play import play
from onstage_actors.policy.trained_policy import Policy
from onstage_actors.process.actor_thread import ActorThread
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.registry import parse_env
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, Orders


def test_snippets_follow_on_and_hold_each_steps_version_and_unclipped_action():
    env = parse_env({"id": "toy_envs:Counter", "episode_length": 3}).build(2)
    collector, tally = NumpyCollector(env, Watchdog(None)), EpisodeTally(2)
    collector.reset(0)
    policy, versions = constant_policy(env.spec, [50.0]), iter(range(100))
    rollouts = [
        collector.collect(
            lambda: Published(next(versions), policy, Guidance()), 5, Stopwatch(ACTOR_PHASES)
        )
        for _ in range(2)
    ]
    first, second = (
        rollout.to_snippets(snippet_dtype(env.spec, Orders(snippet_length=5)))[1]
        for rollout in rollouts
    )
    assert first["obs.policy"].ravel().tolist() == [0, 1, 2, 3, 0, 1]
    assert second["obs.policy"].ravel().tolist() == [1, 2, 3, 0, 1, 2]
    assert first["truncated"].tolist() == [False, False, True, False, False]
    assert first["valid"].tolist() == [True, True, True, False, True]
    assert np.diff(first["version"]).tolist() == [1] * 4
    assert first["action"].min() > 40  # The env itself checks that it got at most 1.
    episodes = [
        episode[:3] for rollout in rollouts for episode in tally.add(rollout.steps, rollout.envs)
    ]
    assert episodes == [(0, 3, 3), (1, 3, 3)] * 2


def test_choices_are_sampled_as_often_as_their_probabilities_say():
    action = Space(kind="discrete", shape=(2,), counts=(2, 3), starts=(0, 0))
    policy = constant_policy(
        SPEC.model_copy(update={"action": action}), np.log([0.2, 0.8, 0.1, 0.3, 0.6])
    )
    taken, _ = sample(policy, np.zeros((20_000, 3)), np.random.default_rng(0))
    shares = np.concatenate([np.bincount(column) for column in taken.T]) / len(taken)
    assert shares == pytest.approx([0.2, 0.8, 0.1, 0.3, 0.6], abs=0.015)


def test_evaluation_does_not_favour_the_envs_that_finish_first():
    env = parse_env({"id": "CartPole-v1"}).build(4)
    episodes = play(env, constant_policy(env.spec, [1.0, 0.0]), 10, seed=0)
    assert np.bincount([episode.env for episode in episodes]).tolist() == [3, 3, 2, 2]


def test_a_loaded_policy_takes_one_observation_or_a_batch_and_names_a_wrong_one():
    policy = Policy(constant_policy(SPEC, [0.25]))
    assert policy([0, 0, 0]).tolist() == [0.5]
    assert policy(np.zeros((2, 3))).tolist() == [[0.5], [0.5]]
    with pytest.raises(InputError, match=r"shape \[4\] does not fit Box\(\[3\]\)"):
        policy(np.zeros(4))


def test_an_actor_is_heard_from_during_a_slow_first_reset(monkeypatch):
    heard = threading.Event()
    monkeypatch.setattr(NumpyCollector, "reset", lambda *_: heard.wait())
    with serving(Path("run")) as learner:
        monkeypatch.setattr(learner.registry, "record_heartbeat", lambda *_: heard.set() or [])
        actor = ActorThread(learner.address, None, {})
        try:
            until(lambda: actor.tend() or heard.is_set())
        finally:
            heard.set()
            actor.stop()


@pytest.mark.parametrize("deviation", [1e-6, 0.2, 0.6])
@pytest.mark.parametrize("mean", [-3, -1, 0, 0.5, 0.9, 1.3])
def test_the_steady_action_is_the_mean_of_what_the_env_got_in_training(mean, deviation):
    spec = parse_env({"id": "toy_envs:Counter"}).build(1).spec
    data = constant_policy(spec, [mean])
    data.weights["log_std"][:] = np.log(deviation)
    policy, obs = Policy(data), np.zeros((100_000, 1))
    noisy = np.random.default_rng(1).normal(mean, deviation, len(obs)).clip(-1, 1)
    sampled = policy(obs, np.random.default_rng(0))
    assert (sampled.mean(), sampled.std()) == pytest.approx((noisy.mean(), noisy.std()), abs=0.01)
    assert policy(obs[0]) == pytest.approx([noisy.mean()], abs=0.03 * deviation + 1e-4)


def test_the_time_allowed_for_building_an_env_holds_just_after_a_step():
    watchdog = Watchdog(None)
    watchdog.feed()
    watchdog.feed(times=10)
    assert watchdog.deadline - time.monotonic() > 9 * watchdog.timeout
