"""A task's own figures, named alike in training and in evaluation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean


def _name_of_mean(name: str) -> str:
    if name in ("success", "fall", "leak"):
        return f"{name}_rate"
    return name if name.startswith("reward_") or name.endswith("_error") else f"{name}_mean"


def mean_figures(episodes: Iterable[Mapping[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for figures in episodes:
        for name, value in figures.items():
            values[_name_of_mean(name)].append(value)
    return {name: fmean(values[name]) for name in sorted(values)}
