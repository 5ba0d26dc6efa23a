"""A task's own figures, named alike in training and in evaluation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean


def mean_figures(episodes: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """`success` becomes `success_rate`, and any other `x` becomes `x_mean`."""
    values = defaultdict(list)
    for figures in episodes:
        for name, value in figures.items():
            values["success_rate" if name == "success" else f"{name}_mean"].append(value)
    return {name: fmean(values[name]) for name in sorted(values)}
