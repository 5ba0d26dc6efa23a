"""The only way into Reverb for actors: it checks each snippet, and stores it once."""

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

from onstage_protos.data.levels import SEEDS
from onstage_protos.data.snippets import MalformedError, Snippets, decode, from_devices, note_spools
from onstage_protos.data.specs import EnvSpec
from onstage_protos.rpc.channels import MAX_ACTORS
from onstage_protos.v1 import learner_pb2, replay_pb2, replay_pb2_grpc
from onstage_replay.store import Store

log = logging.getLogger("onstage.replay")

DROP_CAUSES = ("repeat", "malformed", "bad_value", "replay_lost", "resent")

_WAIT_SECONDS = 2.0
_MAX_UNREPORTED = 100_000
"""Requests. Only a shard whose learner is gone gets that far."""


class Taken(NamedTuple):
    """A stretch of one actor's sequence numbers."""

    actor: int
    first: int
    end: int


@dataclass(frozen=True)
class Admission:
    """What snippets are checked against."""

    spec: EnvSpec
    dtype: np.dtype[Any]


@dataclass
class _Sender:
    name: str
    next_sequence: int = 0
    storing: Future[range] | None = None
    told_to_wait: bool = False
    warned: bool = False


def sound(snippets: Snippets, spec: EnvSpec) -> NDArray[np.bool_]:
    """[B]: whether a snippet's numbers are finite, and its indices in range."""
    ok = np.ones(len(snippets), bool)
    for name in snippets.dtype.names or ():
        column = snippets[name]
        if column.dtype.kind == "f":
            ok &= np.isfinite(column).reshape(len(snippets), -1).all(axis=1)
    if "ends_at" in (snippets.dtype.names or ()):
        ok &= snippets["valid"].any(axis=1) & (snippets["ends_at"] >= snippets["died"] - 1)
    if "level" in (snippets.dtype.names or ()):
        ok &= ((snippets["level"] >= 0) & (snippets["level"] <= 1)).all(axis=1)
        ok &= (snippets["level_seed"] < SEEDS) & (snippets["visit"] < 1 << 62)
    if choices := spec.action.choices:
        ok &= ((snippets["action"] >= 0) & (snippets["action"] < choices)).all(axis=(1, 2))
    return ok


class Gateway(replay_pb2_grpc.ReplayServicer):
    """Holds at most one request per actor while a table is full, which is what slows actors down.

    Args:
        admit: gives a ticket's actor's name and its rules, or None for an unknown ticket.
    """

    def __init__(
        self, store: Store, admit: Callable[[learner_pb2.Ticket], tuple[str, Admission] | None]
    ) -> None:
        self._store = store
        self._admit = admit
        self._lock = threading.Lock()
        # Reverb's confirmations take only this one: `_lock` may be held while one is awaited.
        self._counts_lock = threading.RLock()
        self._senders: dict[int, _Sender] = {}
        self._written_off: Mapping[int, int] = {}
        self._taken: deque[Taken] = deque(maxlen=_MAX_UNREPORTED)
        self._holding = 0
        self.stored = 0
        """Snippets that Reverb has confirmed."""
        self.fresh = 0
        """Snippets accepted so far, less copies and demonstrations."""
        self.steps = 0
        """The valid env steps in them."""
        self.device_steps = 0
        self.spools: dict[int, int] = {}
        """For each device's spool, the number below which its snippets have been taken."""
        self.dropped = Counter(dict.fromkeys(DROP_CAUSES, 0))

    def counts(self) -> dict[str, int]:
        """Each only rises, but for `holding`: those that Reverb has not let in yet."""
        with self._counts_lock:
            taken = {"steps": self.steps, "fresh": self.fresh, "stored": self.stored}
            return {**taken, "holding": self._holding, **self.dropped}

    def report(self) -> tuple[dict[str, int], list[Taken]]:
        """The counts, and which snippets they have come to include since the last call."""
        with self._counts_lock:
            taken = list(self._taken)
            self._taken.clear()
            return self.counts(), taken

    def write_off(self, below: Mapping[int, int]) -> None:
        """These actors' snippets below these numbers are accounted for, and not to be taken."""
        with self._counts_lock:
            self._written_off = below

    def Insert(
        self, request: replay_pb2.InsertRequest, context: grpc.ServicerContext
    ) -> replay_pb2.InsertReply:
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
        snippets["actor"] = request.ticket.actor
        snippets["sequence"] = request.first_sequence + np.arange(len(snippets), dtype=np.uint64)

        ok = sound(snippets, admission.spec)
        with self._lock:
            sender = self._sender(request.ticket.actor, name)
            wanted = ~self._resent(snippets)
            new = self._take(request, ok, wanted, sender)
            if new is not None:
                self._accept(request.table, snippets[new], ok[new], wanted[new], sender)
            accepted, storing = new is not None, sender.storing

        stored = (storing is None or bool(wait([storing], _WAIT_SECONDS).done)) and accepted
        if stored and not request.real_time:
            stored = self._store.backlog.wait_for_room(_WAIT_SECONDS)
        sender.told_to_wait = not stored
        return replay_pb2.InsertReply(stored=stored)

    def _resent(self, snippets: Snippets) -> NDArray[np.bool_]:
        """[B]: which a device has sent before, under another ticket or to an earlier learner."""
        if not (spooled := from_devices(snippets)).any():
            return spooled
        ends = np.array([self.spools.get(spool, 0) for spool in snippets["spool"].tolist()], "u8")
        return spooled & (snippets["spool_number"] < ends)

    def _sender(self, actor: int, name: str) -> _Sender:
        """Senders are kept in order of last use, and the longest silent are forgotten."""
        sender = self._senders[actor] = self._senders.pop(actor, _Sender(name))
        if len(self._senders) > 4 * MAX_ACTORS:
            del self._senders[next(iter(self._senders))]
        return sender

    def _take(
        self,
        request: replay_pb2.InsertRequest,
        ok: NDArray[np.bool_],
        wanted: NDArray[np.bool_],
        sender: _Sender,
    ) -> slice | None:
        """Counts the snippets that are new, and says which. None if they have to wait."""
        actor, first = request.ticket.actor, request.first_sequence
        with self._counts_lock:
            first_new = max(sender.next_sequence, self._written_off.get(actor, 0))
            seen = min(len(ok), max(0, first_new - first))
            if not sender.told_to_wait:
                self._drop("repeat", seen)
            if seen < len(ok):
                if sender.storing is not None and not sender.storing.done():
                    return None
                sender.next_sequence = first + len(ok)
                self._taken.append(Taken(actor, first + seen, sender.next_sequence))
                self._drop("resent", int((~wanted)[seen:].sum()))
                self._drop("bad_value", int((wanted & ~ok)[seen:].sum()))
                self._holding += int((wanted & ok)[seen:].sum())
        return slice(seen, None)

    def _accept(
        self,
        table: str,
        snippets: Snippets,
        ok: NDArray[np.bool_],
        wanted: NDArray[np.bool_],
        sender: _Sender,
    ) -> None:
        note_spools(snippets, self.spools)
        while len(self.spools) > 4 * MAX_ACTORS:
            del self.spools[next(iter(self.spools))]
        if not (ok & wanted).all():
            snippets = snippets[ok & wanted]
            if not (ok.all() or sender.warned):
                sender.warned = True
                log.warning(
                    "Actor %r sent NaN, infinity or an index out of range. Such snippets are "
                    "dropped.",
                    sender.name,
                )
        if len(snippets):
            if self._store.tables[table].fresh:
                self.fresh += len(snippets)
                steps = snippets["valid"].sum(axis=1)
                self.steps += int(steps.sum())
                self.device_steps += int(steps[from_devices(snippets)].sum())
            sender.storing = self._store.insert(table, snippets)
            sender.storing.add_done_callback(partial(self._count, len(snippets)))

    def _count(self, count: int, storing: Future[range]) -> None:
        with self._counts_lock:
            self._holding -= count
            if storing.exception():
                self._drop("replay_lost", count)
            else:
                self.stored += count

    def _drop(self, cause: str, count: int) -> None:
        with self._counts_lock:
            self.dropped[cause] += count
