"""The logs of all members. Threads keep them current, so a frozen member blocks nobody."""

import logging
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onstage_learner.population.entries import Entries, Record, parse_log
from onstage_learner.population.remote import RemoteEntries
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token

log = logging.getLogger("onstage.learner")

_POLL_SECONDS = 1.0
_PATIENCE = 10
"""Polls in a row for which a peer may fail to answer, as while it starts, with no warning."""
_POINTS = 200

Source = Entries | RemoteEntries


class Neighbours:
    def __init__(
        self, own: int, count: int, shared: Path, peers: Mapping[Address, Token | None]
    ) -> None:
        self.logs: dict[int, list[Record]] = {index: [] for index in range(count)}
        self.sources: dict[int, Source] = {index: Entries(shared, index) for index in range(count)}
        self._own = own
        self._raw_logs: dict[int, bytes] = {}
        self._closed = threading.Event()
        self._refreshing = threading.Lock()
        threading.Thread(target=self._follow_folder, daemon=True).start()
        for peer in peers.items():
            threading.Thread(target=self._follow, args=(RemoteEntries(*peer),), daemon=True).start()

    def refresh(self) -> None:
        """Reads the logs in the shared folder now."""
        for index, source in list(self.sources.items()):
            if isinstance(source, Entries):
                try:
                    with self._refreshing:
                        self._store_log(index, source.read_log())
                except OSError:
                    continue  # It then counts as late.

    def _store_log(self, index: int, data: bytes) -> None:
        if data != self._raw_logs.get(index):
            self.logs[index] = parse_log(data)
            self._raw_logs[index] = data

    def _follow_folder(self) -> None:
        while not self._closed.is_set():
            self.refresh()
            self._closed.wait(_POLL_SECONDS)

    def _follow(self, peer: RemoteEntries) -> None:
        failures = 0
        while not self._closed.is_set():
            try:
                data = peer.read_log()
                if peer.index is None or peer.index not in self.logs:
                    raise OSError(
                        f"its pbt.policy_idx is {peer.index}, which is not below pbt.num_policies"
                    )
                if peer.index != self._own:
                    failures = 0
                    self.sources[peer.index] = peer
                    self._store_log(peer.index, data)
            except OSError as error:
                failures += 1
                if failures == _PATIENCE:
                    cause = error.strerror or error
                    log.warning("Continuing without the member at %s: %s", peer.address, cause)
            self._closed.wait(_POLL_SECONDS)

    def others(self) -> list[int]:
        """The other members, less those that have retired."""
        retired = {index for index, records in self.logs.items() if records and records[-1].retired}
        return sorted(self.logs.keys() - retired - {self._own})

    def entry(self, index: int, at_most: float) -> Record | None:
        """Member `index`'s newest entry with no more than `at_most` steps."""
        entries = (record for record in reversed(self.logs[index]) if record.is_entry)
        return next((record for record in entries if record.steps <= at_most), None)

    def summary(self) -> list[dict[str, Any]]:
        return [_summarize(index, records) for index, records in self.logs.items()]

    def close(self) -> None:
        self._closed.set()


def _summarize(index: int, records: Sequence[Record]) -> dict[str, Any]:
    entries = [record for record in records if record.is_entry]
    scores = [record.score for record in entries if record.is_scored]
    swaps = [record for record in records if not record.is_entry][-_POINTS:]
    stride = len(entries) // _POINTS + 1
    thinned = entries[::-stride][::-1]  # Counted from the end, so that the newest is kept.
    return {
        "policy_idx": index,
        "env_steps": records[-1].steps if records else 0,
        "score": scores[-1] if scores else None,
        "settings": records[-1].settings if records else {},
        "history": [
            {
                "env_steps": r.steps,
                "score": r.score if r.is_scored else None,
                "settings": r.settings,
            }
            for r in thinned
        ],
        "swaps": [{"env_steps": r.steps, "leader": r.leader, "changed": r.changed} for r in swaps],
    }
