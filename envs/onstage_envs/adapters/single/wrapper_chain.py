"""Adjusts the Gymnasium wrappers around a user's env."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from onstage_envs.adapters.reading.info_watch import reported_return, to_number
from onstage_protos.runtime.errors import InputError

AnyEnv = gymnasium.Env[Any, Any]
Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]

_SCALE_INVARIANT = (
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
"""Wrappers whose behaviour does not depend on the scale of the observations."""

NORMALIZER_REMEDY = (
    "whose running statistics can't be saved with the policy. Remove NormalizeObservation: "
    "Onstage normalizes observations, and saves the statistics"
)

_NARROWEST_CLIP = 3.0
"""A clip of normalized observations at least this wide only removes outliers."""


def wrappers_of(env: Any) -> list[Wrapper]:
    """Outermost first."""
    chain = []
    while isinstance(env, gymnasium.Wrapper):
        chain.append(env)
        env = env.env
    return chain


def layers_of(env: AnyEnv) -> list[AnyEnv]:
    """The wrappers, and then the env inside them."""
    return [*wrappers_of(env), env.unwrapped]


def _records_episodes(wrapper: Wrapper) -> bool:
    """Stable-Baselines3 calls its own recorder Monitor."""
    is_monitor = type(wrapper).__name__ == "Monitor"
    return is_monitor or isinstance(wrapper, wrappers.RecordEpisodeStatistics)


def bypass_normalizer(env_id: str, env: Any) -> bool:
    """Disables NormalizeObservation, since the policy has its own normalizer, which is saved.

    The wrapper's statistics differ in every copy of the env, and are lost when the actor ends. A
    frozen wrapper is a fixed part of the env, and stays on.

    Returns whether a wrapper was disabled.
    """
    chain = wrappers_of(env)
    innermost = chain[-1].env if chain else env
    for name, attribute in getattr(innermost, "__dict__", {}).items():
        if _running_normalizers(attribute):
            raise InputError(
                f"the env '{env_id}' has as `{name}` a NormalizeObservation, {NORMALIZER_REMEDY}"
            )
    if not (running := _running_normalizers(env)):
        return False
    for wrapper in chain[: chain.index(running[-1]) + 1]:
        if wrapper in running or _only_clips(wrapper):
            wrapper.observation = np.asarray  # type: ignore[attr-defined]
            if isinstance(wrapper.env.observation_space, gymnasium.spaces.Box):
                wrapper.observation_space = wrapper.env.observation_space
        elif not _is_scale_invariant(wrapper):
            raise InputError(
                f"the env '{env_id}' has {type(wrapper).__name__} around NormalizeObservation, "
                f"{NORMALIZER_REMEDY}"
            )
    return True


def _running_normalizers(env: Any) -> list[Wrapper]:
    return [
        wrapper
        for wrapper in wrappers_of(env)
        if isinstance(wrapper, wrappers.NormalizeObservation) and wrapper.update_running_mean
    ]


def _is_scale_invariant(wrapper: Wrapper) -> bool:
    if isinstance(wrapper, wrappers.DtypeObservation):
        return np.dtype(wrapper.dtype).name in ("float32", "float64")
    kind = type(wrapper)
    passes_on = kind.step is gymnasium.Wrapper.step and kind.reset is gymnasium.Wrapper.reset
    return passes_on or _records_episodes(wrapper) or isinstance(wrapper, _SCALE_INVARIANT)


def _only_clips(wrapper: Wrapper) -> bool:
    """Whether it is a TransformObservation that only clips, as PPO scripts use, by trying it."""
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
    """Sums the task's unscaled rewards. It goes inside any episode recorder or reward normalizer.

    Attributes:
        total: the return so far, or at an episode's end the env's own `info["episode"]["r"]`.
        resets: how many resets have reached this wrapper. Atari's EpisodicLifeEnv passes one on
            only when the game is over.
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
