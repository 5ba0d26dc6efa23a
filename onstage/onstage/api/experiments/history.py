"""A run's metrics over all its starts, read from metrics.jsonl."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.runtime.errors import UNREADABLE

RETURN = "episode_return"
EVALUATED_RETURN = "eval/return_mean"
_EVAL_STEPS, _EVAL_TIME = "eval/env_steps", "eval/time"
_EVAL_COUNT = "eval/count"


class Curve(NamedTuple):
    """`x` rises."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]


class _Line(NamedTuple):
    time_before: float
    """The seconds that the run's earlier starts took."""
    time: float
    env_steps: float
    values: dict[str, float]


@dataclass
class History:
    lines: list[_Line] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """Of all the metrics that have had a value, whether or not they were kept."""

    @property
    def seconds(self) -> float:
        """Of all its starts, without the pauses between them."""
        return self.lines[-1].time_before + self.lines[-1].time if self.lines else 0.0

    @property
    def env_steps(self) -> int:
        return int(self.lines[-1].env_steps) if self.lines else 0

    def last(self, metric: str) -> float | None:
        """In the last line that has a value."""
        known = (line.values[metric] for line in reversed(self.lines) if metric in line.values)
        return next(known, None)

    def final(self, metric: str) -> float | None:
        """In the very last line. For a run that has ended, that tells of the policy it saved."""
        return self.lines[-1].values.get(metric) if self.lines else None

    def curve(self, metric: str, by_time: bool) -> Curve:
        """By steps, the progress that a crash lost is left out. By time it stays in."""
        points: list[tuple[float, float]] = []
        last_evaluation = None
        for line in self.lines:
            while not by_time and points and points[-1][0] > line.env_steps:
                points.pop()
            if metric not in line.values:
                continue
            steps, time = line.env_steps, line.time
            if metric.startswith("eval/") and _EVAL_STEPS in line.values:
                # Lines repeat an evaluation until the next. It belongs where its policy was taken.
                steps, time = line.values.get(_EVAL_STEPS, steps), line.values.get(_EVAL_TIME, time)
                is_from_an_earlier_start = line.values.get(_EVAL_COUNT) == 0
                if (steps, time) == last_evaluation or is_from_an_earlier_start:
                    continue
                last_evaluation = steps, time
            points.append((line.time_before + time if by_time else steps, line.values[metric]))
        x, y = np.array(sorted(dict(points).items()), float).reshape(-1, 2).T
        return Curve(x, y)


def read_history(folder: RunFolder, metrics: Sequence[str] = (RETURN, EVALUATED_RETURN)) -> History:
    """Keeps only `metrics`, since a long run has many lines. The run may still be going."""
    history, wanted = History(), (*metrics, _EVAL_STEPS, _EVAL_TIME, _EVAL_COUNT)
    earlier_starts, before = 0.0, None
    for row in _rows(folder.metrics):
        if before and _began_after(row, before):
            earlier_starts += before["time"]
        values = {name: float(row[name]) for name in wanted if name in row}
        history.lines.append(_Line(earlier_starts, row["time"], row["env_steps"], values))
        history.names.update(row)
        before = row
    return history


def _began_after(row: dict[str, float], before: dict[str, float]) -> bool:
    """Whether `row` is from a later start of the run than the row `before` it."""
    if row["time"] < before["time"]:
        return True
    # A start may take longer to write its first line than the last one ran. The members of a
    # population may count their starts differently, so the clock has to agree.
    counted = _start_number(row) != _start_number(before)
    return counted and row["unix_time"] - row["time"] > before["unix_time"] - before["time"] / 2


def _start_number(row: dict[str, float]) -> float:
    return row["policy_version"] // 10**9


def _rows(path: Path) -> Iterator[dict[str, float]]:
    """The finite numbers of each line. A line that was cut short is passed over."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                row = {name: value for name, value in json.loads(line).items() if _finite(value)}
            except UNREADABLE:
                continue
            if row.keys() >= {"time", "unix_time", "env_steps", "policy_version"}:
                yield row


def _finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
