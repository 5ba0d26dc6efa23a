"""Adding steps up into episodes."""

from typing import NamedTuple

import numpy as np

from onstage_envs.env import Step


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

    def add(self, steps: Step) -> list[Episode]:
        """Takes [time, envs] steps. Returns the episodes that they finish, in order."""
        returns = self._returns + steps.reward.cumsum(axis=0, dtype=np.float64)
        lengths = self._lengths + steps.valid.cumsum(axis=0)
        episodes = []
        for t, env in np.argwhere(steps.terminated | steps.truncated).tolist():
            figures = {name: float(values[t, env]) for name, values in steps.figures.items()}
            figures = {name: value for name, value in figures.items() if np.isfinite(value)}
            total, length = float(returns[t, env]), int(lengths[t, env])
            episodes.append(Episode(env, total, length, bool(steps.diverged[t, env]), figures))
            returns[t:, env] -= total
            lengths[t:, env] -= length
        self._returns, self._lengths = returns[-1], lengths[-1]
        return episodes
