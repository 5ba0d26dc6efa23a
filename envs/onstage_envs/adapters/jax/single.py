"""The one form in which each suite's env is given to the batch."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from onstage_envs.adapters.jax.names import NamedEnv
from onstage_protos.data.spaces import Array, Space
from onstage_protos.runtime.errors import InputError, suggestion


class Transition(NamedTuple):
    obs: Any
    """An array or a tree of them. At the end of an episode it is the final one."""
    reward: Array
    terminated: Array
    truncated: Array
    metrics: dict[str, Array]


class SingleEnv(ABC):
    """One copy of an env, as pure functions. It has no batch axis, and never resets by itself."""

    action: Space
    backend = "jax"
    time_limit: int | None = None
    """In its own steps. The batch enforces it."""
    action_repeat = 1
    """The batch repeats each action this often."""
    steps_per_second = 30.0
    sums_metrics = False
    """Whether an episode's metrics are the sums of its steps', and not its last step's."""

    def draw_variations(self, key: Array, count: int) -> Any:
        """What domain randomization sets apart for each of `count` envs, with a leading env axis.

        `reset` and `step` are given one env's row as `variation`, or None for the plain env.
        """
        return None

    @abstractmethod
    def reset(self, variation: Any, key: Array) -> tuple[Any, Any]:
        """The state and observation at the start of an episode."""

    @abstractmethod
    def step(self, variation: Any, state: Any, action: Any, key: Array) -> tuple[Any, Transition]:
        """The next state, and what the step gave."""

    def restart_if(self, restarts: Array, fresh: Any, state: Any) -> Any:
        return jax.tree.map(lambda new, old: jnp.where(restarts, new, old), fresh, state)

    def declared_space(self, path: tuple[str | int, ...]) -> Space | None:
        """What the env says of that part of its observation, if anything."""
        return None

    @abstractmethod
    def render(self, states: Any) -> Array:
        """A picture of the first env of a batch."""

    def close(self) -> None:  # noqa: B027
        """Frees what `render` took."""


def require_known(named: NamedEnv, names: Collection[str]) -> None:
    if named.name not in names:
        ids = [f"{named.suite}/{name}" for name in names]
        advice = suggestion(f"{named.suite}/{named.name}", ids)
        raise InputError(f"{named.suite} has no env '{named.name}'.{advice}")
