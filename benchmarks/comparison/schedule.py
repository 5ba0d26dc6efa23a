"""Which runs the search and the measurement make, in what order, and for how long."""

import sys
from collections.abc import Sequence

import psutil

from comparison.contenders import (
    AS_A_USER_WOULD,
    OURS,
    PEERS,
    Candidate,
    onstage_command,
    peer_command,
)
from comparison.curves import median_outcome, outcome, speed_while_learning
from comparison.results import MEASURE, SEARCH, Results, Run
from comparison.runs import RunError, race, rehearse
from comparison.tasks import Task
from machine import describe

TUNING_SEED = 100
ONSTAGE_LIMIT = 1200


def warn_if_busy() -> None:
    """A peer with two torch threads can be ten times slower when it has to share a core."""
    if (busy := psutil.cpu_percent(interval=0.3)) > 25:
        print(f"warning: other work takes {busy:.0f}% of the CPU, so times are wrong", flush=True)


class Schedule:
    """Makes the runs of one task that the results lack.

    Args:
        limit: seconds at which every peer is cut, in place of a multiple of Onstage's time.
    """

    def __init__(self, results: Results, task: Task, limit: float | None) -> None:
        self._results, self._task, self._limit = results, task, limit
        self._rehearsed: set[tuple] = set()
        self.failures = 0

    def search(self, contenders: Sequence[str]) -> None:
        """Tries four candidates for each peer. Onstage runs once, only to set the time limit."""
        if self._limit is None and not self._results.of(SEARCH, self._task, OURS):
            self._run(SEARCH, OURS, None, TUNING_SEED, ONSTAGE_LIMIT)
        for name in contenders:
            if name == OURS or PEERS[name].last_try is None:
                continue
            peer = PEERS[name]
            candidates = peer.candidates(self._task)
            for candidate in candidates:
                self._try(name, candidate)
            trials = self._results.of(SEARCH, self._task, name)
            if len(trials) == len(candidates):
                best = self._results.best_trial(self._task, name).candidate
                self._try(name, best._replace(**peer.last_try))

    def _try(self, name: str, candidate: Candidate) -> None:
        if any(run.candidate == candidate for run in self._results.of(SEARCH, self._task, name)):
            return
        limit = self._limit_for(name)
        if best := self._results.best_trial(self._task, name):
            end = outcome(best.curve, self._task)
            # Scores at the cut can be compared only if the cut is the same.
            limit = end.seconds if end.reached else best.limit
        self._run(SEARCH, name, candidate, TUNING_SEED, limit)

    def measure(self, contenders: Sequence[str], seeds: Sequence[int]) -> None:
        """The contenders take turns within each seed, so a machine that drifts is fair to all."""
        chosen = {name: self._choose(name) for name in contenders}
        for seed in seeds:
            for name, candidate in chosen.items():
                runs = self._results.of(MEASURE, self._task, name)
                if not any((run.seed, run.candidate) == (seed, candidate) for run in runs):
                    limit = ONSTAGE_LIMIT if name == OURS else self._limit_for(name)
                    self._run(MEASURE, name, candidate, seed, limit)

    def _choose(self, name: str) -> Candidate | None:
        if name == OURS:
            return None
        if PEERS[name].last_try is None:
            return AS_A_USER_WOULD
        if best := self._results.best_trial(self._task, name):
            return best.candidate
        sys.exit(f"error: {name} is not tuned for {self._task.name}. Run `compare.py search` first")

    def _limit_for(self, name: str) -> float:
        """A multiple of the median of Onstage's times so far."""
        if self._limit is not None:
            return self._limit
        task, results = self._task, self._results
        runs = results.of(MEASURE, task, OURS) or results.of(SEARCH, task, OURS)
        if not runs:
            sys.exit(f"error: Onstage has no time on {task.name}. Run it first, or give --limit")
        ours = median_outcome([outcome(run.curve, task) for run in runs])
        return PEERS[name].patience * ours.seconds

    def _run(
        self, step: str, name: str, candidate: Candidate | None, seed: int, limit: float
    ) -> None:
        task = self._task
        command = peer_command(name, task, candidate) if candidate else onstage_command(task)
        compiles = name == OURS or candidate.compile or PEERS[name].compiles
        title = f"{step}, {task.name}, seed {seed}, {name}" + (
            f" ({candidate})" if candidate else ""
        )
        try:
            if compiles and (name, candidate) not in self._rehearsed:
                rehearse(command, task)
                self._rehearsed.add((name, candidate))
            warn_if_busy()
            curve = race(command, task, seed, limit, for_speed=step == MEASURE)
        except RunError as error:
            # Hours of other runs should not wait for this one. The next call tries it again.
            print(f"{title}: {error}", file=sys.stderr, flush=True)
            self.failures += 1
            return
        self._results.add(
            Run(step, task.name, name, candidate, seed, round(limit, 1), describe(), curve)
        )
        end, speed = outcome(curve, task), speed_while_learning(curve) or 0
        how = "reached the score" if end.reached else f"was cut with {curve[-1].score}"
        when = f"{end.seconds:.1f} s and {end.env_steps:,.0f} steps"
        print(f"{title}: {how} at {when}, {speed:,.0f} steps/s", flush=True)
