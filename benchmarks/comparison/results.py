"""The results file, which has one line of JSON for each run."""

import json
from pathlib import Path
from typing import NamedTuple

from comparison.contenders import HERE, Candidate
from comparison.curves import Point, rank
from comparison.tasks import Task
from machine import read_curve

RESULTS = HERE / "results" / "comparison.jsonl"
SEARCH, MEASURE = "search", "measure"


class Run(NamedTuple):
    step: str
    """`search` or `measure`."""
    task: str
    contender: str
    candidate: Candidate | None
    """None for Onstage."""
    seed: int
    limit: float
    machine: str
    curve: list[Point]

    @property
    def key(self) -> tuple:
        """A run replaces an earlier run with the same key."""
        tried = self.candidate if self.step == SEARCH else None
        return self.step, self.task, self.contender, tried, self.seed


class Results:
    def __init__(self, path: Path) -> None:
        self._path, self._runs = path, {}
        for row in read_curve(path):
            candidate = row["candidate"] and Candidate(**row["candidate"])
            curve = [Point(*point) for point in row["curve"]]
            run = Run(**row | {"candidate": candidate, "curve": curve})
            self._runs[run.key] = run

    def add(self, run: Run) -> None:
        self._runs[run.key] = run
        self._save()

    def remove(self, runs: list[Run]) -> None:
        for run in runs:
            del self._runs[run.key]
        self._save()

    def _save(self) -> None:
        rows = [
            run._asdict() | {"candidate": run.candidate and run.candidate._asdict()}
            for run in self._runs.values()
        ]
        partial = self._path.with_suffix(".partial")
        partial.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
        partial.replace(self._path)

    def of(self, step: str, task: Task, contender: str) -> list[Run]:
        return [run for run in self._runs.values() if run.key[:3] == (step, task.name, contender)]

    def best_trial(self, task: Task, peer: str) -> Run | None:
        trials = self.of(SEARCH, task, peer)
        return max(trials, key=lambda run: rank(run.curve, task), default=None)
