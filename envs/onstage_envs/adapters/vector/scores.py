"""Finds whole games' raw scores in a vector env whose copies clip rewards or end at lost lives."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from onstage_envs.adapters.reading.info_watch import reported_return
from onstage_envs.adapters.single.wrapper_chain import AnyEnv, TaskReturn

SCORE, LOST_A_LIFE = "onstage_score", "onstage_lost_a_life"
"""Keys of the info at an episode's end. A recorder around the vector env leaves them alone."""


class ScoredCopy(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Goes around a copy, and tells the info what the `TaskReturn` inside that copy has seen."""

    def __init__(self, env: AnyEnv, task_return: TaskReturn) -> None:
        super().__init__(env)
        self._task_return = task_return
        self._reset_early: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        early, self._reset_early = self._reset_early, None
        return early if early and seed is None else self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = {**info, SCORE: float(self._task_return.total)}
            if not truncated and math.isnan(reported_return(info)):
                # Only a reset shows whether the game is over, or has just lost one of its lives.
                obs, resets_before = copy.deepcopy(obs), self._task_return.resets
                self._reset_early = self.env.reset()
                info[LOST_A_LIFE] = self._task_return.resets == resets_before
        return obs, reward, terminated, truncated, info


class PoolScores:
    """Adds up the raw points that an EnvPool of Atari games gives in its info."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._totals = np.zeros(config["num_envs"])
        self._time_limit = config["max_episode_steps"]

    def add(self, info: Any) -> dict[str, Any]:
        """Takes every step's info. Returns SCORE and LOST_A_LIFE, for the envs that it ended."""
        points, game_over, age = (
            np.array([own[key] for own in info]) if isinstance(info, list) else info[key]
            for key in ("reward", "terminated", "elapsed_step")
        )
        scores = self._totals + points
        goes_on = (game_over == 0) & (age < self._time_limit)
        self._totals = scores * goes_on
        return {SCORE: scores, LOST_A_LIFE: goes_on}
