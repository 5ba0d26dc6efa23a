"""A built-in task as a Gymnasium env."""

from typing import Any

import gymnasium
import numpy as np

from onstage_envs.env import EnvSettings, Observations
from onstage_protos.spaces import ActionMap, Array


class SingleEnv(gymnasium.Env[Any, Any]):
    def __init__(self, settings: EnvSettings, render_mode: str | None = None) -> None:
        self._env = settings.build(1, render=render_mode is not None)
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self._env.steps_per_second}
        action = self._env.spec.action
        if action.kind == "box":
            bounds = ActionMap(action)
            self.action_space = gymnasium.spaces.Box(bounds.low, bounds.high)
        else:
            self.action_space = gymnasium.spaces.Discrete(action.counts[0])
        groups: dict[str, gymnasium.Space[Any]] = {
            name: gymnasium.spaces.Box(-settings.value_limit, settings.value_limit, space.shape)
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
        return _only(self._env.reset(seed)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._env.step(np.asarray(action)[None])
        ended = bool(step.terminated[0]), bool(step.truncated[0])
        info = {name: float(values[0]) for name, values in step.figures.items()}
        info = {name: value for name, value in info.items() if not np.isnan(value)}
        info["diverged"] = bool(step.diverged[0])
        return _only(step.obs), float(step.reward[0]), *ended, info

    def render(self) -> Array:
        return self._env.render() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._env.close()


def _only(obs: Observations) -> Any:
    groups = {name: np.array(batch[0]) for name, batch in obs.items()}
    return groups if len(groups) > 1 else groups["policy"]
