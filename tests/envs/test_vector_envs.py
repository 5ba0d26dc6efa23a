"""A factory's vector env gives the snippets that copies of its one env would."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import vector_envs
from harness import constant_policy
from onstage_actors.collect.env_cache import collector_for
from onstage_actors.collect.episodes import EpisodeTally
from onstage_actors.collect.rollout import Published
from onstage_actors.collect.rollout_length import pad
from onstage_actors.evaluation.play import play, summarize
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.adapters.batches import build_batch
from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.registry import parse_env
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.data.specs import RAW_OBSERVATIONS
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, Orders

each_kind = pytest.mark.parametrize(
    "kind", ["next_step", "same_step", "disabled", "stable_baselines"]
)


def build(factory, count=16, **settings):
    return build_batch(FactorySettings(id="mine", **settings), factory, count, False)


def collect(env, rollouts, length):
    """Their snippets, [rollouts, envs], and the episodes that ended."""
    collector, tally = collector_for(env, Watchdog(None)), EpisodeTally(env.count)
    published = Published(0, constant_policy(env.spec, [0.0, 0.0]), Guidance())
    dtype, snippets, episodes = snippet_dtype(env.spec, Orders(snippet_length=length)), [], []
    collector.reset(0)
    for _ in range(rollouts):
        rollout = collector.collect(lambda: published, length, Stopwatch(ACTOR_PHASES))
        episodes += tally.add(rollout.steps, rollout.envs)
        snippets.append(pad(rollout, length).to_snippets(dtype))
    env.close()
    return np.array(snippets), episodes


@each_kind
@pytest.mark.parametrize("length", [1, 4, 7])
def test_every_step_is_stored_once_and_leads_to_the_true_observation(kind, length):
    snippets, episodes = collect(build(getattr(vector_envs, kind)), 40 // length, length)
    assert snippets.shape[1] == 3
    for own, episode_length in zip(snippets.T, (1, 2, 5), strict=True):
        valid, age = own["valid"], own["obs.policy.age"][..., 0]
        before, after = age[:, :-1][valid], age[:, 1:][valid]
        assert len(before) >= 15
        assert before.tolist() == (np.arange(len(before)) % episode_length).tolist()
        assert (after == before + 1).all()
        assert (own["reward"][valid] == (own["action"][valid][:, 0] == before % 2)).all()
        assert not own["reward"][~valid].any()
        ends, odd = after == episode_length, episode_length % 2 == 1
        assert (own["terminated"][valid] == (ends & odd)).all()
        # Whatever is followed by a step that is not valid must be cut there, and nothing else.
        cut = own["terminated"] | own["truncated"]
        assert (cut[:, :-1] == valid[:, :-1] & ~valid[:, 1:]).all()
        assert cut[valid][ends].all()
    found = {(episode.env, episode.length, episode.metrics["success"]) for episode in episodes}
    assert found == {(0, 1, 1), (1, 2, 0), (2, 5, 1)}


@each_kind
def test_an_evaluation_scores_each_copy_alike(kind):
    env = build(getattr(vector_envs, kind))
    result = summarize(play(env, constant_policy(env.spec, [1.0, 0.0]), 6, 0))
    env.close()
    assert (result["return_mean"], result["length_mean"]) == pytest.approx((5 / 3, 8 / 3))


@each_kind
def test_nan_ends_an_episode_and_the_rest_of_it_is_not_scored(kind):
    env = build(getattr(vector_envs, kind), kwargs={"lengths": [1, 2, 7], "nan_at": 2})
    snippets, episodes = collect(env, 6, 8)
    age, valid = snippets["obs.policy.age"][..., 0], snippets["valid"]
    assert np.isfinite(age).all()
    steps = set(zip(age[:, 2, :-1][valid[:, 2]], age[:, 2, 1:][valid[:, 2]], strict=True))
    assert steps == {(0, 1), (1, 1), (3, 4), (4, 5), (5, 6), (6, 7)}
    assert set(age[:, 1, :-1][valid[:, 1]]) == {0, 1}
    found = {(episode.env, episode.length, episode.diverged) for episode in episodes}
    assert found == {(0, 1, False), (1, 2, True), (2, 2, True)}


def test_past_actions_are_kept_through_another_copys_reset():
    env = parse_env({"id": "vector_envs:same_step", "action_history": 1}).build(1)
    env.reset(0)
    env.step(np.ones(3, int))
    assert env.step(np.zeros(3, int)).obs["policy"][:, -1].tolist() == [0, 1, 1]
    env.close()


@pytest.mark.parametrize("kind", ["next_step", "in_processes", "stable_baselines"])
def test_a_method_of_the_first_copy_can_be_called(kind):
    env = build(getattr(vector_envs, kind), kwargs={"lengths": [5, 2]})
    env.reset(0)
    assert env.own_method("observe")()["length"] == 5
    assert env.own_method("compute_reward") is None
    env.close()


def cartpoles():
    return gymnasium.make_vec("CartPole-v1", 4, "sync")


@pytest.mark.parametrize(
    "factory", [vector_envs.pool, cartpoles, lambda: make_vec_env("CartPole-v1", 4)]
)
def test_the_seed_gives_each_copy_its_own_stream(factory):
    env = build(factory)
    first, again, other = (env.reset(seed)["policy"] for seed in (1, 1, 2))
    env.close()
    assert (first == again).all()
    assert len(np.unique([first, other])) == 2 * first.size


def test_a_pool_ends_with_the_true_last_observation():
    snippets, episodes = collect(build(vector_envs.pool), 1, 100)
    last = snippets["obs.policy"][:, :, 1:][snippets["terminated"]]
    assert len(last) == len(episodes) > 4
    assert (np.abs(last[:, 2]) > np.radians(12)).all()
    assert all(episode.episode_return == episode.length for episode in episodes)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(cartpoles())),
        lambda: VecNormalize(make_vec_env("CartPole-v1", 4)),
    ],
)
def test_running_normalizers_are_bypassed(factory):
    env = build(factory)
    assert env.spec.controller == {RAW_OBSERVATIONS: True}
    assert np.abs(env.reset(0)["policy"]).max() <= 0.05
    assert env.step(np.zeros(4, int)).reward.tolist() == [1] * 4
    env.close()


def test_a_factory_that_needs_num_envs_is_given_the_actors():
    env = build(lambda num_envs: gymnasium.make_vec("Pendulum-v1", num_envs), count=5)
    assert env.reset(0)["policy"].shape == (5, 3)
    env.close()


@pytest.mark.parametrize(
    ("settings", "is_vector"),
    [
        ({"id": "CartPole-v1"}, True),
        ({"id": "CartPole-v1", "kwargs": {"sutton_barto_reward": True}}, True),
        ({"id": "CartPole-v1", "episode_length": 9}, False),
        ({"id": "Pendulum-v1"}, False),
    ],
)
def test_an_id_takes_its_vector_entry_point_where_that_is_the_same_task(settings, is_vector):
    env, single = parse_env(settings).build(3), parse_env(settings).build(1)
    assert (env.is_vector, env.count, env.spec) == (is_vector, 3, single.spec)
    for each in (single, env):
        each.reset(0)
        if is_vector:
            assert each.step(np.zeros(each.count, int)).reward[0] == ("kwargs" not in settings)
        each.close()


@pytest.mark.parametrize(
    ("factory", "settings", "cause"),
    [
        (cartpoles, {"episode_length": 5}, "env.episode_length can't be applied to the vector env"),
        (cartpoles, {"action_repeat": 2}, "env.action_repeat can't be applied"),
        (vector_envs.pool, {"kwargs": {"batch_size": 2}}, "asynchronous EnvPool"),
        (
            lambda: wrappers.TransformObservation(
                wrappers.NormalizeObservation(cartpoles()), np.tanh
            ),
            {},
            "TransformObservation around NormalizeObservation",
        ),
        (vector_envs.dm_pool, {}, "Make it with envpool.make_gymnasium"),
        (lambda: type("Mine", (), {"num_envs": 2})(), {}, "vector env .Mine. of an unknown kind"),
    ],
)
def test_what_can_not_be_stepped_rightly_is_refused(factory, settings, cause):
    with pytest.raises(InputError, match=cause):
        build(factory, **settings)
