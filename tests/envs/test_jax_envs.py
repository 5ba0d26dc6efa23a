"""Envs of MuJoCo Playground, Brax and Gymnax keep the env contract."""

import gymnasium
import numpy as np
import pytest

from onstage.config.gpu_sizing import fit_to_gpu
from onstage.config.sizing import count_actors
from onstage.config.sources import resolve
from onstage_actors.collect.rollout import stack
from onstage_envs.adapters.jax.names import is_jax_id, seems_to_make_jax_envs
from onstage_envs.registry import BUILT_IN, parse_env
from onstage_protos.runtime.errors import InputError

long = pytest.mark.long


def build(env_id, count=2, **settings):
    return parse_env({"id": env_id, **settings}).build(count)


def play(env, actions, seed=0):
    """The first observations, and the steps. `actions` has a row for each, or one for all envs."""
    first = env.reset(seed)
    space = env.spec.action
    rows = [np.broadcast_to(np.asarray(row, space.dtype), env.count) for row in actions]
    return first, stack([env.step(row.reshape(-1, *space.shape)) for row in rows])


def test_no_id_of_gymnasium_or_onstage_is_taken_for_a_jax_env():
    near_misses = ["Hopper", "Cartpole", "HumanoidStandup", "PandaReach-v3", "brax/", "brax/a:b"]
    assert not any(map(is_jax_id, [*gymnasium.registry, *BUILT_IN, *near_misses]))


def test_a_factory_that_uses_a_suite_is_recognized_before_it_is_called():
    def imports_it_late():
        from brax import envs

        return envs.create("ant")

    assert seems_to_make_jax_envs(imports_it_late)
    assert not seems_to_make_jax_envs(lambda: gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize(
    ("has_gpu", "given", "envs"), [(False, {}, 64), (True, {}, 4096), (False, {"envs": 8}, 8)]
)
def test_a_jax_env_gets_one_actor_with_many_envs(monkeypatch, has_gpu, given, envs):
    monkeypatch.setattr("onstage.config.gpu_sizing.jax_has_gpu", lambda: has_gpu)
    config = resolve("CartpoleBalance", {"actor": given})
    config = fit_to_gpu(config, {f"actor.{key}" for key in given}, local_actors=True)
    assert (count_actors(config), config.actor.envs) == (1, envs)


@long
def test_every_name_of_playground_works_with_no_prefix():
    from mujoco_playground import registry

    assert [name for name in registry.ALL_ENVS if not is_jax_id(name)] == []


@long
def test_ends_time_limits_and_nans_are_told_apart_with_true_last_observations():
    env = build("jax_envs:Counter", 3, episode_length=3)
    first, steps = play(env, [0.25, [0.25, 1, -1], 0.25, 0.25])
    ages = steps.obs["policy.state"][..., 1]
    assert ages.T.tolist() == [[1, 2, 3, 0], [1, 2, 0, 1], [1, 1, 0, 1]]
    assert np.argwhere(steps.truncated).tolist() == [[2, 0]]
    assert np.argwhere(steps.terminated).tolist() == [[1, 1], [1, 2]]
    assert np.argwhere(steps.diverged).tolist() == [[1, 2]]
    assert np.argwhere(~steps.valid).tolist() == [[2, 1], [2, 2], [3, 0]]
    assert steps.reward.T.tolist() == [[1, 1, 1, 0], [1, 1, 0, 1], [1, 0, 0, 1]]
    at_the_limit = {name: values[2, 0] for name, values in steps.metrics.items()}
    assert at_the_limit == {"reward_effort": 0.75, "success": 1, "env_progress": 3}
    assert steps.metrics["reward_effort"][3, 1] == 0.25

    assert list(env.spec.parts("policy")) == ["policy.state"]
    assert first.keys() == {"policy.state", "critic.privileged_state"}
    assert steps.obs["critic.privileged_state"][1, 1] == 1.25


@long
def test_every_episode_has_a_start_of_its_own_and_few_steps_compute_one():
    import jax_envs

    env = build("jax_envs:Counter", 8, kwargs={"counts_resets": True})
    # On each step another env ends, so a reset is needed on nearly all of them.
    ends = np.tile(np.eye(8), (5, 1))
    jax_envs.RESETS.clear()
    first, steps = play(env, ends)
    starts = [*first["policy.state"][:, 0], *steps.obs["policy.state"][~steps.valid][:, 0]]
    assert len(starts) == len(set(starts)) == 8 + 39
    assert len(jax_envs.RESETS) == 8 + 40
    assert (env.reset(0)["policy.state"] == first["policy.state"]).all()
    assert not set(env.reset(1)["policy.state"][:, 0]) & set(starts)


@long
def test_training_wrappers_give_their_settings_and_the_users_wrapper_stays():
    env = build("jax_envs:wrapped_counter", kwargs={"episode_length": 6, "action_repeat": 3})
    _, steps = play(env, [[0, 1], 0, 0])
    assert steps.obs["policy.state"][..., 1].T.tolist() == [[3, 6, 0], [1, 0, 3]]
    assert steps.reward.T.tolist() == [[6, 6, 0], [2, 0, 6]]
    assert np.argwhere(steps.truncated).tolist() == [[1, 0]]


@long
def test_each_env_keeps_one_of_a_wrappers_randomized_models():
    env = build("playground_envs:randomized_pendulum", 6, kwargs={"models": 3})
    _, steps = play(env, [0] * 4)
    gravities = steps.reward
    assert len(set(gravities[0])) == 3
    assert steps.truncated[1].all()
    assert (gravities[3] == gravities[0]).all()


@long
def test_playground_gives_its_config_and_its_randomizer(monkeypatch):
    from mujoco_playground import registry

    from playground_envs import ShowsGravity, random_gravity

    load = registry.load
    monkeypatch.setattr(registry, "load", lambda *given: ShowsGravity(load(*given)))
    monkeypatch.setattr(registry, "get_domain_randomizer", lambda name: random_gravity)
    env = build("PendulumSwingup", 4, kwargs={"episode_length": 10, "action_repeat": 2})
    assert (env.episode_length, env.backend) == (5, "mjx")
    gravities = [play(env, [0], seed)[1].reward[0] for seed in (0, 1)]
    assert len(set(np.ravel(gravities))) == 8


@long
def test_gymnax_tells_its_time_limit_from_a_fall_and_shows_the_fallen_pole():
    env = build("gymnax/CartPole-v1", kwargs={"max_steps_in_episode": 16})
    _, steps = play(env, [[1, t % 2] for t in range(17)])
    assert np.argwhere(steps.truncated).tolist() == [[15, 1]]
    fall = steps.terminated[:, 0].argmax()
    angles = np.abs(steps.obs["policy"][:, 0, 2])
    assert angles[fall] > np.radians(12) > 0.05 > angles[fall + 1]
    assert not steps.terminated[:, 1].any()


@long
def test_a_wrapped_gymnax_env_that_stores_done_is_still_truncated():
    env = build("jax_envs:wrapped_breakout", kwargs={"limit": 3})
    _, steps = play(env, [0] * 4)
    assert steps.obs["policy"].shape == (4, 2, 400)
    assert steps.truncated[2].all()
    assert not steps.terminated.any()


@long
@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        ("brax/hoper", {}, "Did you mean 'brax/hopper'"),
        ("CartpoleBalance", {"kwargs": {"ctrl_td": 1}}, "Did you mean 'ctrl_dt'"),
        ("gymnax/CartPole-v1", {"kwargs": {"gravty": 1}}, "Did you mean 'gravity'"),
        ("jax_envs:wrapper_outside", {}, "Doubled extends or is outside"),
        ("jax_envs:Counter", {"leave_out": ["sate"]}, "parts are .*state"),
    ],
)
def test_bad_input_is_refused_by_its_cause(env_id, settings, message):
    with pytest.raises(InputError, match=message):
        build(env_id, **settings)


@long
@pytest.mark.parametrize("name", ["jax_envs:Doors", "jax_envs:AdditiveDoors"])
def test_an_action_mask_in_a_gymnax_observation_is_honoured(name):
    env = build(name)
    first, steps = play(env, [0, 0])
    assert env.spec.masked
    assert first["action_mask"][0].tolist() == [False, True, True]
    assert steps.obs["action_mask"][:, 0].tolist() == [[False, False, True], [True, True, True]]
    assert not build(name, action_mask=False).spec.masked
