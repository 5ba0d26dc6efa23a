"""One interface to the multi-agent APIs: PettingZoo's two, and lists with an entry per agent."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from onstage_envs.adapters.reading.action_masks import mask_in_info
from onstage_envs.adapters.reading.info_watch import to_number
from onstage_protos.runtime.errors import InputError

ByAgent = dict[str | int, Any]

_OLD_PETTINGZOO = (
    "the env follows Gym's old API: its {}. In PettingZoo's, reset returns (observations, infos), "
    "and step returns (observations, rewards, terminations, truncations, infos)"
)


class Turn(NamedTuple):
    """The result of one step. An agent that is not playing may be missing from the dicts."""

    obs: ByAgent
    reward: ByAgent
    terminated: ByAgent
    truncated: ByAgent
    info: Any
    listed: Container[str | int]
    """The agents that the env would take an action from next."""


class Form(ABC):
    """A multi-agent env.

    Attributes:
        to_act: the agents whose turn it is, or None if all act at once.
    """

    observation_spaces: ByAgent
    action_spaces: ByAgent
    to_act: Container[str | int] | None = None

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def reset(self, seed: int | None) -> ByAgent: ...

    @abstractmethod
    def step(self, actions: ByAgent) -> Turn:
        """Takes the actions of the agents that are playing."""

    @abstractmethod
    def masks_in_infos(self) -> ByAgent:
        """The latest action masks that came in infos. An agent with none is missing, or None."""


class PettingZooForm(Form):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.infos: ByAgent = {}
        self._names = {str(agent): agent for agent in env.possible_agents}
        self.observation_spaces = {k: env.observation_space(a) for k, a in self._names.items()}
        self.action_spaces = {k: env.action_space(a) for k, a in self._names.items()}

    def masks_in_infos(self) -> ByAgent:
        return {name: mask_in_info(info) for name, info in self.infos.items()}

    def _by_name(self, values: Any) -> ByAgent:
        if not isinstance(values, Mapping):
            return {}
        return {name: values[agent] for name, agent in self._names.items() if agent in values}

    def reset(self, seed: int | None) -> ByAgent:
        result = self.env.reset(seed=seed)
        if isinstance(result, Mapping):
            raise InputError(_OLD_PETTINGZOO.format("reset returns only observations"))
        self.infos = self._by_name(result[1])
        return self._by_name(result[0])

    def step(self, actions: ByAgent) -> Turn:
        given = {self._names[str(name)]: action for name, action in actions.items()}
        *parts, infos = self.env.step(given)
        if len(parts) == 3:
            raise InputError(_OLD_PETTINGZOO.format("step returns four values"))
        obs, reward, terminated, truncated = map(self._by_name, parts)
        self.infos = self._by_name(infos)
        info: Any = next(iter(self.infos.values()), {})
        listed = set(map(str, getattr(self.env, "agents", self._names)))
        return Turn(obs, reward, terminated, truncated, info, listed)


class TurnBasedForm(PettingZooForm):
    """PettingZoo's AEC API. A step is one agent's move. The others keep their last observations."""

    to_act: Container[str | int] = ()

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._obs: ByAgent = {}
        self._mover = ""

    def reset(self, seed: int | None) -> ByAgent:
        self.env.reset(seed=seed)
        self._mover = str(self.env.agent_selection)
        self._obs, self.to_act = {}, (self._mover,)
        self._observe(self.env.agents)
        return self._obs

    def _observe(self, agents: Any) -> None:
        # The env may write every agent's observation into the same array.
        self._obs |= {str(agent): copy.deepcopy(self.env.observe(agent)) for agent in agents}
        self.infos = self._by_name(self.env.infos)

    def step(self, actions: ByAgent) -> Turn:
        env = self.env
        env.step(actions[self._mover])
        reward, terminated, truncated = map(
            self._by_name, (env.rewards, env.terminations, env.truncations)
        )
        agents = list(env.agents)
        goes_on = {str(agent): agent for agent in agents if not terminated.get(str(agent))}
        if any(truncated.values()):  # Each agent's value is then taken from what it sees.
            self.to_act = goes_on
        elif goes_on:
            while (mover := str(env.agent_selection)) not in goes_on:
                env.step(None)  # This is how an agent that is done leaves.
            self._mover, self.to_act = mover, (mover,)
        else:
            self.to_act = ()
        self._observe(
            a for name, a in goes_on.items() if name in self.to_act or name not in self._obs
        )
        info: Any = next(iter(self.infos.values()), {})
        return Turn(self._obs, reward, terminated, truncated, info, goes_on)


class ListForm(Form):
    """The API of Gymnasium or of Gym before 0.26, with a list or an agent axis in each value."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._info: Any = {}
        self.observation_spaces = _split_by_agent(env.observation_space)
        self.action_spaces = _split_by_agent(env.action_space)
        if len(self.observation_spaces) != len(self.action_spaces):
            raise InputError(
                f"the env has observation spaces for {len(self.observation_spaces)} agents, but "
                f"action spaces for {len(self.action_spaces)}. Each agent needs one of each"
            )
        parameters = inspect.signature(env.reset).parameters.values()
        self._takes_a_seed = any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)

    def reset(self, seed: int | None) -> ByAgent:
        if seed is not None and not self._takes_a_seed and hasattr(self.env, "seed"):
            self.env.seed(seed)
        obs = self.env.reset(seed=seed) if self._takes_a_seed else self.env.reset()
        has_info = isinstance(obs, tuple) and len(obs) == 2 and isinstance(obs[1], dict)
        self._info = obs[1] if has_info else {}
        return self._by_index(obs[0] if has_info else obs, "observations")

    def step(self, actions: ByAgent) -> Turn:
        given: Any = [actions.get(i, blank_value(space)) for i, space in self.action_spaces.items()]
        if isinstance(self.env.action_space, spaces.Box):
            given = np.array(given)
        obs, reward, done, *rest, info = self.env.step(given)
        truncated = rest[0] if rest else False  # Old Gym returns four values.
        if not rest and isinstance(info, dict) and to_number(info.get("TimeLimit.truncated")) > 0:
            done, truncated = False, True
        rewards = self._broadcast(reward, "rewards")
        dones = self._broadcast(done, "dones")
        truncations = self._broadcast(truncated, "truncations")
        observations, self._info = self._by_index(obs, "observations"), info
        return Turn(observations, rewards, dones, truncations, info, range(len(self.action_spaces)))

    def masks_in_infos(self) -> ByAgent:
        """The env has a list of infos, or one info with a list of masks."""
        if isinstance(self._info, list | tuple):
            return dict(enumerate(map(mask_in_info, self._info)))
        masks = mask_in_info(self._info)
        return {} if masks is None else self._by_index(masks, "action masks")

    def _broadcast(self, value: Any, what: str) -> ByAgent:
        """Takes a value for each agent, or one scalar for all of them."""
        values = np.ravel(value) if np.ndim(value) else [value] * len(self.action_spaces)
        return self._by_index(values, what)

    def _by_index(self, values: Any, what: str) -> ByAgent:
        if len(values) != len(self.action_spaces):
            raise InputError(
                f"the env has {len(self.action_spaces)} agents, but returned {len(values)} {what}"
            )
        return dict(enumerate(values))


def _is_list_of_spaces(space: Any) -> bool:
    return isinstance(space, list | tuple | spaces.Tuple)


def _count_agents(space: Any) -> int:
    if _is_list_of_spaces(space):
        return len(space)
    return space.shape[0] if isinstance(space, spaces.Box) and len(space.shape) > 1 else 0


def _split_by_agent(space: Any) -> ByAgent:
    if _is_list_of_spaces(space):
        return dict(enumerate(space))
    if not isinstance(space, spaces.Box) or not space.shape:
        raise InputError(
            f"{space!r:.200} is neither a list of spaces nor a Box with an agent axis, so it "
            "does not describe several agents"
        )
    dtype: Any = space.dtype
    bounds = enumerate(zip(space.low, space.high, strict=True))
    return {i: spaces.Box(np.array(low), np.array(high), dtype=dtype) for i, (low, high) in bounds}


def blank_value(space: Any) -> Any:
    """The value of the space that is nearest to zero, to stand in for an agent that is out."""
    if isinstance(space, spaces.Dict):
        return {key: blank_value(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(blank_value, space))
    if isinstance(space, spaces.Box):
        return np.zeros_like(space.low).clip(space.low, space.high)
    return getattr(space, "start", np.zeros(space.shape, space.dtype))


def find_form(env: Any, multi_agent: bool | None) -> Form | None:
    """Returns None for a single-agent env. If `multi_agent` is None, the spaces decide.

    False holds only for what can be one agent's env, so that the error for another names the cause.
    """
    if hasattr(env, "possible_agents") and callable(getattr(env, "action_space", None)):
        return TurnBasedForm(env) if hasattr(env, "agent_iter") else PettingZooForm(env)
    observation_space = getattr(env, "observation_space", None)
    action_space = getattr(env, "action_space", None)
    agents = _count_agents(action_space)
    has_agent_axis = agents > 1 and agents == _count_agents(observation_space)
    if multi_agent is False and isinstance(env, gymnasium.Env):
        has_agent_axis = False
    if multi_agent or has_agent_axis or isinstance(action_space, list):
        return ListForm(env)
    return None
