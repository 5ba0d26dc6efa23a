"""A built-in task as a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

from onstage_envs.env import Env, EnvSettings
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import ActionMap, Array, Space


class SingleEnv(gymnasium.Env[Any, Any]):
    def __init__(self, env: Env, render_mode: str | None) -> None:
        self._env = env
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self._env.steps_per_second}
        self.action_space = _action_space(env.spec.action)
        groups: dict[str, gymnasium.Space[Any]] = {
            name: Box(-np.inf, np.inf, space.shape)
            for name, space in self._env.spec.observations.items()
        }
        self.observation_space = (
            gymnasium.spaces.Dict(groups) if len(groups) > 1 else groups["policy"]
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(1 << 62)) if seed is None else seed
        return self._only(self._env.reset(seed)), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        step = self._env.step(np.asarray(action)[None])
        ended = bool(step.terminated[0]), bool(step.truncated[0])
        info = {name: float(values[0]) for name, values in step.metrics.items()}
        info = {name: value for name, value in info.items() if not np.isnan(value)}
        info["diverged"] = bool(step.diverged[0])
        return self._only(step.obs), step.reward[0].tolist(), *ended, info

    def _only(self, obs: Observations) -> Any:
        groups = {name: np.array(batch[0]) for name, batch in obs.items()}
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
        self.observation_space = Tuple([Box(-np.inf, np.inf, part.shape) for part in seen])
        self.action_space = Tuple(map(_action_space, env.spec.agents))

    def _only(self, obs: Observations) -> Any:
        return tuple(np.array(obs[name][0]) for name in self._env.spec.parts("policy"))


def to_gymnasium(settings: EnvSettings, render_mode: str | None) -> SingleEnv:
    env = settings.build(1, render=render_mode is not None)
    return (SingleMultiAgentEnv if env.spec.agents else SingleEnv)(env, render_mode)


def _action_space(action: Space) -> gymnasium.Space[Any]:
    bounds = ActionMap(action)
    return Box(bounds.low, bounds.high) if action.kind == "box" else Discrete(action.counts[0])
