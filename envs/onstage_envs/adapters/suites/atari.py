"""Atari's standard preprocessing, after Mnih et al. (2015) and Machado et al. (2018).

It drives the emulator itself. ale-py's and EnvPool's vector envs take no less CPU time for a step,
and ale-py's starts a new game at each lost life.
"""

import math
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode
from gymnasium import wrappers

from onstage_envs.adapters.batches import build_batch
from onstage_envs.adapters.factories import find_factory
from onstage_envs.adapters.single.making import call_factory
from onstage_envs.adapters.single.wrapper_chain import AnyEnv, Wrapper
from onstage_envs.adapters.suites.atari_settings import AtariSettings
from onstage_envs.env import Env
from onstage_protos.data.spaces import Array

_FRAMES_PER_SECOND = 60
_USUAL_NOOP_MAX = 30


def build_games(settings: AtariSettings, count: int, render: bool) -> Env:
    # The time limit is a game's, so it goes inside the wrapper that ends each life.
    outside = settings.model_copy(update={"episode_length": None, "action_mask": False})
    return build_batch(outside, partial(_make_game, settings), count, render)


def _make_game(settings: AtariSettings, **kwargs: Any) -> AnyEnv:
    ALEInterface.setLoggerMode(LoggerMode.Error)  # Or it prints a banner.
    registered = gymnasium.spec(settings.id.rpartition(":")[2]).kwargs
    most_frames = (registered | kwargs).get("max_num_frames_per_episode")
    # TimeLimit takes the place of the emulator's own limit.
    unlimited = settings.model_copy(update={"kwargs": kwargs | {"max_num_frames_per_episode": 0}})
    raw = call_factory(unlimited, find_factory(settings.id), render=False)
    env: AnyEnv = _Frames(raw.unwrapped, settings)
    if settings.episode_length:
        env = wrappers.TimeLimit(env, settings.episode_length * settings.action_repeat)
    elif most_frames:
        env = wrappers.TimeLimit(env, math.ceil(most_frames / settings.frame_skip))
    if settings.episodic_life or settings.clip_rewards:
        env = _ForLearning(wrappers.RecordEpisodeStatistics(env), settings)
    return env


class Shrinker:
    """Averages a picture over the area of each new pixel, as OpenCV's INTER_AREA does."""

    def __init__(self, height: int, width: int, size: int) -> None:
        self._rows, self._columns = _area_weights(height, size), _area_weights(width, size).T.copy()
        self._blocks_of_rows = (-1, self._rows.shape[1], width)
        self._size = size

    def __call__(self, picture: Array) -> Array:
        """[height, width] to [size, size], in floats that truncate to the nearest integer."""
        shorter = self._rows @ picture.astype(np.float32).reshape(self._blocks_of_rows)
        small = shorter.reshape(-1, len(self._columns)) @ self._columns
        small += 0.5
        return small.reshape(self._size, self._size)


def _area_weights(old: int, new: int) -> Array:
    """[new pixels, old pixels] of the shortest stretch that repeats: [2, 5] for 210 to 84."""
    repeats = math.gcd(old, new)
    old, new = old // repeats, new // repeats
    edges, pixels = np.linspace(0, old, new + 1)[:, None], np.arange(old)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return (overlap.clip(min=0) * new / old).astype(np.float32)


class _Frames(Wrapper):
    """Holds each action for some frames, and observes a stack of small gray frames.

    A game's first observation is its first frame, repeated.
    """

    def __init__(self, env: Any, settings: AtariSettings) -> None:
        super().__init__(env)
        self._ale, self._skip = env.ale, settings.frame_skip
        self._actions = [getattr(Action, name) for name in env.get_action_meanings()]
        self._fires = settings.fire_reset and Action.FIRE in self._ale.getMinimalActionSet()
        is_sticky = self._ale.getFloat("repeat_action_probability") > 0
        usual_noop_max = 0 if is_sticky else _USUAL_NOOP_MAX
        self._noop_max = usual_noop_max if settings.noop_max is None else settings.noop_max

        height, width = self._ale.getScreenDims()
        self._screen, self._screen_before = np.zeros((2, height, width), np.uint8)
        self._shrink = Shrinker(height, width, settings.frame_size)
        shape = (settings.frame_stack, settings.frame_size, settings.frame_size)
        self._stack = np.zeros(shape, np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.metadata = env.metadata | {"render_fps": _FRAMES_PER_SECOND / self._skip}

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        idle_frames = self.np_random.integers(1, self._noop_max + 1) if self._noop_max else 0
        for _ in range(idle_frames):
            self._ale.act(Action.NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        if self._fires:
            self._hold(Action.FIRE)
        else:
            self._ale.getScreenGrayscale(self._screen)
        self._lives = self._ale.lives()
        self._stack = np.empty_like(self._stack)
        self._stack[:] = self._shrink(self._screen)
        return self._stack, {"lives": self._lives}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward = self._hold(self._actions[action])
        if self._fires and 0 < self._ale.lives() < self._lives:
            reward += self._hold(Action.FIRE)
        self._lives = self._ale.lives()
        stack = np.empty_like(self._stack)
        stack[:-1], stack[-1] = self._stack[1:], self._shrink(self._screen)
        self._stack = stack
        return stack, float(reward), self._ale.game_over(), False, {"lives": self._lives}

    def _hold(self, action: Any) -> int:
        """Returns the points, and leaves the brighter of the last two frames in `_screen`.

        Some games draw an object only in every other frame. A game that is over stands still.
        """
        ale, points = self._ale, 0
        for _ in range(self._skip - 1):
            points += ale.act(action)
        ale.getScreenGrayscale(self._screen_before)
        points += ale.act(action)
        ale.getScreenGrayscale(self._screen)
        np.maximum(self._screen, self._screen_before, out=self._screen)
        return points


class _ForLearning(Wrapper):
    """Clips rewards, and ends an episode at a lost life. The reset then lets the game go on."""

    def __init__(self, env: AnyEnv, settings: AtariSettings) -> None:
        super().__init__(env)
        self._clips, self._ends_lives = settings.clip_rewards, settings.episodic_life
        self._between_lives: tuple[Array, dict[str, Any]] | None = None

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        if self._between_lives and seed is None:
            obs, info = self._between_lives
        else:
            obs, info = self.env.reset(seed=seed, options=options)
        self._between_lives, self._lives = None, info["lives"]
        return obs, info

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        obs, points, terminated, truncated, info = self.env.step(action)
        reward = float(points)
        if self._clips and reward:
            reward = math.copysign(1, reward)
        # Some games show no lives for a few frames before they are over.
        lost_a_life = 0 < info["lives"] < self._lives
        self._lives = info["lives"]
        if self._ends_lives and lost_a_life and not (terminated or truncated):
            self._between_lives, terminated = (obs, info), True
        return obs, reward, terminated, truncated, info
