"""One member of a population: it publishes checkpoints, compares scores, and decides on swaps."""

import dataclasses
import fcntl
import json
import logging
import math
import threading
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_learner.plan import Plan
from onstage_learner.population import selection
from onstage_learner.population.entries import Entries, Record
from onstage_learner.population.hyperparameters import Values
from onstage_learner.population.intervals import Intervals
from onstage_learner.population.neighbours import Neighbours
from onstage_learner.population.scoring import Scoring
from onstage_learner.population.tuning import Tuning
from onstage_learner.server.actor_registry import ActorRegistry
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import UNREADABLE, InputError
from onstage_protos.v1.learner_pb2 import Guidance

log = logging.getLogger("onstage.learner")

_KEPT = 3
_PARTING_SECONDS = 2.0
_SLOW_BYTES_A_SECOND = 10e6
_LATE_INTERVALS = 3
_HEAD_START = 0.25
"""The share of an interval for which a member trains on, until the others have got as far."""
_POLL_SECONDS = 0.2


class Swap(NamedTuple):
    """New hyperparameters, and the checkpoint to copy. With no `leader`, the weights stay."""

    values: Values
    leader: Checkpoint | None
    record: Record


class Member:
    """Another thread reads and writes the entries, so the learner pauses only to apply a `Swap`.

    Args:
        saved: its `state`, from the checkpoint that the run resumes.
    """

    def __init__(
        self,
        plan: Plan,
        folder: Path,
        registry: ActorRegistry,
        steps: int,
        saved: dict[str, Any],
        first_start: bool,
    ) -> None:
        assert plan.hyperparameters and plan.pbt.policy_idx is not None
        self.index = plan.pbt.policy_idx
        self._pbt, self._run_algo = plan.pbt, plan.algo
        self._intervals = Intervals.of(plan)
        self._scoring = Scoring(plan, registry.episodes)
        self._objective = plan.orders.objective
        self._registry = registry
        self._random = Random(f"{plan.run.seed} {steps}")
        self.tuning = Tuning(
            plan.hyperparameters, plan.pbt, saved.get("settings", {}), self._random
        )
        self._copies = saved.get("copies", 0)
        self._changes = saved.get("changes", 0)
        self._grace = saved.get("grace", 0)
        """Comparisons still to skip after a swap."""
        self._published_at = self._intervals.start_of(steps)
        self.is_retired = False
        self.longest_pause = 0.0
        self._job: Future[Swap | None] | None = None
        self._overdue = threading.Event()
        self._warned: set[tuple[int, str]] = set()

        shared = Path(self._pbt.directory or folder)
        self.entries = Entries(shared, self.index)
        try:
            self.entries.path.mkdir(parents=True, exist_ok=True)
            self._claim = (self.entries.path / ".lock").open("ab")
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if first_start and self.entries.held():
                raise InputError(
                    f"member {self.index} has published in {shared} before, from another run. Give "
                    f"that run's --run-dir to resume it, or delete {self.entries.path}"
                )
            write_atomically(self.entries.config, plan.config_text.encode())
        except BlockingIOError:
            raise InputError(
                f"another member in {shared} has pbt.policy_idx={self.index}. Give each member "
                "a different index"
            ) from None
        except OSError as error:
            raise InputError(f"can't use {shared} as pbt.directory: {error.strerror}") from None
        self.neighbours = Neighbours(self.index, self._pbt.num_policies, shared, plan.peers)

    def state(self) -> dict[str, Any]:
        counts = {"copies": self._copies, "changes": self._changes, "grace": self._grace}
        return {"settings": self.tuning.values, **counts}

    def guidance(self) -> Guidance:
        guidance = Guidance(copies=self._copies)
        if env := self.tuning.changed_env:
            guidance.env_json = json.dumps(env)
        return guidance

    def metrics(self) -> dict[str, float | None]:
        return {
            "policy_idx": self.index,
            "score": self._scoring.now(),
            "copies": self._copies,
            "changes": self._changes,
            "pause_seconds": self.longest_pause,
        }

    def poll(self, steps: int, checkpoint: Callable[[], Checkpoint]) -> Swap | None:
        """Call it between updates. It starts a comparison at each interval, and never waits.

        Returns:
            The swap that a finished comparison has decided on, if any.
        """
        if self._job:
            return self._collect_swap(self._job, steps)
        if self._scoring.by_evaluation:
            own = self._scoring.evaluated
            if own and self._begins_interval(own.progress.env_steps):
                self._start_comparison(own, own.evaluation["return_mean"], steps)
        elif self._begins_interval(steps):
            self._require_objective(own := checkpoint())
            self._start_comparison(own, self._scoring.of_interval(), steps)
        return None

    def note_evaluation(self, evaluated: Checkpoint) -> None:
        """Any thread may call it."""
        if evaluated.member.get("changes") == self._changes:
            self._scoring.evaluated = evaluated

    def _begins_interval(self, steps: int) -> bool:
        return self._intervals.start_of(steps) > self._published_at

    def _start_comparison(self, own: Checkpoint, score: float | None, now: int) -> None:
        self._decide_by = now + _HEAD_START * self._intervals.length_at(now)
        # Steps are rounded down, or another member's entry would often count as ahead.
        self._published_at = self._intervals.start_of(own.progress.env_steps)
        record = self._record(self._published_at, own, score)
        compare = self._pbt.select and self._grace == 0
        self._grace = max(0, self._grace - 1)
        self._job = Future()
        self._overdue.clear()
        _start_thread(self._publish_and_compare, self._job, record, own, compare)

    def _collect_swap(self, job: Future[Swap | None], steps: int) -> Swap | None:
        if steps >= self._decide_by:
            self._overdue.set()
        if not job.done():
            return None
        self._job = None
        swap = job.result()
        if swap and swap.leader and self._registry.has_pinned_device():
            return None  # The device has joined since the leader was chosen.
        return swap

    def accept(self, swap: Swap) -> None:
        """Takes the swap's hyperparameters, and logs it."""
        self.tuning.values = dict(swap.values)
        self._grace = self._pbt.grace_intervals
        self._changes += 1
        self._scoring.evaluated = None
        if swap.leader:
            self._copies += 1
        parts = [f"copied member {swap.record.leader}" if swap.leader else "kept its weights"]
        for key, (old, new) in (swap.record.changed or {}).items():
            parts.append(f"{key} {old:.4g} -> {new:.4g}")
        log.info("Member %d %s.", self.index, "; ".join(parts))
        _start_thread(self._try_writing, self.entries.note, swap.record)

    def finish(self, checkpoint: Checkpoint, reached: float | None = None) -> None:
        """Publishes a last entry, unless the shared folder hangs. `reached` is the `Record`'s."""
        self._overdue.set()
        if self._job:
            wait([self._job], _PARTING_SECONDS / 2)
        score = self._scoring.at_end(has_changed=bool(self._changes))
        record = self._record(checkpoint.progress.env_steps, checkpoint, score)
        record = record.model_copy(update={"reached": reached, "retired": self.is_retired})
        data = checkpoint.to_bytes()
        writer = _start_thread(self._try_writing, self.entries.publish, record, data)
        writer.join(_PARTING_SECONDS + len(data) / _SLOW_BYTES_A_SECOND)
        if writer.is_alive():
            log.warning(
                "Member %d leaves no last entry (its final checkpoint and score), because writing "
                "to %s hangs.",
                self.index,
                self.entries.path,
            )

    def _require_objective(self, own: Checkpoint) -> None:
        if not self._objective and self._run_algo.has_zero_return(own.state):
            raise InputError(
                "the game is zero-sum, so every member's return is 0. Give run.eval_steps=25_000 "
                "run.eval_episodes=200, to score them against random moves"
            )
        if (known := self._registry.episodes.unresolved()) is not None:
            raise InputError(
                f"pbt.objective is '{self._objective}', which no episode has reported. Choose "
                f"from: {', '.join(['episode_return', *sorted(known)]):.2000}"
            )

    def _record(self, steps: int, own: Checkpoint, score: float | None) -> Record:
        description = f"{sorted(own.architecture.items())}{own.spec}"
        shape = f"{zlib.crc32(description.encode()):08x}"
        return Record(steps=steps, settings=self.tuning.values, score=score, shape=shape)

    def _try_writing(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            write(*arguments)
        except OSError as error:
            self._warn(self.index, "write", f"can't write to {self.entries.path}: {error.strerror}")

    def _warn(self, index: int, kind: str, text: str) -> None:
        if (index, kind) not in self._warned:
            self._warned.add((index, kind))
            log.warning("Member %d continues, although member %d %s.", self.index, index, text)

    def _publish_and_compare(
        self, job: Future[Swap | None], record: Record, own: Checkpoint, compare: bool
    ) -> None:
        try:
            self._try_writing(self.entries.publish, record, own.to_bytes())
            self.neighbours.refresh()
            self._try_writing(self._prune, record.steps)
            while (
                compare
                and self._is_ahead_of_others(record)
                and not self._overdue.wait(_POLL_SECONDS)
            ):
                self.neighbours.refresh()
            rivals = self._rivals(record)
            job.set_result(self._decide(record, own, rivals) if compare else None)
        except Exception as error:
            job.set_exception(error)

    def _is_ahead_of_others(self, own: Record) -> bool:
        """If so it waits, or it might copy a poor member just before a good one publishes."""
        newest = [self.neighbours.entry(index, math.inf) for index in self.neighbours.others()]
        return any(entry is None or entry.steps < own.steps for entry in newest)

    def _prune(self, latest: int) -> None:
        """Keeps the newest entries, the last with a score, and those that others will compare."""
        logs = self.neighbours.logs
        published = [record.steps for record in logs[self.index] if record.is_entry]
        if not published:
            return
        scored = [record.steps for record in logs[self.index] if record.is_scored]
        keep = [latest, *published[-_KEPT:], *scored[-1:]]
        for records in filter(None, logs.values()):
            next_comparison = records[-1].steps + self._intervals.length_at(records[-1].steps)
            if entry := self.neighbours.entry(self.index, next_comparison):
                keep.append(entry.steps)
        self.entries.prune(keep)

    def _rivals(self, own: Record) -> dict[int, Record]:
        """Each other member's newest scored entry at no more steps than `own`."""
        rivals = {}
        late = _LATE_INTERVALS * self._intervals.length_at(own.steps)
        for index in self.neighbours.others():
            newest = self.neighbours.entry(index, math.inf)
            if own.steps - (newest.steps if newest else 0) > late:
                seen = f"nothing since {newest.steps:,} steps" if newest else "nothing"
                # A slow start must not use up the warning for a later freeze.
                self._warn(index, "late" if newest else "absent", f"has published {seen}")
            if entry := self.neighbours.entry(index, own.steps):
                if entry.shape != own.shape:
                    self._warn(index, "shape", "has a network of another shape")
                elif entry.score is not None:
                    rivals[index] = entry
        return rivals

    def _decide(self, record: Record, own: Checkpoint, rivals: dict[int, Record]) -> Swap | None:
        """A member that underperforms copies a leader, if there is one to copy, and mutates."""
        if record.score is None:
            return None
        while True:
            scores = {i: rival.score for i, rival in rivals.items() if rival.score is not None}
            scores[self.index] = record.score
            leaders = selection.choose_leaders(
                self.index,
                scores,
                self._pbt.threshold_std,
                self._pbt.threshold_abs,
                least_lag=self._pbt.threshold_gain * self._gain(scores.values()),
            )
            starts_again = leaders is None
            if leaders is None:
                if self._registry.has_pinned_device() or not self._has_had_its_chance(scores):
                    return None
                leaders = [max(scores, key=scores.__getitem__)]
            if not leaders or self._registry.has_pinned_device():
                return self._mutate_own(record.steps)
            index = self._random.choice(leaders)
            # If the leader can't be fetched, the comparison is made again without it.
            if leader := self._fetch(index, rivals.pop(index), own):
                return self._copy(record.steps, index, leader, starts_again)

    def _has_had_its_chance(self, scores: dict[int, float]) -> bool:
        """Whether it is last, and has long had its settings.

        Members that are stuck on the same plateau would otherwise never try any others.
        """
        patience = self._run_algo.PBT_PATIENCE
        if not patience or not self.tuning.may_try_usual_values:
            return False
        recent = self.neighbours.logs[self.index][-patience:]
        others = [score for index, score in scores.items() if index != self.index]
        is_last = bool(others) and all(scores[self.index] < score < math.inf for score in others)
        return is_last and sum(record.is_entry for record in recent) == patience

    def _gain(self, scores: Iterable[float]) -> float:
        """How far the best score has risen since this member's first.

        Selecting on differences that are small beside it would lower the learning rate until
        nothing is learned, since a policy that changes less has fewer bad spells.
        """
        earlier = [record.score for record in self.neighbours.logs[self.index] if record.is_scored]
        finite = [*filter(math.isfinite, scores)]
        return max(finite) - (earlier[0] or 0.0) if earlier and finite else 0.0

    def _mutate_own(self, steps: int) -> Swap | None:
        values = self.tuning.mutate(self.tuning.values)
        changed = self.tuning.changes_to(values)
        if not changed:
            return None
        return Swap(values, None, Record(steps=steps, settings=values, changed=changed))

    def _copy(self, steps: int, index: int, leader: Checkpoint, starts_again: bool) -> Swap:
        values = self.tuning.inherit(leader.member.get("settings", {}))
        values = self.tuning.with_usual(values) if starts_again else self.tuning.mutate(values)
        record = Record(
            steps=steps,
            settings=values,
            changed=self.tuning.changes_to(values),
            leader=index,
            leader_steps=leader.progress.env_steps,
        )
        return Swap(values, leader, record)

    def _fetch(self, index: int, entry: Record, own: Checkpoint) -> Checkpoint | None:
        try:
            data = self.neighbours.sources[index].read_entry(entry.steps)
            theirs = Checkpoint.from_bytes(data, f"its entry at {entry.steps:,} steps")
            if _shapes(theirs) != _shapes(own) or theirs.architecture != own.architecture:
                raise InputError("its network has another shape")
        except (OSError, *UNREADABLE) as error:
            self._warn(index, f"entry {entry.steps}", f"can't be copied: {error}")
            return None
        if theirs.task != own.task:  # Its tables and its selected policy are another env's.
            return dataclasses.replace(theirs, tables={}, task_state={}, policy_is_selected=False)
        return theirs

    def close(self) -> None:
        self._overdue.set()
        self.neighbours.close()
        self._claim.close()


def _shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in checkpoint.state.items()}


def _start_thread(target: Callable[..., None], *arguments: Any) -> threading.Thread:
    """A daemon, so that a shared folder which hangs can't keep the process from ending."""
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
