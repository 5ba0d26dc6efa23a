"""Wraps a multi-agent env as one Gymnasium env, with action mappers and rules for done agents."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from onstage_envs.adapters.factories import FactorySettings, find_mapper
from onstage_envs.adapters.gymnasium_spaces import to_multi_agent_spec
from onstage_envs.adapters.multi_agent.forms import ByAgent, Form, ListForm, blank_value
from onstage_envs.adapters.reading.action_masks import mask_in_info
from onstage_protos.data.agents import slices_of
from onstage_protos.data.spaces import Array, as_action
from onstage_protos.runtime.errors import InputError


def bins(output: Array, space: Any) -> Any:
    """The built-in mapper. Scales [-1, 1] to a Box, or cuts it into a bin per discrete value."""
    fraction = (output.reshape(space.shape) + 1) / 2
    if isinstance(space, spaces.Box):
        return (space.low + fraction * (space.high - space.low)).astype(space.dtype)
    if isinstance(space, spaces.MultiBinary):
        counts = 2
    else:
        counts = space.nvec if hasattr(space, "nvec") else space.n
    index = np.clip(np.floor(fraction * counts), 0, counts - 1)
    return (index + getattr(space, "start", 0)).astype(space.dtype)[()]


def _require_bounded(space: Any) -> None:
    if space.shape is None or (isinstance(space, spaces.Box) and not space.is_bounded()):
        raise InputError(
            f"env.mapper=bins needs a range for each action, and {space!r:.200} has none. Give "
            "the space finite bounds, or set env.mapper to your own module:function"
        )


class MultiAgentEnv(gymnasium.Env[Any, Any]):
    """Takes all actions in one array, and gives a reward for each agent. See `env_spec`."""

    def __init__(self, form: Form, settings: FactorySettings) -> None:
        self._form, self._settings = form, settings
        self.inner, self._names = form.env, list(form.action_spaces)
        self._ends_when = settings.ends_when
        if self._ends_when == "auto" and isinstance(form, ListForm):
            self._ends_when = "any"  # Such an env has no way to say who plays on.
        self._mapper: Callable[[Array, Any], Any] | None = None
        outputs = list(form.action_spaces.values())
        if settings.mapper:
            self._mapper = bins if settings.mapper == "bins" else find_mapper(settings.mapper)
            if self._mapper is bins:
                for space in outputs:
                    _require_bounded(space)
            outputs = [spaces.Box(-1, 1, (int(np.prod(space.shape or 1)),)) for space in outputs]
        takes_turns = form.to_act is not None
        if takes_turns and settings.action_repeat > 1:
            raise InputError("its agents take turns, so env.action_repeat must be 1")
        self._obs: ByAgent = {}
        self.env_spec = to_multi_agent_spec(form.observation_spaces, outputs, takes_turns)
        actions = self.env_spec.agents
        places = zip(actions, slices_of(action.elements for action in actions), strict=True)
        self._action_places = dict(zip(self._names, places, strict=True))
        self.metadata = dict(getattr(form.env, "metadata", None) or {})
        self.render_mode = getattr(form.env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs = self._form.reset(seed)
        self._playing = set(obs)
        late = [name for name in self._names if name not in obs]
        self._obs = {name: self._placeholder(name, obs) for name in late} | obs
        if self._mapper and self._settings.action_mask is not False and self.has_masks():
            raise InputError(
                f"the env '{self._settings.id}' has action masks, which env.mapper can't obey. "
                "Leave env.mapper out, or give env.action_mask=false to ignore the masks"
            )
        return self._observe(), {}

    def _placeholder(self, name: str | int, obs: ByAgent) -> Any:
        """An observation for an agent that joins later.

        It is not trained on, but normalizers count it, so it should be like a real observation.
        """
        all_spaces = self._form.observation_spaces
        for other in obs:
            if all_spaces[other] == all_spaces[name]:
                return obs[other]
        return self._obs[name] if name in self._obs else blank_value(all_spaces[name])

    def step(self, action: Array) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        was_playing, to_act = self._playing, self._form.to_act
        acting = [
            name
            for name in self._names
            if name in was_playing and (to_act is None or name in to_act)
        ]
        turn = self._form.step({name: self._action_of(name, action) for name in acting})

        out = {name for name, flag in turn.terminated.items() if flag}
        truncated = any(turn.truncated.get(name) for name in was_playing)
        # An agent that is out may come back. A truncated agent stays, so that it is bootstrapped.
        self._playing = {
            name
            for name in turn.obs.keys() - out
            if name in turn.listed or (truncated and name in was_playing)
        }
        involved = was_playing | self._playing
        self._obs |= {name: turn.obs[name] for name in involved & turn.obs.keys()}
        rewards = [turn.reward.get(name, 0) if name in involved else 0 for name in self._names]
        reward = np.array([np.asarray(each).item() for each in rewards], float)

        terminated = not (self._playing or truncated)
        # A turn-based game's own rules say what becomes of a player who is out.
        if to_act is None and (just_out := out & was_playing):
            if self._ends_when == "any":
                terminated = True
            elif self._ends_when == "all" and self._playing:
                reward -= [self._settings.out_penalty * (name in just_out) for name in self._names]
        return self._observe(), reward, terminated, truncated, turn.info

    def _action_of(self, name: str | int, joined: Array) -> Any:
        space, place = self._action_places[name]
        own = as_action(space, joined[place])
        return self._mapper(own, self._form.action_spaces[name]) if self._mapper else own

    def _observe(self) -> dict[str, Any]:
        flags: list[Any] = [name in self._playing for name in self._names]
        if (to_act := self._form.to_act) is not None:
            flags = [flags, [name in to_act for name in self._names]]
        return {"policy": self._obs, "critic": np.array(flags)}

    def masks_of_agents(self) -> list[Any]:
        """Each one's latest action mask, from its observation or its info, or else None."""
        masks, in_infos = [], self._form.masks_in_infos()
        for name in self._names:
            mask = mask_in_info(self._obs[name])
            masks.append(in_infos.get(name) if mask is None else mask)
        return masks

    def has_masks(self) -> bool:
        """Called on every step of an env with no masks, so it stops short of `masks_of_agents`."""
        masks = chain(map(mask_in_info, self._obs.values()), self._form.masks_in_infos().values())
        return any(mask is not None for mask in masks)

    def render(self) -> Any:
        return self.inner.render()

    def close(self) -> None:
        if hasattr(self.inner, "close"):
            self.inner.close()
