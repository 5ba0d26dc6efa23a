"""A trained policy, for use in one's own code."""

import functools
import threading
from collections.abc import Callable, Sequence, Sized
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from onstage_actors.policy.inference import Network
from onstage_envs.realtime.limits import Limits
from onstage_protos.data.nested_actions import allow_any_where_none, flat_mask, to_nested
from onstage_protos.data.observations import (
    Observations,
    as_dtype,
    flatten,
    parts_of,
    require_in_range,
)
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Array, pick
from onstage_protos.data.specs import ACTION_MASK
from onstage_protos.runtime.errors import InputError, OnstageError

P = ParamSpec("P")
T = TypeVar("T")

_HOW_TO_CALL = (
    "`policy(obs)` gives the deterministic action, and `policy(obs, np.random.default_rng())` a "
    "sampled one. A mask goes in `action_mask=`"
)


def _explaining_keywords(method: Callable[P, T]) -> Callable[P, T]:
    """Says what to write in place of Stable-Baselines3's keywords. The signature stays as it is."""

    @functools.wraps(method)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs:
            if name in ("deterministic", "action_masks"):
                raise InputError(f"a policy takes no `{name}=`. {_HOW_TO_CALL}")
        return method(*args, **kwargs)

    return checked


class Policy:
    """A trained policy, as `load_policy` returns it. It does not need torch.

    ```python
    action = policy(observation)  # The deterministic action.
    action = policy(observation, np.random.default_rng())  # A sampled action.
    action, state = policy.step(observation, state)  # For a policy with memory.
    ```

    Give it the env's own observation, or a batch of them. The policy normalizes observations
    itself, so take them from inside any `NormalizeObservation` wrapper.

    A policy that has a device's limits enforces them. Each call then counts as one tick of the
    device, and the `slew` limit bounds the change from the previous call's action. An observation
    outside `state_limits` raises `OnstageError`.

    Attributes:
        masked (bool): Whether the policy needs an action mask.
        state_size (int): The size of the recurrent state, or 0 if the policy has no memory.
        controller (dict): What a robot's control loop needs to know, such as the order of the
            observations.
    """

    def __init__(self, data: PolicyData) -> None:
        self.controller = data.controller
        self.masked, self.state_size = data.masked, data.state_size
        self._data = data
        self._parts = parts_of(data.observation)
        self._network, self._lock = Network(data), threading.Lock()
        self._limits = Limits.of_policy(data)
        self._last: Array | None = None
        self._paths, self._leaves = zip(*data.observation.leaves(), strict=True)
        names = data.observation.keys if data.agents else ()
        self._agents = {str(name): Policy(data.of_agent(name)) for name in names}

    def reset(self) -> None:
        """Starts a new episode, so that the `slew` limit is measured from the resting action.

        It matters only for a policy with a device's limits. It does not reset the memory: for that,
        pass `state=None` to `step`.
        """
        self._last = None

    if not TYPE_CHECKING:  # Or a type checker would let any attribute pass.

        def __getattr__(self, name: str) -> Any:
            advice = f". Call the policy itself: {_HOW_TO_CALL}" if name == "predict" else ""
            raise AttributeError(f"a Policy has no attribute '{name}'{advice}")

    @_explaining_keywords
    def __call__(
        self, observation: Any, rng: np.random.Generator | None = None, *, action_mask: Any = None
    ) -> Any:
        """Chooses an action. For a policy with memory, use `step` instead.

        For a multi-agent policy, observations, masks, states and actions are dicts by agent, or
        lists. A dict may leave out agents that are done, or that are waiting for their turn.

        Args:
            observation: The env's observation, or a batch with a leading batch axis.
            rng: A NumPy generator, to sample the action. With None, the action is deterministic.
            action_mask: True or 1 for each allowed action. If the action has several elements,
                concatenate their masks. A single `True` allows every action. The default is the
                `action_mask` key of a Dict observation.

        Returns:
            The action for the env, or a batch of actions.

        Raises:
            InputError: The observation or mask does not fit the policy, or the policy has memory.
            OnstageError: The policy has a device's limits, and the observation is outside them or
                the action is not finite.
        """
        if self.state_size:
            raise InputError(
                "the policy has memory. Call `action, state = policy.step(observation, state)`, "
                "with a state of None as each episode begins"
            )
        return self.step(observation, None, rng, action_mask=action_mask)[0]

    @_explaining_keywords
    def step(
        self,
        observation: Any,
        state: Any,
        rng: np.random.Generator | None = None,
        *,
        action_mask: Any = None,
    ) -> tuple[Any, Any]:
        """Chooses an action, and updates the recurrent state.

        It works for any policy, and raises the same errors for bad input and limits as a call does.

        Args:
            observation: The env's observation, or a batch with a leading batch axis.
            state: The state from the previous step, or None at the start of an episode. In a batch,
                zero the rows of the envs that start an episode.
            rng: A NumPy generator, to sample the action. With None, the action is deterministic.
            action_mask: The allowed actions, in the same form as for a call.

        Returns:
            The action and the next state. The state is None if the policy has no memory.
        """
        if rng is not None and not hasattr(rng, "random"):
            raise InputError(f"rng is {rng!r:.100}, and not a NumPy Generator. {_HOW_TO_CALL}")
        space = self._data.observation
        if action_mask is None and self.masked and isinstance(observation, dict):
            action_mask = observation.get(ACTION_MASK)
        if isinstance(observation, dict) and "policy" in observation.keys() - set(space.keys):
            observation = observation["policy"]
            if action_mask is None and self.masked and isinstance(observation, dict):
                action_mask = observation.get(ACTION_MASK)
        if action_mask is not None and not self.masked:
            raise InputError("the policy was trained with no action mask, and takes none")
        if self._agents:
            return self._for_each_agent(observation, state, rng, action_mask)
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
        obs, count = self._to_parts(values), len(values[0])
        if self.masked:
            obs[ACTION_MASK] = self._to_mask(action_mask, count)
        if state is not None:
            state = _as_rows(state, "state", count, self.state_size)
        network, weights = self._network, self._data.weights
        with self._lock:
            out, state = network.step(weights, obs, state)
        if rng is None:
            action = network.head.deterministic(np, weights, out)
        else:
            action, _ = network.head.sample(np, weights, out, rng)
        action = network.to_env(np, action)
        if self._limits:
            action = self._within(self._limits, flatten(self._parts, obs), action)
        if single:
            action, state = action[0], None if state is None else state[0]
        return to_nested(self._data.action, action), state

    def _to_mask(self, given: Any, count: int) -> Array:
        choices = self._data.action.choices
        if given is None:
            raise InputError(
                "the policy was trained with action masks turned on, so give it action_mask=, such "
                "as the env's info['action_mask']. True allows every action: give that if the env "
                "has no masks, or train with env.action_mask=false"
            )
        if given is True:
            return np.ones((count, sum(choices)), bool)
        try:
            given = flat_mask(self._data.action, given, count)
        except KeyError as error:
            raise InputError(f"action_mask has no key {error}, for {self._data.action}") from None
        except (ValueError, TypeError, LookupError):
            pass  # The next line says why.
        values = _as_rows(given, "action_mask", count, sum(choices))
        if (values < 0).any():
            raise InputError(
                "action_mask has a negative number, as a mask that is added to logits has. Give a "
                "true or a 1 for each allowed value, such as `mask == 0`"
            )
        return allow_any_where_none(values != 0, choices)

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
            raise OnstageError(f"the policy's action is {action!s:.200}, which is not finite")
        last = self._last
        if last is None or len(last) != len(asked):
            last = limits.rest
        self._last = limits.nearest(asked, last)
        return self._last.astype(action.dtype).reshape(action.shape)

    def _for_each_agent(
        self, observations: Any, states: Any, rng: np.random.Generator | None, masks: Any
    ) -> tuple[Any, Any]:
        agents = self._agents
        if is_by_name := isinstance(observations, dict):
            if not set(map(str, observations)) <= agents.keys():
                raise InputError(f"the agents {list(observations)} are not among {list(agents)}")
            policies = {name: agents[str(name)] for name in observations}
        elif isinstance(observations, Sized) and len(observations) == len(agents):
            policies = dict(enumerate(agents.values()))
        else:
            raise InputError(f"the policy takes an observation for each of {list(agents)}")
        states = _by_agent(states, "state", is_by_name, list(agents))
        if masks is True:
            masks = dict.fromkeys(policies, True)
        else:
            masks = _by_agent(masks, "action_mask", is_by_name, list(agents))
        actions = {}
        for key, policy in policies.items():
            actions[key], states[key] = policy.step(
                observations[key], states.get(key), rng, action_mask=masks.get(key)
            )
        if not is_by_name:
            return list(actions.values()), list(states.values()) if self.state_size else None
        return actions, states if self.state_size else None


def _by_agent(values: Any, what: str, is_by_name: bool, agents: list[str]) -> dict[Any, Any]:
    """Refuses any other form, in which a mask would be lost without a word."""
    if values is None:
        return {}
    if is_by_name and isinstance(values, dict) and set(map(str, values)) <= set(agents):
        return dict(values)
    is_a_list = isinstance(values, Sequence | np.ndarray) and len(values) == len(agents)
    if is_a_list and not is_by_name:
        return dict(enumerate(values))
    form = f"a dict by agent, of {agents}" if is_by_name else f"a list of {len(agents)}, by agent"
    raise InputError(f"{what} must be {form}, as the observations are")


def _as_rows(given: Any, name: str, count: int, width: int) -> Array:
    values = np.asarray(given)
    if values.size != count * width or values.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must have {width} numbers for each of {count} observations, and is "
            f"{values.dtype}{list(values.shape)}"
        )
    return values.reshape(count, width)


def _from_bytes(data: bytes) -> Policy:
    return Policy(PolicyData.from_bytes(data, "the copied policy"))
