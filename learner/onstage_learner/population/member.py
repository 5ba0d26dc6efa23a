"""One member's part: publishing, comparing, and deciding what to become."""

import dataclasses
import fcntl
import json
import logging
import math
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_learner.plan import Plan
from onstage_learner.population import selection
from onstage_learner.population.entries import Entries, Record
from onstage_learner.population.hyperparameters import Values, laid_over
from onstage_learner.population.neighbours import Neighbours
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
    """With no `leader`, only the settings change."""

    values: Values
    leader: Checkpoint | None
    record: Record


class Member:
    """Files and peers are another thread's work, so the learner pauses only to take a `Swap`.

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
        self.index, self._pbt = plan.pbt.policy_idx, plan.pbt
        self._hyperparameters = plan.hyperparameters
        self._interval = plan.pbt.interval_steps or plan.algo.PBT_INTERVAL
        self._objective, self._registry = plan.orders.objective, registry
        self._random = Random(f"{plan.run.seed} {steps}")
        self.values = self._hyperparameters.given()
        spread = self._pbt.lr_spread, self.index, self._pbt.num_policies
        self.values["algo.lr"] = selection.first_lr(plan.algo.lr, *spread)
        self.values = self._inherit(saved.get("settings", {}))
        self._copies, self._changes = saved.get("copies", 0), saved.get("changes", 0)
        self._grace, self._published = saved.get("grace", 0), steps // self._interval
        self.pause = 0.0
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
                    f"that --run-dir to resume it, or delete {self.entries.path}"
                )
            write_atomically(self.entries.config, plan.config_text.encode())
        except BlockingIOError:
            raise InputError(
                f"another member in {shared} has pbt.policy_idx={self.index}"
            ) from None
        except OSError as error:
            raise InputError(f"can't use {shared} as pbt.directory: {error.strerror}") from None
        self.neighbours = Neighbours(self.index, self._pbt.num_policies, shared, plan.peers)

    def _inherit(self, theirs: Values) -> dict[str, float]:
        values = {key: theirs.get(key, own) for key, own in self.values.items()}
        return values if self._hyperparameters.valid(values) else self.values

    @property
    def algo(self) -> AlgorithmSettings:
        return self._hyperparameters.algo_with(self.values)

    def state(self) -> dict[str, Any]:
        counts = {"copies": self._copies, "changes": self._changes, "grace": self._grace}
        return {"settings": self.values, **counts}

    def guidance(self) -> Guidance:
        env = laid_over("env", self._hyperparameters.env, self.values)
        return Guidance(
            copies=self._copies, env_json=json.dumps(env) * (env != self._hyperparameters.env)
        )

    def metrics(self) -> dict[str, float | None]:
        counts = {"copies": self._copies, "changes": self._changes, "pause_seconds": self.pause}
        return {"policy_idx": self.index, "score": self._registry.episodes.score(), **counts}

    def tend(self, steps: int, checkpoint: Callable[[], Checkpoint]) -> Swap | None:
        """Between updates. The learner takes what it returns, and then calls `became`."""
        if self._job:
            if steps >= (self._published + _HEAD_START) * self._interval:
                self._overdue.set()
            if not self._job.done():
                return None
            job, self._job = self._job, None
            swap = job.result()
            # A device may have joined since the leader was chosen.
            return None if swap and swap.leader and self._registry.has_pinned_device() else swap
        if steps // self._interval > self._published:
            self._require_objective()
            # On the interval, or another member's entry for it would often count as ahead.
            self._published = steps // self._interval
            own = checkpoint()
            record = self._record(self._published * self._interval, own)
            compare, self._grace = not self._grace, max(0, self._grace - 1)
            self._job = job = Future()
            self._overdue.clear()
            threading.Thread(
                target=self._work, args=(job, record, own, compare), daemon=True
            ).start()
        return None

    def became(self, swap: Swap) -> None:
        self.values, self._grace = dict(swap.values), self._pbt.grace_intervals
        self._copies, self._changes = self._copies + bool(swap.leader), self._changes + 1
        record = swap.record
        changes = [
            f"{k} {old:.4g} -> {new:.4g}" for k, (old, new) in (record.changed or {}).items()
        ]
        did = f"copied member {record.leader}" if swap.leader else "kept its weights"
        log.info("Member %d %s%s.", self.index, did, "".join(f"; {each}" for each in changes))
        threading.Thread(target=self._write, args=(self.entries.note, record), daemon=True).start()

    def finish(self, checkpoint: Checkpoint) -> None:
        """Publishes a last entry, unless the shared folder hangs."""
        self._overdue.set()
        wait([self._job] if self._job else [], _PARTING_SECONDS / 2)
        record, data = (
            self._record(checkpoint.progress.env_steps, checkpoint),
            checkpoint.to_bytes(),
        )
        publish = self.entries.publish, record, data
        (writer := threading.Thread(target=self._write, args=publish, daemon=True)).start()
        writer.join(_PARTING_SECONDS + len(data) / _SLOW_BYTES_A_SECOND)
        if writer.is_alive():
            log.warning("Member %d leaves no last entry: %s hangs.", self.index, self.entries.path)

    def _require_objective(self) -> None:
        if (known := self._registry.episodes.unresolved()) is not None:
            raise InputError(
                f"pbt.objective is '{self._objective}', which no episode has had. There are: "
                f"{', '.join(['episode_return', *sorted(known)]):.2000}"
            )

    def _record(self, steps: int, own: Checkpoint) -> Record:
        shape = f"{zlib.crc32(f'{sorted(own.architecture.items())}{own.spec}'.encode()):08x}"
        return Record(
            steps=steps, settings=self.values, score=self._registry.episodes.score(), shape=shape
        )

    def _write(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            write(*arguments)
        except OSError as error:
            self._warn(self.index, "write", f"can't write to {self.entries.path}: {error.strerror}")

    def _warn(self, index: int, kind: str, text: str) -> None:
        if (index, kind) not in self._warned:
            self._warned.add((index, kind))
            log.warning("Member %d goes on, though member %d %s.", self.index, index, text)

    def _work(
        self, job: Future[Swap | None], record: Record, own: Checkpoint, compare: bool
    ) -> None:
        try:
            self._write(self.entries.publish, record, own.to_bytes())
            self.neighbours.look()
            self._write(self._prune, record.steps)
            while compare and self._is_first(record) and not self._overdue.wait(_POLL_SECONDS):
                self.neighbours.look()
            rivals = self._rivals(record)
            job.set_result(self._decide(record, own, rivals) if compare else None)
        except Exception as error:
            job.set_exception(error)

    def _is_first(self, own: Record) -> bool:
        """Compared now, it might copy a poor member just before a good one publishes."""
        others = self.neighbours.logs.keys() - {self.index}
        newest = [self.neighbours.entry(index, math.inf) for index in others]
        return any(entry is None or entry.steps < own.steps for entry in newest)

    def _prune(self, latest: int) -> None:
        """It keeps the newest, the last that has a score, and what each other member needs next."""
        known = self.neighbours
        scored = [record.steps for record in known.logs[self.index] if record.is_scored]
        nexts = [records[-1].steps + self._interval for records in known.logs.values() if records]
        needed = [entry.steps for steps in nexts if (entry := known.entry(self.index, steps))]
        newest = [record.steps for record in known.logs[self.index] if record.changed is None]
        if newest:
            self.entries.prune(but=[latest, *newest[-_KEPT:], *scored[-1:], *needed])

    def _rivals(self, own: Record) -> dict[int, Record]:
        rivals = {}
        for index in self.neighbours.logs.keys() - {self.index}:
            newest = self.neighbours.entry(index, math.inf)
            if own.steps - (newest.steps if newest else 0) > _LATE_INTERVALS * self._interval:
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
        pbt, leader, index = self._pbt, None, None
        while leader is None:
            scores = {
                i: r.score for i, r in {**rivals, self.index: record}.items() if r.score is not None
            }
            if self.index not in scores:
                return None
            leaders = selection.choose_leaders(
                self.index, scores, pbt.threshold_std, pbt.threshold_abs
            )
            if leaders is None:
                return None
            if not leaders or self._registry.has_pinned_device():
                break
            index = self._random.choice(leaders)
            leader = self._fetch(index, rivals.pop(index), own)
        start = self._inherit(leader.member.get("settings", {})) if leader else self.values
        how = (
            self._hyperparameters.mutations,
            pbt.mutation_rate,
            pbt.change_range,
            self._hyperparameters.valid,
        )
        values = selection.mutate(start, *how, self._random)
        changed = {k: (self.values[k], new) for k, new in values.items() if new != self.values[k]}
        if not (leader or changed):
            return None
        whom: dict[str, Any] = (
            {"leader": index, "leader_steps": leader.progress.env_steps} if leader else {}
        )
        return Swap(
            values, leader, Record(steps=record.steps, settings=values, changed=changed, **whom)
        )

    def _fetch(self, index: int, entry: Record, own: Checkpoint) -> Checkpoint | None:
        try:
            data = self.neighbours.sources[index].read_entry(entry.steps)
            theirs = Checkpoint.from_bytes(data, f"its entry at {entry.steps:,} steps")
            shapes = [{name: x.shape for name, x in c.state.items()} for c in (own, theirs)]
            if shapes[0] != shapes[1] or theirs.architecture != own.architecture:
                raise InputError("its network has another shape")
        except (OSError, *UNREADABLE) as error:
            self._warn(index, f"entry {entry.steps}", f"can't be copied: {error}")
            return None
        return (
            theirs
            if theirs.task == own.task
            else dataclasses.replace(theirs, tables={}, cleared=False)
        )

    def close(self) -> None:
        self._overdue.set()
        self.neighbours.close()
        self._claim.close()
