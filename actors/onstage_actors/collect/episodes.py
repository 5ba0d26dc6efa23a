"""Adds steps up into episodes."""

from typing import NamedTuple

import numpy as np

from onstage_envs.env import GOES_ON, TASK_RETURN, Step
from onstage_protos.data.episode_metrics import require_reportable
from onstage_protos.data.spaces import Array

ENDLESS_STEPS = 100_000
"""An evaluated episode of an env with no time limit may not go on past this."""


class Episode(NamedTuple):
    env: int
    episode_return: float
    length: int
    diverged: bool
    metrics: dict[str, float]
    version: int = 0
    """The version of the policy with which the episode began."""


class EpisodeTally:
    def __init__(self, envs: int) -> None:
        self._returns = np.zeros(envs)
        self._lengths = np.zeros(envs, int)
        self._versions = np.zeros(envs, int)

    def add(self, steps: Step, envs: Array, versions: Array = 0) -> list[Episode]:
        """Takes [time, envs] steps, and their versions. Returns the episodes that end.

        Practice episodes are left out. A multi-agent env's return is the mean over its agents.
        """
        reward = steps.reward.mean(axis=2) if steps.reward.ndim > 2 else steps.reward
        returns = self._returns[envs] + reward.cumsum(axis=0, dtype=np.float64)
        lengths = self._lengths[envs] + steps.valid.cumsum(axis=0)
        versions = np.broadcast_to(versions, steps.valid.shape)
        first_versions = np.where(self._lengths[envs], self._versions[envs], versions[0])
        episodes = []
        for t, env in np.argwhere(steps.terminated | steps.truncated).tolist():
            metrics = {name: float(values[t, env]) for name, values in steps.metrics.items()}
            metrics = {name: value for name, value in metrics.items() if np.isfinite(value)}
            if metrics.pop(GOES_ON, False):
                continue
            total = metrics.pop(TASK_RETURN, float(returns[t, env]))
            length = int(lengths[t, env])
            if not metrics.pop("practice", False):
                diverged = bool(steps.diverged[t, env])
                episodes.append(
                    Episode(
                        int(envs[env]), total, length, diverged, metrics, int(first_versions[env])
                    )
                )
            # Summed again, since subtracting a huge return would round small rewards away.
            returns[t, env] = 0
            returns[t + 1 :, env] = reward[t + 1 :, env].cumsum(dtype=np.float64)
            lengths[t:, env] -= length
            first_versions[env] = versions[min(t + 1, len(versions) - 1), env]
        self._versions[envs] = first_versions
        self._returns[envs], self._lengths[envs] = returns[-1], lengths[-1]
        if episodes:
            require_reportable(steps.metrics)
        return episodes
