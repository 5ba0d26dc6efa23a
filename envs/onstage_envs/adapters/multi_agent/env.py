"""Wraps a multi-agent env as one Gymnasium env, with action mappers and rules for done agents."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from onstage_envs.adapters.factories import FactorySettings, find_mapper
from onstage_envs.adapters.gymnasium_spaces import to_multi_agent_spec
from onstage_envs.adapters.multi_agent.forms import ByAgent, Form
from onstage_protos.data.spaces import Array, split_actions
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
        raise InputError(f"env.mapper=bins needs a range, and {space!r:.200} has none")


class MultiAgentEnv(gymnasium.Env[Any, Any]):
    """Takes all actions in one array, and gives a reward for each agent. See `env_spec`."""

    def __init__(self, form: Form, settings: FactorySettings) -> None:
        self._form, self._settings = form, settings
        self.inner, self._names = form.env, list(form.action_spaces)
        self._mapper: Callable[[Array, Any], Any] | None = None
        outputs = list(form.action_spaces.values())
        if settings.mapper:
            self._mapper = bins if settings.mapper == "bins" else find_mapper(settings.mapper)
            if self._mapper is bins:
                for space in outputs:
                    _require_bounded(space)
            outputs = [spaces.Box(-1, 1, (int(np.prod(space.shape or 1)),)) for space in outputs]
        self.env_spec = to_multi_agent_spec(form.observation_spaces, outputs)
        self.metadata = dict(getattr(form.env, "metadata", None) or {})
        self.render_mode = getattr(form.env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs = self._form.reset(seed)
        self._playing = np.array([name in obs for name in self._names])
        # An agent that joins later is masked until then, so any observation from its space will do.
        placeholders = {}
        for name, space in self._form.observation_spaces.items():
            if name not in obs:
                space.seed(0)
                placeholders[name] = space.sample()
        self._obs = placeholders | obs
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        was_playing = self._playing
        actions = {}
        parts = split_actions(self.env_spec.agents, action)
        for name, part, plays in zip(self._names, parts, was_playing, strict=True):
            if plays:
                space = self._form.action_spaces[name]
                actions[name] = self._mapper(part, space) if self._mapper else part
        turn = self._form.step(actions)

        is_out = self._per_agent(turn.terminated, bool)
        just_out = is_out & was_playing
        truncated = bool((self._per_agent(turn.truncated, bool) & was_playing).any())
        has_obs = np.array([name in turn.obs for name in self._names])
        listed = np.array([name in turn.listed for name in self._names])
        # An agent that is out may come back. A truncated agent stays, so that it is bootstrapped.
        self._playing = has_obs & ~is_out & (listed | (was_playing & truncated))
        involved = was_playing | self._playing
        reward = np.where(involved, self._per_agent(turn.reward, float), 0)
        for name, is_updated in zip(self._names, involved & has_obs, strict=True):
            if is_updated:
                self._obs[name] = turn.obs[name]

        terminated = not self._playing.any() and not truncated
        if self._settings.ends_when == "any":
            terminated |= bool(just_out.any())
        elif self._playing.any():
            reward -= self._settings.out_penalty * just_out
        return self._observe(), reward, terminated, truncated, turn.info

    def _per_agent(self, values: ByAgent, dtype: type) -> Array:
        return np.array([np.asarray(values.get(name, 0)).item() for name in self._names], dtype)

    def _observe(self) -> dict[str, Any]:
        return {"policy": self._obs, "critic": self._playing}

    def render(self) -> Any:
        return self.inner.render()

    def close(self) -> None:
        if hasattr(self.inner, "close"):
            self.inner.close()
