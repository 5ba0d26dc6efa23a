"""The middle and the spread of a result over seeds."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

INTERVALS = {
    "ci": "mean over seeds, and its 95% confidence interval (Student's t)",
    "std": "mean over seeds, and one standard deviation to each side",
    "range": "median over seeds, and from the lowest to the highest",
}


class Band(NamedTuple):
    middle: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def band(values: ArrayLike, interval: str) -> Band:
    """One of `INTERVALS`.

    Args:
        values: [seeds, ...], of two seeds or more.
    """
    values = np.asarray(values, float)
    if interval == "range":
        return Band(np.median(values, axis=0), values.min(axis=0), values.max(axis=0))
    seeds, mean, half = len(values), values.mean(axis=0), values.std(axis=0, ddof=1)
    if interval == "ci":
        half = half * student_t(0.95, seeds - 1) / math.sqrt(seeds)
    return Band(mean, mean - half, mean + half)


def student_t(coverage: float, degrees_of_freedom: int) -> float:
    """The t for which [-t, t] holds that share of Student's distribution."""
    # With t = sqrt(n) tan(angle), the density is proportional to cos(angle)^(n - 1).
    edges = np.linspace(0, math.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees_of_freedom - 1))
    angle = np.interp(coverage, mass / mass[-1], edges[1:])
    return math.sqrt(degrees_of_freedom) * math.tan(angle)
