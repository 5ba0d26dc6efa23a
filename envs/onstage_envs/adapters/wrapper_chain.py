"""Adjusting the Gymnasium wrappers that a user's env comes in."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from onstage_envs.adapters.info_watch import reported_return, to_number
from onstage_protos.runtime.errors import InputError

AnyEnv = gymnasium.Env[Any, Any]
Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]

_BLIND_TO_SCALE = (
    wrappers.DelayObservation,
    wrappers.FlattenObservation,
    wrappers.FrameStackObservation,
    wrappers.ReshapeObservation,
    wrappers.TimeAwareObservation,
    wrappers.Autoreset,
    wrappers.NormalizeReward,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
    gymnasium.ActionWrapper,
    gymnasium.RewardWrapper,
)
"""Wrappers that do the same whatever the scale of the observations that pass through them."""

_REMEDY = (
    "whose running statistics can't be saved with the policy. Remove NormalizeObservation: "
    "Onstage normalizes observations, and saves the statistics"
)

_NARROWEST_CLIP = 3.0
"""A clip of normalized observations at least this wide is there for outliers."""


def wrappers_of(env: Any) -> list[Wrapper]:
    """Outermost first."""
    chain = []
    while isinstance(env, gymnasium.Wrapper):
        chain.append(env)
        env = env.env
    return chain


def _records_episodes(wrapper: Wrapper) -> bool:
    """Stable-Baselines3 calls its own recorder Monitor."""
    is_monitor = type(wrapper).__name__ == "Monitor"
    return is_monitor or isinstance(wrapper, wrappers.RecordEpisodeStatistics)


def bypass_normalizer(env_id: str, env: Any) -> bool:
    """Leaves NormalizeObservation's job to the policy's own normalizer, which is saved with it.

    The wrapper's statistics differ in every copy of the env, and are gone when the actor ends.
    One that is frozen is a fixed part of the env, and stays.

    Returns:
        Whether there was one to bypass.
    """
    chain = wrappers_of(env)
    for name, held in getattr(chain[-1].env if chain else env, "__dict__", {}).items():
        if _running_normalizers(held):
            raise InputError(
                f"the env '{env_id}' has as `{name}` a NormalizeObservation, {_REMEDY}"
            )
    if not (running := _running_normalizers(env)):
        return False
    for wrapper in chain[: chain.index(running[-1]) + 1]:
        if wrapper in running or _only_clips(wrapper):
            wrapper.observation = np.asarray  # type: ignore[attr-defined]
            if isinstance(wrapper.env.observation_space, gymnasium.spaces.Box):
                wrapper.observation_space = wrapper.env.observation_space
        elif not _is_blind_to_scale(wrapper):
            raise InputError(
                f"the env '{env_id}' has {type(wrapper).__name__} around NormalizeObservation, "
                f"{_REMEDY}"
            )
    return True


def _running_normalizers(env: Any) -> list[Wrapper]:
    return [
        wrapper
        for wrapper in wrappers_of(env)
        if isinstance(wrapper, wrappers.NormalizeObservation) and wrapper.update_running_mean
    ]


def _is_blind_to_scale(wrapper: Wrapper) -> bool:
    if isinstance(wrapper, wrappers.DtypeObservation):
        return np.dtype(wrapper.dtype).name in ("float32", "float64")
    kind = type(wrapper)
    passes_on = kind.step is gymnasium.Wrapper.step and kind.reset is gymnasium.Wrapper.reset
    return passes_on or _records_episodes(wrapper) or isinstance(wrapper, _BLIND_TO_SCALE)


def _only_clips(wrapper: Wrapper) -> bool:
    """Tries a TransformObservation on values of every size, as PPO scripts clip with one."""
    shape = wrapper.env.observation_space.shape
    if type(wrapper) is not wrappers.TransformObservation or shape is None:
        return False
    limit = np.max(wrapper.observation(np.full(shape, 1e6, np.float32)))
    generator = np.random.default_rng(0)
    trials = [generator.normal(0, width, shape) for width in (0.1, 1, 10, 100) for _ in range(4)]
    return limit >= _NARROWEST_CLIP and all(
        np.array_equal(wrapper.observation(trial.copy()), np.clip(trial, -limit, limit))
        for trial in trials
    )


class TaskReturn(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds up rewards where they are still the task's own: inside any recorder or normalizer.

    Attributes:
        total: the return so far, or at an episode's end the env's own `info["episode"]["r"]`.
        resets: how many have come this far. Atari's EpisodicLifeEnv keeps most to itself.
    """

    total = 0.0
    resets = 0

    @classmethod
    def insert_into(cls, env: AnyEnv) -> "TaskReturn | None":
        for wrapper in reversed(wrappers_of(env)):
            if _records_episodes(wrapper) or isinstance(wrapper, wrappers.NormalizeReward):
                wrapper.env = inserted = cls(wrapper.env)
                return inserted
        return None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.total = 0.0
        self.resets += 1
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.total += to_number(reward)
        if (terminated or truncated) and math.isfinite(reported := reported_return(info)):
            self.total = reported
        return obs, reward, terminated, truncated, info
