"""A trained policy, for use in one's own code."""

import threading
from collections.abc import Sized
from typing import Any

import numpy as np

from onstage_actors.policy.inference import Network
from onstage_envs.realtime.limits import Limits
from onstage_protos.data.observations import (
    Observations,
    as_dtype,
    flatten,
    parts_of,
    require_in_range,
)
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Array, pick
from onstage_protos.runtime.errors import InputError, OnstageError


class Policy:
    """Call it with an env's observation to get the env's action. It needs no torch.

    A policy that has a device's limits keeps to them. Each call is then one tick of the device:
    the slew goes from the last call's action, and an observation past its limits raises
    OnstageError.

    Attributes:
        controller: what a robot needs to run it, such as the order of its observations.
    """

    def __init__(self, data: PolicyData) -> None:
        self.controller = data.controller
        self._data = data
        self._parts = parts_of(data.observation)
        self._network, self._lock = Network(data), threading.Lock()
        self._limits = Limits.of_policy(data)
        self._last: Array | None = None
        self._paths, self._leaves = zip(*data.observation.leaves(), strict=True)
        names = data.observation.keys if data.agents else ()
        self._agents = {str(name): Policy(data.of_agent(name)) for name in names}

    def reset(self) -> None:
        """Begins an episode, so that a limit on slew goes from rest."""
        self._last = None

    def __call__(self, observation: Any, rng: np.random.Generator | None = None) -> Any:
        """The deterministic action, or with `rng` a sampled one.

        Observations with a leading batch axis give actions with one. A multi-agent policy takes and
        gives a dict by agent, or a list. A dict may lack the agents that are out.
        """
        space = self._data.observation
        if isinstance(observation, dict) and "policy" in observation.keys() - set(space.keys):
            observation = observation["policy"]
        if self._agents:
            return self._for_each_agent(observation, rng)
        try:
            values = [np.asarray(pick(observation, path)) for path in self._paths]
        except (LookupError, TypeError) as error:
            raise InputError(f"the observation does not fit {space}: {error!r}") from None
        single = values[0].ndim == len(self._leaves[0].shape)
        values = [value[None] for value in values] if single else values
        for leaf, value in zip(self._leaves, values, strict=True):
            if value.ndim == 0 or value.shape[1:] != leaf.shape:
                shape = list(value.shape[single:])
                raise InputError(f"an observation of shape {shape} does not fit {leaf}")
        obs = self._to_parts(values)
        network, weights = self._network, self._data.weights
        with self._lock:
            out = network.forward(weights, obs)
        if rng is None:
            action = network.head.deterministic(np, weights, out)
        else:
            action, _ = network.head.sample(np, weights, out, rng)
        action = network.to_env(np, action)
        if self._limits:
            action = self._within(self._limits, flatten(self._parts, obs), action)
        return action[0] if single else action

    def _to_parts(self, values: list[Array]) -> Observations:
        obs, taken = {}, self._data.graph.inputs
        for (name, part), value in zip(self._parts.items(), values, strict=True):
            require_in_range(part, value)
            try:
                obs[name] = as_dtype(value, taken[name].dtype)
            except ValueError as error:
                raise InputError(f"the observation does not fit {part}: {error}") from None
        return obs

    def __reduce__(self) -> tuple[Any, ...]:
        """ONNX Runtime's sessions can't be copied, so a copy or another process makes its own."""
        return _from_bytes, (self._data.to_bytes(),), {"_last": self._last}

    def _within(self, limits: Limits, obs: Array, action: Array) -> Array:
        for row in obs:
            if breach := limits.breach(row):
                raise OnstageError(f"the policy gives no action, since {breach}")
        asked = action.reshape(len(action), -1)
        if not np.isfinite(asked).all():
            raise OnstageError(f"the policy's action is {action!s:.200}, which is within no limits")
        last = self._last
        if last is None or len(last) != len(asked):
            last = limits.rest
        self._last = limits.nearest(asked, last)
        return self._last.astype(action.dtype).reshape(action.shape)

    def _for_each_agent(self, observations: Any, rng: np.random.Generator | None) -> Any:
        agents = self._agents
        if isinstance(observations, dict):
            if not set(map(str, observations)) <= agents.keys():
                raise InputError(f"the agents {list(observations)} are not among {list(agents)}")
            return {name: agents[str(name)](own, rng) for name, own in observations.items()}
        if not isinstance(observations, Sized) or len(observations) != len(agents):
            raise InputError(f"the policy takes an observation for each of {list(agents)}")
        parts: Any = observations
        return [policy(own, rng) for policy, own in zip(agents.values(), parts, strict=True)]


def _from_bytes(data: bytes) -> Policy:
    return Policy(PolicyData.from_bytes(data, "the copied policy"))
