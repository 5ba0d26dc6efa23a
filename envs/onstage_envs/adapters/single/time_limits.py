"""Makes `env.episode_length` the time limit of a user's env."""

import sys
from typing import Any

import numpy as np
from gymnasium import wrappers

from onstage_envs.adapters.single.wrapper_chain import AnyEnv, wrappers_of
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_TRUNCATIONS_TO_CONFIRM_LIMIT = 10


class ReplacedTimeLimit(wrappers.TimeLimit[Any, Any]):
    """A time limit that overrides the TimeLimit wrappers of `inner`, whether shorter or longer."""

    def __init__(self, env: AnyEnv, inner: Any, steps: int) -> None:
        super().__init__(env, steps)
        self._inner_limits = [
            each for each in wrappers_of(inner) if isinstance(each, wrappers.TimeLimit)
        ]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._set_inner_limits(sys.maxsize)
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._elapsed_steps == self._max_episode_steps - 1:
            # Make the inner limits expire too, so that the wrappers in between see the end.
            self._set_inner_limits(1)
        return super().step(action)

    def _set_inner_limits(self, steps: int) -> None:
        for limit in self._inner_limits:
            limit._max_episode_steps = steps


class OwnLimitCheck:
    """Refuses an `episode_length` that the env's own code never lets an episode reach."""

    def __init__(self, env_id: str, episode_length: int, envs: int) -> None:
        self._env_id, self._episode_length = env_id, episode_length
        self._ages = np.zeros(envs, int)
        self._truncated_at: list[int] = []
        self._passed = False

    def update(self, valid: Array, truncated: Array) -> None:
        """Call with the flags of every step since the reset."""
        if self._passed:
            return
        self._ages = (self._ages + 1) * valid
        self._truncated_at += self._ages[truncated].tolist()
        if not self._truncated_at:
            return
        limit = self._truncated_at[0]
        varies = len(set(self._truncated_at)) > 1 or self._ages.max() > limit
        self._passed = varies or limit == self._episode_length
        if not self._passed and len(self._truncated_at) >= _TRUNCATIONS_TO_CONFIRM_LIMIT:
            raise InputError(
                f"env.episode_length is {self._episode_length}, but the code of '{self._env_id}' "
                f"truncates its episodes after {limit} steps. Raise the limit there or through "
                "env.kwargs, or set env.episode_length=null"
            )
