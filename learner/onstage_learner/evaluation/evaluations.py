"""`run.eval_steps`: which weights are evaluated, and what becomes of the results."""

import contextlib
import dataclasses
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from onstage_learner.checkpoint.checkpoints import Checkpoint, Progress
from onstage_learner.evaluation.goal import Goal
from onstage_learner.monitoring.events import EvaluationEvent
from onstage_learner.plan import Plan
from onstage_learner.run_state import RunState
from onstage_protos.data.policy import PolicyData

log = logging.getLogger("onstage.learner")

_TIMINGS = ("time", "seconds")


class Scorer(Protocol):
    """Plays a policy in the env, which the learner itself never imports."""

    shares_process: bool
    """Whether its env shares global state, such as random generators, with an actor's."""

    def score(self, policy: PolicyData, cancelled: threading.Event) -> dict[str, float]:
        """Waits for the result. Raises OnstageError if it fails, and soon after `cancelled`."""


class _Candidate(NamedTuple):
    checkpoint: Checkpoint
    time: float
    """When its update ended, in seconds since the command began."""
    is_former_best: bool = False


class _Weights(NamedTuple):
    """Tells one checkpoint's policy from another's, and is much smaller than a checkpoint."""

    progress: Progress
    policy: PolicyData

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "_Weights":
        return cls(checkpoint.progress, checkpoint.policy)

    def are_in(self, checkpoint: Checkpoint) -> bool:
        """A population's swap, or an algorithm's selector, may change them between updates."""
        own, other = self.policy.weights, checkpoint.policy.weights
        if self.progress != checkpoint.progress or own.keys() != other.keys():
            return False
        return all(np.array_equal(own[name], other[name]) for name in own)


class Evaluations:
    """Evaluates on a thread of its own, one checkpoint at a time, while another may wait.

    A newer checkpoint takes the place of the waiting one, so training is never held up. In lockstep
    the learner waits instead, or what is evaluated would depend on the clock.
    """

    def __init__(self, plan: Plan, state: RunState, scorer: Scorer, goal: Goal) -> None:
        assert plan.run.eval_steps
        self._plan, self._state, self._scorer, self._goal = plan, state, scorer, goal
        self._interval = plan.run.eval_steps
        self._progress_at_start = self._progress_at_offer = state.progress
        self._unfinished: deque[_Candidate] = deque()
        """The first is being evaluated."""
        self._changed = threading.Condition()
        self._cancelled = threading.Event()
        self._counts = {"count": 0, "skipped": 0, "failed": 0}
        self._latest: dict[str, float] = {}
        self._offered: _Weights | None = None
        self._evaluated: _Weights | None = None
        """Those that `_latest` is the result of."""
        if (resumed := state.origin.resumed) and resumed.is_evaluated_for(plan.run):
            self._latest = resumed.evaluation
            self._offered = self._evaluated = _Weights.of(resumed)
        self._causes_logged: deque[str] = deque(maxlen=100)
        self._who = f"Member {state.member.index}: " if state.member else ""
        best = state.checkpoints.best_for(plan.task())
        self._best_return: float | None = None
        self._former_best = best
        if best and best.is_evaluated_for(plan.run):
            self._best_return = best.score(by_evaluation=True)
            if not best.reaches_goal_of(plan.run):
                self._former_best = None
        self._update_status()

    @contextlib.contextmanager
    def running(self, write_metrics: Callable[[], None]) -> Iterator[None]:
        """What has not finished by the end of the block is given up.

        Args:
            write_metrics: writes a line of metrics now, so that each result has one.
        """
        self._write_metrics = write_metrics
        thread = threading.Thread(target=self._work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            with self._changed:
                self._cancelled.set()
                self._changed.notify()
            thread.join()

    def offer(self, checkpoint: Callable[[], Checkpoint], is_last: bool = False) -> None:
        """Call it after each update. It takes the checkpoint if an evaluation is due."""
        now, before = self._state.progress, self._progress_at_offer
        new_settings_are_untried = self._plan.changes and now == self._progress_at_start
        if not self._state.has_trained or new_settings_are_untried:
            return
        seconds = time.monotonic() - self._plan.started_at
        if best := self._former_best:
            self._former_best = None
            self._enqueue(_Candidate(best, seconds, is_former_best=True))
        if not (is_last or now.env_steps // self._interval > before.env_steps // self._interval):
            return
        newest = checkpoint()
        if not (self._offered and self._offered.are_in(newest)):
            self._progress_at_offer, self._offered = now, _Weights.of(newest)
            self._enqueue(_Candidate(newest, seconds))

    def conclude(self, last: Checkpoint) -> dict[str, float]:
        """The evaluation of the run's last policy, or nothing. Call it after `running`.

        An earlier policy's scores leave the status, where they would pass for the run's result.
        """
        if self._evaluated and self._evaluated.are_in(last):
            return {name: value for name, value in self._latest.items() if name not in _TIMINGS}
        self._latest = {name: value for name, value in self._latest.items() if name == "env_steps"}
        self._update_status()
        return {}

    def _enqueue(self, candidate: _Candidate) -> None:
        with self._changed:
            if len(self._unfinished) > 1 and not self._plan.run.lockstep:
                self._unfinished.pop()
                self._note_skip()
            self._unfinished.append(candidate)
            self._changed.notify()

    def _note_skip(self) -> None:
        self._count("skipped")
        if self._counts["skipped"] == 1:
            log.info("Evaluations can't keep up with run.eval_steps, so some are skipped.")

    def is_idle(self) -> bool:
        return not self._unfinished

    def lets_training_go_on(self) -> bool:
        if not self._plan.run.lockstep:
            return True
        return len(self._unfinished) <= (0 if self._scorer.shares_process else 2)

    def _work(self) -> None:
        while candidate := self._await_candidate():
            if candidate.is_former_best:
                self._rate_former_best(candidate)
            else:
                self._evaluate(candidate)
            with self._changed:
                self._unfinished.popleft()

    def _await_candidate(self) -> _Candidate | None:
        """None once the run is over."""
        with self._changed:
            self._changed.wait_for(lambda: self._unfinished or self._cancelled.is_set())
            is_over = self._cancelled.is_set() or self._goal.is_reached
            return None if is_over else self._unfinished[0]

    def _rate_former_best(self, candidate: _Candidate) -> None:
        """Gives an earlier start's best a score that compares, so only a better one replaces it.

        It counts as one of this start's results only if it reaches the goal, and so ends the run.
        """
        best, began = candidate.checkpoint, time.monotonic()
        if not best.is_evaluated_for(self._plan.run):
            if not (scores := self._score(best)):
                return
            best = _with_scores(best, scores)
            self._keep_if_best(best)
            self._update_status()
            self._log_result("Evaluated the best checkpoint, from", best)
        if best.reaches_goal_of(self._plan.run):
            self._record(best, candidate.time, began)
            self._goal.check(best)

    def _evaluate(self, candidate: _Candidate) -> None:
        began = time.monotonic()
        scores = self._score(candidate.checkpoint)
        if scores is None:
            return
        checkpoint = _with_scores(candidate.checkpoint, scores)
        is_best = self._keep_if_best(checkpoint)
        self._record(checkpoint, candidate.time, began)
        if self._state.member:
            self._state.member.note_evaluation(checkpoint)
        self._log_result("Evaluated at", checkpoint, ", the best so far" if is_best else "")
        self._state.send(
            EvaluationEvent,
            env_steps=checkpoint.progress.env_steps,
            return_mean=scores["return_mean"],
            is_best=is_best,
            metrics=scores,
        )
        self._goal.check(checkpoint)

    def _record(self, evaluated: Checkpoint, taken_at: float, began: float) -> None:
        timings = {"time": round(taken_at, 3), "seconds": round(time.monotonic() - began, 3)}
        with self._changed:
            self._latest, self._evaluated = evaluated.evaluation | timings, _Weights.of(evaluated)
            self._count("count")
        self._write_metrics()

    def _score(self, checkpoint: Checkpoint) -> dict[str, float] | None:
        try:
            return self._scorer.score(checkpoint.policy, self._cancelled)
        except Exception as error:
            if self._cancelled.is_set():
                return None
            self._count("failed")
            if (cause := str(error)) not in self._causes_logged:
                self._causes_logged.append(cause)
                log.warning("%sAn evaluation failed, and training goes on: %s", self._who, cause)
            return None

    def _keep_if_best(self, checkpoint: Checkpoint) -> bool:
        try:
            with self._state.lock:
                is_best = self._state.checkpoints.keep_if_best(checkpoint)
        except OSError as error:
            log.warning(
                "Can't save the best checkpoint: %s. The previous best is kept.", error.strerror
            )
            return False
        if is_best:
            self._best_return = checkpoint.score(by_evaluation=True)
        return is_best

    def _count(self, name: str) -> None:
        with self._changed:
            self._counts[name] += 1
            self._update_status()

    def _update_status(self) -> None:
        with self._changed:
            best = {"best_return": self._best_return}
            self._state.evaluation = {**self._latest, **best, **self._counts}

    def _log_result(self, opening: str, evaluated: Checkpoint, remark: str = "") -> None:
        scores = evaluated.evaluation
        log.info(
            "%s%s %s steps: return %.5g +/- %.3g over %d episodes%s.",
            self._who,
            opening,
            f"{evaluated.progress.env_steps:,}",
            scores["return_mean"],
            scores.get("return_std", 0),
            scores["episodes"],
            remark,
        )


def _with_scores(checkpoint: Checkpoint, scores: dict[str, float]) -> Checkpoint:
    evaluation = scores | {"env_steps": checkpoint.progress.env_steps}
    return dataclasses.replace(checkpoint, evaluation=evaluation)
