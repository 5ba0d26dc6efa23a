"""Atari's ids get the standard preprocessing, and are scored by whole games' raw points."""

import ale_py
import gymnasium
import numpy as np
import pytest

import onstage
from harness import constant_policy
from onstage.config.sources import read_for_acting
from onstage_actors.collect.episodes import EpisodeTally
from onstage_actors.collect.rollout import stack
from onstage_actors.evaluation.play import play
from onstage_envs.adapters.suites.atari import Shrinker
from onstage_envs.registry import parse_env
from onstage_protos.runtime.errors import InputError

DETERMINISTIC = {"id": "SpaceInvadersNoFrameskip-v4", "noop_max": 0, "fire_reset": False}
FIRE = 1


def played(settings, actions):
    """The first observation, and the steps as one, [time, 1 env, ...]."""
    env = parse_env(settings).build(1)
    first = env.reset(0)["policy"][0]
    steps = stack([env.step(np.array([action])) for action in actions])
    env.close()
    return first, steps


@pytest.mark.parametrize(("height", "size"), [(210, 84), (210, 42), (250, 84), (214, 63)])
def test_a_small_frames_pixel_is_the_mean_over_its_area(height, size):
    picture = np.random.default_rng(0).integers(256, size=(height, 160), dtype=np.uint8)
    rows = picture.repeat(size, axis=0).reshape(size, height, 160).mean(axis=1)
    exact = rows.repeat(size, axis=1).reshape(size, size, 160).mean(axis=2)
    assert np.abs(Shrinker(height, 160, size)(picture).astype(np.uint8) - exact).max() < 0.501


def test_frames_are_those_of_ales_own_preprocessing():
    actions = np.random.default_rng(0).integers(6, size=80)
    first, steps = played(DETERMINISTIC, actions)
    theirs = ale_py.AtariVectorEnv("space_invaders", 1, noop_max=0, use_fire_reset=False)
    theirs.reset(seed=0)
    wanted = np.array([theirs.step(np.array([action]))[0] for action in actions])
    seen = steps.obs["policy"]
    assert (seen.shape, seen.dtype) == ((80, 1, 4, 84, 84), np.uint8)
    assert np.abs(seen[3:].astype(int) - wanted[3:]).max() <= 1
    assert (first == first[0]).all()
    assert (seen[0, 0, :3] == first[1:]).all()


def test_lives_and_clipping_are_for_learning_and_a_whole_game_is_scored():
    raw = gymnasium.make(DETERMINISTIC["id"], frameskip=4)
    raw.reset(seed=0)
    points, over = [], False
    while not over:
        _, reward, over, *_ = raw.step(FIRE)
        points.append(reward)
    settings = DETERMINISTIC | {"frame_size": 42}

    _, steps = played(settings, [FIRE] * (len(points) + 2))
    assert steps.terminated.sum() == 3
    assert steps.reward[steps.valid].tolist() == np.sign(points).tolist()
    (game,) = EpisodeTally(1).add(steps, np.arange(1))
    assert (game.episode_return, game.length) == (sum(points), len(points))
    assert sum(points) > np.sign(points).sum() > 0

    env = parse_env(settings).for_evaluation().build(1)
    (game,) = play(env, constant_policy(env.spec, np.eye(6)[FIRE]), 1, seed=0)
    assert (game.episode_return, game.length) == (sum(points), len(points))


def test_fire_starts_each_life_so_that_an_idle_policy_ends_its_game():
    _, steps = played({"id": "ALE/Breakout-v5", "frame_size": 42}, [0] * 250)
    assert len(EpisodeTally(1).add(steps, np.arange(1))) >= 1


def test_episode_length_limits_the_game_and_not_each_life():
    _, steps = played({"id": "ALE/Breakout-v5", "episode_length": 60, "frame_size": 42}, [0] * 70)
    (game,) = EpisodeTally(1).add(steps, np.arange(1))
    assert steps.terminated.any()
    assert (game.length, steps.truncated.sum()) == (60, 1)


@pytest.mark.parametrize(
    ("name", "sticky", "idles"),
    [("ALE/Pong-v5", 0.25, False), ("PongNoFrameskip-v4", 0, True), ("ale_py:Pong-v4", 0, True)],
)
def test_an_id_has_either_sticky_actions_or_no_ops(name, sticky, idles):
    env = parse_env({"id": name, "fire_reset": False}).build(1)
    env.reset(0)
    ale = env._envs[0].unwrapped.ale
    idled = ale.getEpisodeFrameNumber()
    env.step(np.zeros(1, int))
    assert (ale.getFloat("repeat_action_probability"), idled > 0) == (sticky, idles)
    assert (ale.getEpisodeFrameNumber() - idled, env.episode_length) == (4, 27_000)


def test_a_user_can_build_the_env_that_a_policy_takes_and_film_it_in_colour():
    env = onstage.gymnasium_env("ALE/Pong-v5", "rgb_array", frame_size=42, frame_stack=2)
    obs, _ = env.reset(seed=0)
    assert env.observation_space == gymnasium.spaces.Box(0, 255, (2, 42, 42), np.uint8)
    assert env.observation_space.contains(obs)
    picture = env.render()
    env.close()
    assert (picture.shape, env.metadata["render_fps"]) == ((210, 160, 3), 15)
    assert (picture[..., 0] != picture[..., 2]).any()


@pytest.mark.parametrize(
    ("settings", "shape"),
    [({"preprocess": False}, (210, 160, 3)), ({"kwargs": {"obs_type": "ram"}}, (128,))],
)
def test_the_raw_env_is_still_there(settings, shape):
    env = parse_env({"id": "ALE/Pong-v5", **settings}).build(2)
    assert env.spec.observations["policy"].shape == shape


def test_a_run_of_format_1_keeps_its_raw_frames_and_has_no_masks(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("env: {id: 'ale_py:ALE/Pong-v5', value_limit: 1e6, kwargs: {frameskip: 2}}")
    assert read_for_acting(config).env.build(1).spec.observations["policy"].shape == (210, 160, 3)
    config.write_text("env: {id: Taxi-v4, value_limit: 1e6}")
    assert not read_for_acting(config).env.build(1).spec.masked


def test_an_argument_that_preprocessing_would_overrule_is_refused():
    with pytest.raises(InputError, match=r"env\.frame_skip, or env\.preprocess=false"):
        parse_env({"id": "ALE/Pong-v5", "kwargs": {"frameskip": 2}})
