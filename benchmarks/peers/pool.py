"""EnvPool's v5 tasks, for peers that expect an env to reset in the step that ends its episode."""

import envpool
import numpy as np
from curve import Curve


class Pool:
    """Steps `count` envs on all cores, and reports their steps and returns to the curve."""

    def __init__(self, curve: Curve, count: int) -> None:
        # EnvPool seeds env i with seed + i, so runs need seeds that are far apart.
        self._envs = envpool.make_gymnasium(
            f"{curve.task}-v5", num_envs=count, seed=curve.seed * count
        )
        self._curve, self._returns = curve, np.zeros(count)
        self.observation_space = self._envs.observation_space
        self.action_space = self._envs.action_space

    def reset(self) -> np.ndarray:
        self._returns[:] = 0
        return self._envs.reset()[0]

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns observations after any resets and before them, rewards, and the two end flags."""
        actions = actions.clip(self.action_space.low, self.action_space.high)
        final, rewards, terminated, truncated, _ = self._envs.step(actions)
        self._returns += rewards
        self._curve.env_steps += len(actions)
        obs, ended = final, np.flatnonzero(terminated | truncated)
        if len(ended):
            self._curve.add_returns(self._returns[ended])
            self._returns[ended] = 0
            first, info = self._envs.reset(ended.astype(np.int32))
            obs = final.copy()
            obs[info["env_id"]] = first
        return obs, final, rewards, terminated, truncated & ~terminated
