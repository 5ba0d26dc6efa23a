"""Making `env.episode_length` the time limit of a user's env."""

import sys
from typing import Any

import numpy as np
from gymnasium import wrappers

from onstage_envs.adapters.wrapper_chain import AnyEnv, wrappers_of
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_CUTS_THAT_SHOW_A_LIMIT = 10


class ReplacedTimeLimit(wrappers.TimeLimit[Any, Any]):
    """A time limit that takes the place of those in `inner`'s wrappers, be it shorter or longer."""

    def __init__(self, env: AnyEnv, inner: Any, steps: int) -> None:
        super().__init__(env, steps)
        self._replaced = [
            each for each in wrappers_of(inner) if isinstance(each, wrappers.TimeLimit)
        ]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._limit_replaced(sys.maxsize)
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._elapsed_steps == self._max_episode_steps - 1:
            # So that the wrappers in between see the end too. They may count steps differently.
            self._limit_replaced(1)
        return super().step(action)

    def _limit_replaced(self, steps: int) -> None:
        for limit in self._replaced:
            limit._max_episode_steps = steps


class OwnLimitCheck:
    """Refuses an `episode_length` that the env's own code never lets an episode reach."""

    def __init__(self, env_id: str, episode_length: int, envs: int) -> None:
        self._env_id, self._episode_length = env_id, episode_length
        self._ages = np.zeros(envs, int)
        self._cut_at: list[int] = []
        self._passed = False

    def look(self, valid: Array, truncated: Array) -> None:
        """Takes each step's flags, from a reset on."""
        if self._passed:
            return
        self._ages = (self._ages + 1) * valid
        self._cut_at += self._ages[truncated].tolist()
        if not self._cut_at:
            return
        limit = self._cut_at[0]
        varies = len(set(self._cut_at)) > 1 or self._ages.max() > limit
        self._passed = varies or limit == self._episode_length
        if not self._passed and len(self._cut_at) >= _CUTS_THAT_SHOW_A_LIMIT:
            raise InputError(
                f"env.episode_length is {self._episode_length}, but the code of '{self._env_id}' "
                f"truncates its episodes after {limit} steps. Raise the limit there or through "
                "env.kwargs, or set env.episode_length=null"
            )
