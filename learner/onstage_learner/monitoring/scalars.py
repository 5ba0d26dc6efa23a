"""Which lines and keys of metrics.jsonl become curves, in TensorBoard and in trackers."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

Row = Mapping[str, float | None]

_EVAL = "eval/"
_NOT_CURVES = ("unix_time", "policy_version", "pbt/policy_idx", "eval/env_steps", "eval/count")
_SCORES = ("episode_return", "figures/", "real/episode_return", "real/success_rate", _EVAL)
"""A score of zero is worth a curve."""
_FAULTS = ("eval/diverged", "eval/skipped", "eval/failed")
_OF_THE_RUN = ("eval/skipped", "eval/failed")
"""These change between results, so they go by the line's own step."""
_OF_EPISODES = ("episode", "diverged", "figures/", "leak_fraction", "real/", "simulated/")


class Point(NamedTuple):
    env_steps: int
    values: dict[str, float]


class Scalars:
    """Every run has every key, but most keys are of features that it does not use.

    So a curve begins at its first value that is not zero, unless it is a score.
    """

    def __init__(self) -> None:
        self._begun: set[str] = set()
        self._env_steps: float | None = None
        self._evaluations: float | None = 0
        self._drawn: dict[str, float] = {}
        self._newest: dict[str, float] = {}

    def points(self, row: Row) -> Iterator[Point]:
        """What is new in a line. An evaluation's point is at the step that was evaluated."""
        shown = {
            key: value
            for key, value in row.items()
            if value is not None and self._has_curve(key, value, row)
        }
        result = {
            key: shown.pop(key)
            for key in list(shown)
            if key.startswith(_EVAL) and key not in _OF_THE_RUN
        }
        if row.get("eval/count", 0) != self._evaluations:
            self._evaluations = row["eval/count"]
            yield Point(int(row["eval/env_steps"] or 0), result)
        self._newest = shown
        if row["updates"] and row["env_steps"] != self._env_steps:
            self._env_steps, self._drawn = row["env_steps"], shown
            yield Point(int(row["env_steps"] or 0), shown)

    def last_points(self) -> Iterator[Point]:
        """Once the lines have ended: episodes reported after the last step had its point."""
        changed = {
            key: value
            for key, value in self._newest.items()
            if key.startswith((*_OF_EPISODES, *_OF_THE_RUN)) and value != self._drawn.get(key)
        }
        if changed and self._env_steps is not None:
            yield Point(int(self._env_steps), changed)

    def _has_curve(self, key: str, value: float, row: Row) -> bool:
        # With no device, the simulators' metrics are the run's own over again.
        if key in _NOT_CURVES or (key.startswith("simulated/") and not row.get("real/steps")):
            return False
        if value or (key.startswith(_SCORES) and key not in _FAULTS):
            self._begun.add(key)
        return key in self._begun
