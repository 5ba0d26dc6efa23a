"""One of Onstage's envs as a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from onstage_envs.adapters.global_generators import give_back_to_caller
from onstage_envs.adapters.gymnasium_spaces import to_gymnasium_space
from onstage_envs.env import Env, EnvSettings
from onstage_protos.data.nested_actions import from_nested
from onstage_protos.data.observations import Observations, nest
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import ACTION_MASK
from onstage_protos.runtime.errors import InputError


class SingleEnv(gymnasium.Env[Any, Any]):
    """A masked env has its mask in `info["action_mask"]`."""

    def __init__(self, env: Env, render_mode: str | None) -> None:
        self._env = env
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self._env.steps_per_second}
        self.action_space = to_gymnasium_space(env.spec.action)
        groups = {name: to_gymnasium_space(space) for name, space in env.spec.observations.items()}
        self.observation_space = spaces.Dict(groups) if len(groups) > 1 else groups["policy"]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        obs = self._env.reset(int(self.np_random.integers(1 << 62)) if seed is None else seed)
        give_back_to_caller()
        return self._only(obs), _mask_of(obs)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        step = self._env.step(self._batched(action))
        give_back_to_caller()
        ended = bool(step.terminated[0]), bool(step.truncated[0])
        info: dict[str, Any] = {name: float(values[0]) for name, values in step.metrics.items()}
        info = {name: value for name, value in info.items() if not np.isnan(value)}
        info["diverged"] = bool(step.diverged[0])
        return self._only(step.obs), step.reward[0].tolist(), *ended, info | _mask_of(step.obs)

    def _batched(self, action: Any) -> Array:
        return from_nested(self._env.spec.action, action)[None]

    def _only(self, obs: Observations) -> Any:
        own = _first_row(obs)
        observations = self._env.spec.observations
        groups = {name: nest(space, own, name) for name, space in observations.items()}
        return groups if len(groups) > 1 else groups["policy"]

    def render(self) -> Array:
        return self._env.render() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._env.close()


class SingleMultiAgentEnv(SingleEnv):
    """Observations, actions and rewards have a part for each agent."""

    def __init__(self, env: Env, render_mode: str | None) -> None:
        super().__init__(env, render_mode)
        seen = env.spec.observations["policy"].parts
        self.observation_space = spaces.Tuple(map(to_gymnasium_space, seen))
        self.action_space = spaces.Tuple(map(to_gymnasium_space, env.spec.agents))

    def _batched(self, action: Any) -> Array:
        return np.concatenate([np.ravel(own) for own in action])[None]

    def _only(self, obs: Observations) -> Any:
        seen = nest(self._env.spec.observations["policy"], _first_row(obs))
        return tuple(seen.values()) if isinstance(seen, dict) else seen


def to_gymnasium(settings: EnvSettings, render_mode: str | None) -> SingleEnv:
    env = settings.build(1, render=render_mode is not None)
    if env.count != 1:
        env.close()
        raise InputError(
            f"'{settings.id}' makes a vector env of {env.count} copies, which is not one Gymnasium "
            "env. Name one copy with id=, or give the factory a num_envs parameter with no default"
        )
    return (SingleMultiAgentEnv if env.spec.agents else SingleEnv)(env, render_mode)


def _first_row(obs: Observations) -> Observations:
    return {name: np.array(batch[0]) for name, batch in obs.items()}


def _mask_of(obs: Observations) -> dict[str, Any]:
    """In int8, which Gymnasium's `sample` takes."""
    return {ACTION_MASK: np.array(obs[ACTION_MASK][0], np.int8)} if ACTION_MASK in obs else {}
