"""What has become of every snippet that actors made.

An actor delivers its snippets in order. So one number says how many are settled, by being stored or
dropped: the furthest that it or any gateway tells of. Heartbeats alone would miss its last moments.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from onstage_protos.v1 import learner_pb2

CAUSES = ("unsent", "shard_lost", "actor_lost", "learner_restarted")
"""Of drops that no gateway sees."""


@dataclass
class _Account:
    numbered: int = 0
    """Snippets that have or will have a sequence number: all but the unsent."""
    settled: int = 0
    unsent: int = 0
    shard_lost: int = 0
    written_off: int = 0


class Ledger:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._accounts: dict[int, _Account] = {}
        self._closed = 0
        self._dropped = Counter(dict.fromkeys(CAUSES, 0))

    def open(self, actor: int, abandoned: int) -> None:
        with self._lock:
            self._accounts[actor] = _Account()
            self._dropped["learner_restarted"] += abandoned

    def hear(self, beat: learner_pb2.HeartbeatRequest) -> None:
        with self._lock:
            account, told = self._accounts.get(beat.ticket.actor), beat.snippets
            if account is None:
                return
            for cause in ("unsent", "shard_lost"):
                more = max(0, getattr(told, cause) - getattr(account, cause))
                self._dropped[cause] += more
                setattr(account, cause, getattr(account, cause) + more)
            account.settled = max(account.settled, told.settled)
            account.numbered = max(account.settled, told.made - account.unsent)

    def settle(
        self,
        gateways: Iterable[Mapping[int, int]],
        states: Callable[[], Mapping[int, str]],
        patient: bool,
    ) -> dict[int, int]:
        """Writes off what actors held when they were lost, or left.

        Args:
            gateways: for each, the next sequence number that it expects of each actor.
            states: gives those of the actors that are not forgotten yet.
            patient: whether to wait for a lost actor until it is forgotten.

        Returns:
            The numbers below which gateways must take nothing more, should those actors come back.
        """
        with self._lock:
            known = states()  # Asked only now, or an actor that has just joined could be missed.
            for expected in gateways:
                for actor, number in expected.items():
                    if account := self._accounts.get(actor):
                        account.settled = max(account.settled, number)
                        account.numbered = max(account.numbered, number)
            for actor, account in list(self._accounts.items()):
                awaited = known.get(actor) == "connected" or (
                    patient and known.get(actor) == "lost"
                )
                if not awaited and account.settled < account.numbered:
                    self._dropped["actor_lost"] += account.numbered - account.settled
                    account.settled = account.written_off = account.numbered
                if actor not in known:
                    self._closed += self._accounts.pop(actor).numbered
            return {i: a.written_off for i, a in self._accounts.items() if a.written_off}

    def counts(self) -> dict[str, int]:
        with self._lock:
            accounts, dropped = self._accounts.values(), self._dropped
            unnumbered = dropped["unsent"] + dropped["learner_restarted"]
            return {
                "made": self._closed + unnumbered + sum(a.numbered for a in accounts),
                "in_transit": sum(a.numbered - a.settled for a in accounts),
                **dropped,
            }
