"""Predicts the policy's chance of success from a level's numbers, by logistic regression."""

import numpy as np

from onstage_protos.data.levels import LevelSpace
from onstage_protos.data.spaces import Array

_PRIOR_PRECISION = 0.25
"""Of each weight. It keeps the fit finite while every episode fails, or every one succeeds."""
_NEWTON_STEPS = 6


def _features(space: LevelSpace, numbers: Array, ages: Array) -> Array:
    """Each side of a number's easiest value has its own slope: up a hill is not down it."""
    middle = np.array([0.5 if value is None else value for value in space.easiest])
    away = numbers - middle
    return np.column_stack([np.ones(len(numbers)), ages, away.clip(min=0), away.clip(max=0)])


def _sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits / 2)) / 2


class SuccessModel:
    """The policy improves while outcomes come in, so an outcome's age is a feature too.

    Args:
        numbers: [outcomes, numbers], oldest first.
    """

    def __init__(self, space: LevelSpace, numbers: Array, successes: Array) -> None:
        self._space = space
        x = _features(space, numbers, np.linspace(1, 0, len(numbers)))
        prior = _PRIOR_PRECISION * np.eye(x.shape[1])
        weights = np.zeros(x.shape[1])
        for _ in range(_NEWTON_STEPS):
            chances = _sigmoid(x @ weights)
            curvature = (x.T * (chances * (1 - chances))) @ x + prior
            weights += np.linalg.solve(curvature, x.T @ (successes - chances) - prior @ weights)
        self._weights = weights

    def chances(self, numbers: Array) -> Array:
        return _sigmoid(_features(self._space, numbers, np.zeros(len(numbers))) @ self._weights)
