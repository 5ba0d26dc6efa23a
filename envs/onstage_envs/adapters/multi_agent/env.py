"""A multi-agent env as one Gymnasium env: the rule for an agent that is done, and mappers."""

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
    """The ready-made mapper: [-1, 1] in as many equal bins as the action has values."""
    if isinstance(space, spaces.Box):
        return (
            space.low + (output.reshape(space.shape) + 1) / 2 * (space.high - space.low)
        ).astype(space.dtype)
    counts = getattr(space, "nvec", 2 if isinstance(space, spaces.MultiBinary) else None)
    counts = space.n if counts is None else counts
    index = np.clip(np.floor((output.reshape(space.shape) + 1) / 2 * counts), 0, counts - 1)
    return (index + getattr(space, "start", 0)).astype(space.dtype)[()]


class MultiAgentEnv(gymnasium.Env[Any, Any]):
    """Takes all actions in one array, and gives a reward for each agent. See `env_spec`."""

    def __init__(self, form: Form, settings: FactorySettings) -> None:
        self._form, self._settings = form, settings
        self.inner, self._names = form.env, list(form.action_spaces)
        self._mapper: Callable[[Array, Any], Any] | None = None
        outputs = list(form.action_spaces.values())
        if settings.mapper:
            self._mapper = bins if settings.mapper == "bins" else find_mapper(settings.mapper)
            for own in outputs if self._mapper is bins else ():
                if own.shape is None or (isinstance(own, spaces.Box) and not own.is_bounded()):
                    raise InputError(f"env.mapper=bins needs a range, and {own!r:.200} has none")
            outputs = [spaces.Box(-1, 1, (int(np.prod(own.shape or 1)),)) for own in outputs]
        self.env_spec = to_multi_agent_spec(form.observation_spaces, outputs)
        self.metadata = dict(getattr(form.env, "metadata", None) or {})
        self.render_mode = getattr(form.env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs = self._form.reset(seed)
        self._playing = np.array([name in obs for name in self._names])
        # One that has yet to come is masked, so anything from its space will do.
        absent = {k: own for k, own in self._form.observation_spaces.items() if k not in obs}
        self._obs = {name: (own.seed(0), own.sample())[1] for name, own in absent.items()} | obs
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        playing, actions = self._playing, {}
        parts = split_actions(self.env_spec.agents, action)
        for name, own, plays in zip(self._names, parts, playing, strict=True):
            if plays:
                space = self._form.action_spaces[name]
                actions[name] = self._mapper(own, space) if self._mapper else own
        turn = self._form.step(actions)
        out, cut = self._each(turn.terminated, bool), self._each(turn.truncated, bool)
        done, truncated = out & playing, bool((cut & playing).any())
        present = np.array([name in turn.obs for name in self._names])
        listed = np.array([name in turn.listed for name in self._names])
        # An agent that is out may come back. One that is cut short stays, to be bootstrapped from.
        self._playing = present & ~out & (listed | (playing & truncated))
        involved = playing | self._playing
        reward = np.where(involved, self._each(turn.reward, float), 0)
        self._obs |= {
            name: turn.obs[name]
            for name, shown in zip(self._names, involved & present, strict=True)
            if shown
        }
        terminated = not self._playing.any() and not truncated
        if self._settings.ends_when == "any":
            terminated |= bool(done.any())
        elif self._playing.any():
            reward -= self._settings.out_penalty * done
        return self._observe(), reward, terminated, truncated, turn.info

    def _each(self, values: ByAgent, kind: type) -> Array:
        return np.array([np.asarray(values.get(name, 0)).item() for name in self._names], kind)

    def _observe(self) -> dict[str, Any]:
        return {"policy": self._obs, "critic": self._playing}

    def render(self) -> Any:
        return self.inner.render()

    def close(self) -> None:
        getattr(self.inner, "close", lambda: None)()
