"""What has become of every snippet that actors made.

An actor numbers its snippets, and delivers them in order. Gateways tell which numbers they took.
A number that none took, and that its actor has moved past or died with, is written off in two
steps: gateways are counts to refuse it, and once all have answered it is counted as dropped.
"""

import heapq
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from onstage_protos.rpc.channels import MAX_ACTORS
from onstage_protos.v1 import learner_pb2
from onstage_replay.gateway import Taken

CAUSES = ("unsent", "skipped", "shard_lost", "actor_lost", "learner_restarted")
"""The causes of drops that no gateway sees."""

_EVERYTHING = 2**64 - 1


@dataclass
class _Account:
    numbered: int = 0
    """Snippets that have or will have a sequence number: all but the unsent."""
    passed: int = 0
    """The actor will send no more snippets with numbers below this."""
    known: int = 0
    """Every snippet below this number is either taken or written off."""
    ahead: list[tuple[int, int]] = field(default_factory=list)
    """A heap of the ranges beyond `known` that gateways took."""
    due: dict[str, int] = field(default_factory=dict)
    """For each cause, the number below which to write off."""
    unsent: int = 0

    def close_below(self, number: int) -> int:
        """Accounts for all snippets below `number`. Returns how many of them no gateway took."""
        missing = 0
        while self.ahead and self.ahead[0][0] <= max(self.known, number):
            first, end = heapq.heappop(self.ahead)
            missing += max(0, first - self.known)
            self.known = max(self.known, end)
        missing += max(0, number - self.known)
        self.known = max(self.known, number)
        return missing

    @property
    def in_transit(self) -> int:
        return self.numbered - self.known - sum(end - first for first, end in self.ahead)


class SnippetAccounting:
    """Safe to share between threads."""

    def __init__(self, sharded: bool) -> None:
        self._gap_cause = "shard_lost" if sharded else "skipped"
        self._lock = threading.Lock()
        self._accounts: dict[int, _Account] = {}
        self._closed = 0
        # A shard does not know who has joined, and a forgotten actor may still send to it.
        self._forgotten: deque[int] = deque(maxlen=MAX_ACTORS)
        self._dropped = Counter(dict.fromkeys(CAUSES, 0))

    def open(self, actor: int, abandoned: int) -> None:
        with self._lock:
            self._accounts[actor] = _Account()
            self._dropped["learner_restarted"] += abandoned

    def record_heartbeat(self, beat: learner_pb2.HeartbeatRequest) -> None:
        with self._lock:
            if account := self._accounts.get(beat.ticket.actor):
                counts = beat.snippets
                self._dropped["unsent"] += max(0, counts.unsent - account.unsent)
                account.unsent = max(account.unsent, counts.unsent)
                account.passed = max(account.passed, counts.settled)
                account.numbered = max(
                    account.numbered, counts.settled, counts.made - account.unsent
                )

    def record_taken(self, taken: Iterable[Taken]) -> None:
        with self._lock:
            for actor, first, end in taken:
                if account := self._accounts.get(actor):
                    account.passed = max(account.passed, end)
                    account.numbered = max(account.numbered, end)
                    heapq.heappush(account.ahead, (first, end))
                    account.close_below(0)

    def settle(self, states: Callable[[], Mapping[int, str]], patient: bool) -> dict[int, int]:
        """Call it only once every gateway has had its last result, and has reported since.

        Args:
            states: gives the state of each actor that is not forgotten yet.
            patient: whether to wait for a lost actor until it is forgotten.

        Returns:
            For each actor, the number below which gateways must take nothing more.
        """
        awaited = ("connected", "lost") if patient else ("connected",)
        with self._lock:
            known = states()  # Asked only now, or an actor that has just joined could be missed.
            for actor, account in list(self._accounts.items()):
                for cause, number in account.due.items():
                    self._dropped[cause] += account.close_below(number)
                account.due = {self._gap_cause: account.passed}
                if known.get(actor) not in awaited:
                    account.due["actor_lost"] = account.numbered
                if actor not in known and not account.in_transit:
                    self._closed += self._accounts.pop(actor).numbered
                    self._forgotten.append(actor)
            written_off = dict.fromkeys(self._forgotten, _EVERYTHING)
            for actor, account in self._accounts.items():
                written_off[actor] = max(account.known, *account.due.values())
            return written_off

    def counts(self) -> dict[str, int]:
        with self._lock:
            accounts, dropped = self._accounts.values(), self._dropped
            unnumbered = dropped["unsent"] + dropped["learner_restarted"]
            return {
                "made": self._closed + unnumbered + sum(a.numbered for a in accounts),
                "in_transit": sum(a.in_transit for a in accounts),
                **dropped,
            }
