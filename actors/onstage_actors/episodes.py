"""Adding steps up into episodes."""

from typing import NamedTuple

import numpy as np

from onstage_envs.env import Step
from onstage_protos.spaces import Array

ENDLESS_STEPS = 100_000
"""An evaluated episode of an env with no time limit may not go on past this."""


class Episode(NamedTuple):
    env: int
    episode_return: float
    length: int
    diverged: bool
    figures: dict[str, float]


class EpisodeTally:
    def __init__(self, envs: int) -> None:
        self._returns = np.zeros(envs)
        self._lengths = np.zeros(envs, int)

    def add(self, steps: Step, envs: Array) -> list[Episode]:
        """Takes [time, envs] steps. Returns the episodes that they finish, less practice.

        A team's return is the mean of its agents'.
        """
        reward = steps.reward.mean(axis=2) if steps.reward.ndim > 2 else steps.reward
        returns = self._returns[envs] + reward.cumsum(axis=0, dtype=np.float64)
        lengths = self._lengths[envs] + steps.valid.cumsum(axis=0)
        episodes = []
        for t, env in np.argwhere(steps.terminated | steps.truncated).tolist():
            figures = {name: float(values[t, env]) for name, values in steps.figures.items()}
            figures = {name: value for name, value in figures.items() if np.isfinite(value)}
            total, length = float(returns[t, env]), int(lengths[t, env])
            if not figures.pop("practice", False):
                diverged = bool(steps.diverged[t, env])
                episodes.append(Episode(int(envs[env]), total, length, diverged, figures))
            returns[t:, env] -= total
            lengths[t:, env] -= length
        self._returns[envs], self._lengths[envs] = returns[-1], lengths[-1]
        return episodes
