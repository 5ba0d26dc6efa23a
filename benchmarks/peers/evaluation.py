"""How the peers' SAC is scored: as Onstage's `run.eval_steps` scores it."""

from collections.abc import Callable

import gymnasium
import numpy as np
from curve import Curve


class Evaluation:
    """Plays whole episodes with deterministic actions, every `eval_steps` env steps.

    Args:
        act: from [episodes, observation size] to [episodes, action size].
    """

    def __init__(self, curve: Curve, act: Callable[[np.ndarray], np.ndarray]) -> None:
        self._curve, self._act, self._due = curve, act, curve.preset.eval_steps
        self._envs = gymnasium.make_vec(f"{curve.task}-v5", curve.preset.eval_episodes, "sync")
        self._envs.reset(seed=curve.seed)

    def run_if_due(self) -> None:
        if self._due is None or self._curve.env_steps < self._due:
            return
        self._due += self._curve.preset.eval_steps
        obs, _ = self._envs.reset()
        returns, playing = np.zeros(len(obs)), np.ones(len(obs), bool)
        while playing.any():
            obs, rewards, terminated, truncated, _ = self._envs.step(self._act(obs))
            returns += rewards * playing
            playing &= ~(terminated | truncated)
        self._curve.metrics["eval/return_mean"] = returns.mean()
