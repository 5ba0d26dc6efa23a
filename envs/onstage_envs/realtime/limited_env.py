"""A simulator under a device's limits, so that a policy is scored as the device would run it."""

import numpy as np

from onstage_envs.env import Env, Step
from onstage_envs.realtime.limits import Limits
from onstage_protos.data.observations import Observations, flatten
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Array


def within_limits(env: Env, policy: PolicyData) -> Env:
    """The env under the policy's limits, if it has any."""
    limits = Limits.of_policy(policy)
    return _LimitedEnv(env, limits) if limits else env


class _LimitedEnv(Env):
    """Passing a state limit ends the episode. Steps are then invalid until the simulator resets."""

    def __init__(self, env: Env, limits: Limits) -> None:
        self.spec, self.count, self.backend = env.spec, env.count, env.backend
        self.episode_length, self.steps_per_second = env.episode_length, env.steps_per_second
        self._env, self._limits, self._parts = env, limits, env.spec.parts("policy")

    @property
    def is_paused(self) -> bool:
        return self._env.is_paused

    def reset(self, seed: int) -> Observations:
        self._last = np.tile(self._limits.rest, (self.count, 1))
        self._stopped = np.zeros(self.count, bool)
        return self._env.reset(seed)

    def step(self, action: Array) -> Step:
        allowed = self._limits.nearest(action.reshape(self.count, -1), self._last)
        is_pause = self.is_paused
        step = self._env.step(allowed.astype(action.dtype).reshape(action.shape))

        running = np.asarray(step.valid) & ~self._stopped
        breached = running & self._limits.outside(flatten(self._parts, step.obs)).any(axis=1)
        ended = np.asarray(step.terminated | step.truncated)
        self._stopped = (self._stopped | breached) & ~ended
        if not is_pause:
            goes_on = running & ~ended
            self._last = np.where(goes_on[:, None], allowed, self._limits.rest)
        metrics = dict(step.metrics)
        if "success" in metrics:
            metrics["success"] = np.where(breached, 0.0, metrics["success"])
        return step._replace(
            reward=step.reward * running,
            terminated=(step.terminated & running) | breached,
            truncated=step.truncated & running & ~breached,
            valid=running,
            diverged=step.diverged & running,
            metrics=metrics,
        )

    def render(self) -> Array:
        return self._env.render()

    def close(self) -> None:
        self._env.close()
