"""The gRPC service that actors send snippets to. It validates each one, and stores it once."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import grpc
import numpy as np
from numpy.typing import NDArray

from onstage_protos.data.column_checks import COLUMN_CHECKS
from onstage_protos.data.frames import unpack
from onstage_protos.data.levels import SEEDS
from onstage_protos.data.observations import is_usable
from onstage_protos.data.snippets import MalformedError, Snippets, decode, from_devices, note_spools
from onstage_protos.data.specs import EnvSpec
from onstage_protos.rpc.channels import MAX_ACTORS
from onstage_protos.v1 import learner_pb2, replay_pb2, replay_pb2_grpc
from onstage_replay.store import Store

log = logging.getLogger("onstage.replay")

DROP_CAUSES = ("repeat", "malformed", "bad_value", "replay_lost", "resent")

_WAIT_SECONDS = 2.0
_MAX_UNREPORTED = 100_000
"""Requests remembered between two `report` calls. Only a shard with no learner reaches this."""
_MAX_REMEMBERED = 4 * MAX_ACTORS
"""Senders, and devices' spools. Past this number the least recent is forgotten."""


class Taken(NamedTuple):
    """The sequence numbers `first` to `end - 1` of one actor, which a gateway has received."""

    actor: int
    first: int
    end: int


@dataclass(frozen=True)
class Admission:
    """The spec and the columns that an actor's snippets must match."""

    spec: EnvSpec
    dtype: np.dtype[Any]
    extension: str = ""
    """The orders' `algorithm.name`."""


@dataclass
class _Sender:
    """The gateway's state for one actor."""

    name: str
    next_sequence: int = 0
    pending_insert: Future[range] | None = None
    will_retry: bool = False
    """Whether the last reply said to retry, so that the same request again is not a repeat."""
    warned: bool = False


def has_valid_values(snippets: Snippets, spec: EnvSpec) -> NDArray[np.bool_]:
    """[B]: whether a snippet's numbers are finite, and its indices in range."""
    ok = np.ones(len(snippets), bool)
    for name in snippets.dtype.names or ():
        column = snippets[name]
        if column.dtype.kind == "f":
            usable = is_usable(column) if column.itemsize > 4 else np.isfinite(column)
            ok &= usable.reshape(len(snippets), -1).all(axis=1)
    if "level" in (snippets.dtype.names or ()):
        ok &= ((snippets["level"] >= 0) & (snippets["level"] <= 1)).all(axis=1)
        ok &= (snippets["level_seed"] < SEEDS) & (snippets["visit"] < 1 << 62)
    if choices := spec.action.choices:
        chosen = snippets["action"][..., : len(choices)]  # Any real numbers come after them.
        ok &= ((chosen >= 0) & (chosen < choices)).all(axis=(1, 2))
    return ok


class Gateway(replay_pb2_grpc.ReplayServicer):
    """Takes actors' insert requests, and passes their new, valid snippets to the store.

    Each actor may have one insert pending. While a table is full that insert can't finish, and the
    actor is told to retry, which slows it to the learner's pace.

    Args:
        admit: gives the name and `Admission` of a ticket's actor, or None for an unknown ticket.
    """

    def __init__(
        self, store: Store, admit: Callable[[learner_pb2.Ticket], tuple[str, Admission] | None]
    ) -> None:
        self._store = store
        self._admit = admit
        self._lock = threading.Lock()
        # Reverb's callbacks take only this lock, since a thread may wait for them holding `_lock`.
        self._counts_lock = threading.RLock()
        self._senders: dict[int, _Sender] = {}
        self._written_off: Mapping[int, int] = {}
        self._taken: deque[Taken] = deque(maxlen=_MAX_UNREPORTED)
        self._holding = 0
        self.stored = 0
        """Snippets that Reverb has confirmed."""
        self.fresh = 0
        """Snippets accepted so far, not counting copies and demonstrations."""
        self.steps = 0
        """Valid env steps in the `fresh` snippets."""
        self.device_steps = 0
        self.spools: dict[int, int] = {}
        """For each device's spool, the number below which its snippets have been taken."""
        self.dropped = Counter(dict.fromkeys(DROP_CAUSES, 0))

    def Insert(
        self, request: replay_pb2.InsertRequest, context: grpc.ServicerContext
    ) -> replay_pb2.InsertReply:
        """A reply with `stored=False` tells the actor to send the same request again."""
        admitted = self._admit(request.ticket)
        if admitted is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "this actor has not joined this learner")
        name, admission = admitted
        try:
            if request.table not in self._store.tables:
                raise MalformedError(f"the run has no table '{request.table:.100}'")
            snippets = decode(request.columns, admission.dtype)
            if request.first_sequence >> 63:
                raise MalformedError("the sequence number is out of range")
        except MalformedError as error:
            self._drop("malformed", 1)
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        if self._store.tables[request.table].strata:  # A checkpoint saves these snippets whole.
            snippets = unpack(snippets, admission.dtype)
        snippets["actor"] = request.ticket.actor
        snippets["sequence"] = request.first_sequence + np.arange(len(snippets), dtype=np.uint64)

        valid = has_valid_values(snippets, admission.spec)
        if check := COLUMN_CHECKS.get(admission.extension):
            valid &= check(snippets)
        with self._lock:
            sender = self._sender(request.ticket.actor, name)
            resent = self._resent(snippets)
            new = self._claim_new_rows(request, valid, resent, sender)
            if new is not None:
                self._insert(request.table, snippets[new], valid[new], resent[new], sender)
            pending = sender.pending_insert

        # A refused request waits too, so that its retry comes when the earlier insert is done.
        finished = pending is None or bool(wait([pending], _WAIT_SECONDS).done)
        stored = finished and new is not None
        if stored and not request.real_time:
            stored = self._store.backlog.wait_for_room(_WAIT_SECONDS)
        sender.will_retry = not stored
        return replay_pb2.InsertReply(stored=stored)

    def _sender(self, actor: int, name: str) -> _Sender:
        """Finds or adds an actor's state, and marks it as the most recently used."""
        sender = self._senders.pop(actor, _Sender(name))
        self._senders[actor] = sender
        _forget_oldest(self._senders)
        return sender

    def _resent(self, snippets: Snippets) -> NDArray[np.bool_]:
        """[B]: whether a device sent it before, under another ticket or to an earlier learner."""
        if not (spooled := from_devices(snippets)).any():
            return spooled
        ends = np.array([self.spools.get(spool, 0) for spool in snippets["spool"].tolist()], "u8")
        return spooled & (snippets["spool_number"] < ends)

    def _claim_new_rows(
        self,
        request: replay_pb2.InsertRequest,
        valid: NDArray[np.bool_],
        resent: NDArray[np.bool_],
        sender: _Sender,
    ) -> slice | None:
        """Finds the rows with sequence numbers not seen before, and counts them as received.

        Returns None if there are such rows but the sender's last insert is still pending.
        """
        actor, first, count = request.ticket.actor, request.first_sequence, len(valid)
        with self._counts_lock:
            first_new = max(sender.next_sequence, self._written_off.get(actor, 0))
            repeats = min(count, max(0, first_new - first))
            new = slice(repeats, None)
            if not sender.will_retry:
                self._drop("repeat", repeats)
            if repeats == count:
                return new
            if sender.pending_insert is not None and not sender.pending_insert.done():
                return None
            sender.next_sequence = first + count
            self._taken.append(Taken(actor, first + repeats, sender.next_sequence))
            valid, resent = valid[new], resent[new]
            self._drop("resent", int(resent.sum()))
            self._drop("bad_value", int((~valid & ~resent).sum()))
            self._holding += int((valid & ~resent).sum())
        return new

    def _insert(
        self,
        table: str,
        snippets: Snippets,
        valid: NDArray[np.bool_],
        resent: NDArray[np.bool_],
        sender: _Sender,
    ) -> None:
        """Starts to store the snippets that are valid and not resent."""
        note_spools(snippets, self.spools)
        _forget_oldest(self.spools)
        keep = valid & ~resent
        if not keep.all():
            snippets = snippets[keep]
            if not valid.all() and not sender.warned:
                sender.warned = True
                log.warning(
                    "Actor %r sent NaN, infinity or an index out of range. Such snippets are "
                    "dropped.",
                    sender.name,
                )
        if not len(snippets):
            return
        if self._store.tables[table].fresh:
            self.fresh += len(snippets)
            steps = snippets["valid"].sum(axis=1)
            self.steps += int(steps.sum())
            self.device_steps += int(steps[from_devices(snippets)].sum())
        sender.pending_insert = self._store.insert(table, snippets)
        sender.pending_insert.add_done_callback(partial(self._on_inserted, len(snippets)))

    def _on_inserted(self, count: int, insert: Future[range]) -> None:
        with self._counts_lock:
            self._holding -= count
            if insert.exception():
                self._drop("replay_lost", count)
            else:
                self.stored += count

    def _drop(self, cause: str, count: int) -> None:
        with self._counts_lock:
            self.dropped[cause] += count

    def counts(self) -> dict[str, int]:
        """Running totals, and `holding`: the snippets that Reverb has not confirmed yet."""
        with self._counts_lock:
            totals = {"steps": self.steps, "fresh": self.fresh, "stored": self.stored}
            return {**totals, "holding": self._holding, **self.dropped}

    def report(self) -> tuple[dict[str, int], list[Taken]]:
        """The counts, and the sequence numbers received since the last call."""
        with self._counts_lock:
            taken = list(self._taken)
            self._taken.clear()
            return self.counts(), taken

    def write_off(self, below: Mapping[int, int]) -> None:
        """Treats each actor's sequence numbers below `below[actor]` as repeats from now on.

        The learner has accounted for those snippets already.
        """
        with self._counts_lock:
            self._written_off = below


def _forget_oldest(recent: dict[int, Any]) -> None:
    while len(recent) > _MAX_REMEMBERED:
        del recent[next(iter(recent))]
