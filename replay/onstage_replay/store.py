"""Snippets in a Reverb server that is started again when it dies or freezes."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onstage_protos.data.snippets import Snippets, in_requests
from onstage_protos.data.spaces import Array
from onstage_replay.ages import Ages, Unused
from onstage_replay.archive import Archive
from onstage_replay.backlog import Backlog
from onstage_replay.mirror import Mirror
from onstage_replay.ranking import Entry, Leader, Ranking, snippets_of
from onstage_replay.reverb.chunks import read_bytes
from onstage_replay.reverb.client import ReverbClient, ReverbError, Sample
from onstage_replay.reverb.server import KeptServer
from onstage_replay.tables import Drawn, Table

_PROGRESS_SECONDS, _POLL_SECONDS = 0.05, 0.002
_LOAD_SECONDS = 10.0
_STATUS_SECONDS = 1.0
_NEVER_SECONDS = 2.0
"""The rate limiter's timeout, for items that are there already."""


class Store:
    """An item is one snippet, as a single column of bytes: Reverb's cost is per tensor.

    Args:
        seed: for lockstep. Draws are then repeatable, and no backlog holds actors.
        shared: a server that has these tables already, and the prefix of their names there.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        log_file: Path,
        seed: list[int] | None = None,
        shared: tuple[KeptServer, str] | None = None,
    ) -> None:
        self.tables = {table.name: table for table in tables}
        self.backlog = Backlog(0 if seed else max((t.backlog for t in tables), default=0))
        self._kept, self._prefix = shared or (KeptServer(tables, log_file), "")
        self._oldest = 0
        self._lock = threading.Lock()
        self._rankings = _rankings_for(tables)
        self._preloaded: dict[str, Snippets] = {}
        self._archives: dict[str, Archive] = {}
        self.copy_to: dict[str, Callable[[Snippets], None]] = {}
        """For a table, what is given each snippet that is inserted."""
        self._seed, self.repeatable = seed, seed is not None
        self._last_sizes: dict[str, int] = {}
        self._offering = threading.Condition()
        self._start()

    def _start(self) -> None:
        tables = list(self.tables.values())
        self.server, socket_path = self._kept.current
        self._client = ReverbClient(socket_path, self._prefix)
        self._mirrors = {
            table.name: Mirror(table, np.random.default_rng(self._seed))
            for table in tables
            if self._seed and not table.max_times_sampled
        }
        self._top_priority = dict.fromkeys(self.tables, 1.0)
        self._ages = Ages()
        self._offered = Counter[str]()  # To each table, less what has been sampled.

    def revive(self) -> bool:
        """Restarts the server if it has failed. Returns whether it did.

        What was ranked, preloaded or archived is put back, and the rest is lost.
        """
        if self.server.alive and not self._client.broken:
            return False
        self._client.close()
        self._kept.replace(self.server)
        with self._lock:
            self._start()
            for table, ranking in self._rankings.items():
                self._put_ranked(table, ranking.entries())
        for table, snippets in self._preloaded.items():
            self.preload(table, snippets)
        for table, archive in self._archives.items():
            self.restore(table, archive)
        return True

    def insert(self, table: str, snippets: Snippets) -> Future[range]:
        """The future gives the new items' keys."""
        if table in self._rankings:
            return self._offer(table, snippets)
        if table in self.copy_to:
            self.copy_to[table](snippets)
        self._copy_takeovers(table, snippets)
        stored = self._put(table, snippets, self._top_priority[table])
        noted: Future[range] = Future()
        stored.add_done_callback(partial(self._note_arrival, table, snippets, noted))
        return noted

    def preload(self, table: str, snippets: Snippets) -> None:
        """For a table with no rate limit. Returns once they are in."""
        self._preloaded[table] = snippets
        self.load(table, snippets)

    def restore(self, table: str, archive: Archive) -> int:
        """Preloads what `archive` has, and adds to it from now on. Returns its number of steps."""
        steps = 0
        for snippets in archive.read():
            self.load(table, snippets)
            self._copy_takeovers(table, snippets)
            steps += int(snippets["valid"].sum())
        self._archives[table], self.copy_to[table] = archive, archive.add
        return steps

    def _copy_takeovers(self, table: str, snippets: Snippets) -> None:
        if to := self.tables[table].takeovers_to:
            shown = snippets["valid"] & snippets["taken_over"]
            if (rows := shown.any(axis=1)).any():
                copies = snippets[rows]
                copies["valid"] = shown[rows]
                self.insert(to, copies)

    def load(self, table: str, snippets: Snippets, ranked: bool = False) -> dict[int, int]:
        """For snippets that are not new. Waits, and gives the keys of those that got in, by row."""
        found: dict[int, int] = {}
        for part in in_requests(snippets):
            ranks = snippets["rank"][part] if ranked else self._top_priority[table]
            with contextlib.suppress(ReverbError, TimeoutError):  # `revive` tries again.
                keys = self._put(table, snippets[part], ranks).result(_LOAD_SECONDS)
                self._reflect(table, keys, snippets[part])
                found.update(enumerate(keys, part.start))
        return found

    def _reflect(self, table: str, keys: range, snippets: Snippets) -> None:
        if table in self._mirrors:
            self._mirrors[table].add(keys, snippets)

    def _put(self, table: str, snippets: Snippets, ranks: Any) -> Future[range]:
        column = snippets.view(np.uint8).reshape(len(snippets), 1, -1)
        stored = self._client.insert(table, [column], ranks)
        with self._offering:
            self._offered[table] += len(snippets)
            self._offering.notify_all()
        return stored

    def _note_arrival(
        self, table: str, snippets: Snippets, noted: Future[range], stored: Future[range]
    ) -> None:
        if error := stored.exception():
            noted.set_exception(error)
            return
        if self.tables[table].expires:
            self._ages.add(table, stored.result(), snippets)
        self._reflect(table, stored.result(), snippets)
        if self.tables[table].backlog:
            self.backlog.add(len(snippets))
        noted.set_result(stored.result())

    def take_new(self, count: int, timeout: float) -> bool:
        """Waits for `count` more snippets in the tables with a backlog. False on a timeout."""
        return self.backlog.take(count, timeout)

    def remove_expired(self, oldest: int, keep: int = 0) -> tuple[Counter[str], list[Unused]]:
        """As `Ages.expire`, by default to the tables' size. Returns `left` and `unused`."""
        size = max((table.max_size for table in self.tables.values() if table.expires), default=0)
        gone, left, unused = self._ages.expire(oldest, keep or size)
        for table, keys in gone.items():
            self._delete(table, keys)
        return left, unused

    def start_afresh(self, oldest: int, ranked: Mapping[str, Snippets], spared: str) -> None:
        """Empties every table but devices' and `spared`, and fills the ranked ones with `ranked`.

        Those then take nothing begun before version `oldest`. Queues are left to drain.
        """
        with self._lock:
            for name, table in self.tables.items():
                if not (table.local or table.max_times_sampled or name == spared):
                    with contextlib.suppress(ReverbError, ValueError):  # It is down, and so empty.
                        self._client.reset(name)
                    self._top_priority[name] = 1.0
                    if name in self._archives:
                        self._archives[name].clear()
            self._ages = Ages()
            self._rankings, self._oldest = _rankings_for(self.tables.values()), oldest
            for name, snippets in ranked.items():
                self._rankings[name].offer(snippets)
                self._put_ranked(name, self._rankings[name].entries())

    def _delete(self, table: str, keys: list[int]) -> None:
        if table in self._mirrors:
            self._mirrors[table].remove(keys)
        if keys:
            with contextlib.suppress(ReverbError, ValueError):  # It is down, so they are gone.
                self._client.delete(table, keys)

    def _offer(self, table: str, snippets: Snippets) -> Future[range]:
        with self._lock:
            ranking = self._rankings[table]
            begun = snippets["version"].min(axis=1)  # Zero for a route, which no one policy played.
            displaced = ranking.offer(snippets[(begun >= self._oldest) | (begun == 0)])
            self._delete(table, [entry.key for entry in displaced if entry.key is not None])
            self._put_ranked(table, [entry for entry in ranking.entries() if entry.key is None])
        done: Future[range] = Future()
        done.set_result(range(0))
        return done

    def _put_ranked(self, table: str, entries: list[Entry]) -> None:
        """Waits, since an item can't be deleted while it is on its way in."""
        if entries:
            for row, key in self.load(table, snippets_of(entries), ranked=True).items():
                entries[row].key = key

    def ranked(self) -> dict[str, list[Entry]]:
        """What each ranked table holds."""
        with self._lock:
            return {table: ranking.entries() for table, ranking in self._rankings.items()}

    def bars(self, table: str) -> list[float]:
        with self._lock:
            return self._rankings[table].bars()

    def sample(
        self,
        table: str,
        count: int,
        dtype: np.dtype[Any],
        timeout: float,
        progress: Callable[[int], None] = lambda _: None,
    ) -> Snippets:
        """Up to `count` snippets of a queue: fewer once it has been empty for `timeout` seconds.

        It asks only for what the table holds. A call that Reverb times out can take items with it
        that were never delivered, which would leave a lockstep batch short for ever.
        """
        samples: list[Sample] = []
        while missing := count - len(samples):
            held = self._await(table, missing, timeout, lambda held: progress(len(samples) + held))
            if not held:
                break
            try:
                new = self._client.sample(table, min(held, missing), _NEVER_SECONDS, read_bytes)
            except ReverbError:
                break
            samples.extend(new)
            with self._offering:
                self._offered[table] -= len(new)
        return _to_snippets(samples, dtype)

    def _await(
        self, table: str, count: int, timeout: float, progress: Callable[[int], None]
    ) -> int:
        """What the table holds, once that is `count` or time is up.

        Reverb is asked only when as many have been sent to it: polling would cost more than the
        inserts do.
        """
        give_up, count = time.monotonic() + timeout, min(count, self.tables[table].max_size)
        while (left := give_up - time.monotonic()) > 0:
            with self._offering:
                due = self._offering.wait_for(
                    lambda: self._offered[table] >= count, min(left, _PROGRESS_SECONDS)
                )
            if due:
                time.sleep(_POLL_SECONDS)
                if (held := self.sizes().get(table, 0)) >= count:
                    return held
            progress(min(count, self._offered[table]))
        return self.sizes().get(table, 0)

    def draw(self, table: str, count: int, dtype: np.dtype[Any]) -> Drawn:
        """`count` snippets, with replacement, or none from a table that is empty or down."""
        if table in self._mirrors:
            return self._mirrors[table].draw(count, dtype)
        samples = []
        if count and self.sizes().get(table):
            with contextlib.suppress(ReverbError, ValueError):
                samples = self._client.sample(table, count, _NEVER_SECONDS, read_bytes)
        keys = np.array([sample.key for sample in samples], np.uint64)
        chances = np.array([sample.probability for sample in samples])
        return Drawn(_to_snippets(samples, dtype), keys, chances)

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None:
        """The table's new snippets get the highest of these, so that each is soon drawn."""
        if not (len(keys) and np.isfinite(priorities).all() and priorities.min() > 0):
            return
        if table in self._mirrors:
            self._mirrors[table].prioritize(keys, priorities)
        else:
            self._top_priority[table] = float(priorities.max())
            with contextlib.suppress(ReverbError, ValueError):
                self._client.prioritize(table, keys.tolist(), priorities.tolist())

    def sizes(self) -> dict[str, int]:
        """Snippets in each table; nothing while the server is down."""
        try:
            return self._client.sizes()
        except (ReverbError, ValueError):  # gRPC raises ValueError on a closed channel.
            return {}

    def recent_sizes(self) -> dict[str, int]:
        """For a status: as `sizes`, or the last that were known if the server is slow to answer."""
        if self.server.answering:
            with contextlib.suppress(TimeoutError, ValueError):
                self._last_sizes = self._client.ask_sizes().result(_STATUS_SECONDS)
        return self._last_sizes

    def close(self) -> None:
        self._client.close()
        if not self._prefix:
            self._kept.stop()


def _rankings_for(tables: Iterable[Table]) -> dict[str, Leader | Ranking]:
    return {
        t.name: Leader(t.max_size) if t.one_attempt else Ranking(t.max_size, t.strata)
        for t in tables
        if t.strata
    }


def _to_snippets(samples: list[Sample], dtype: np.dtype[Any]) -> Snippets:
    return np.frombuffer(bytearray().join(sample.columns[0] for sample in samples), dtype)
