"""Snippets in Reverb: the gateway inserts them here, and the learner samples them."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from onstage_protos.data.frames import pack, packed_dtype, unpack
from onstage_protos.data.snippets import Snippets, in_requests
from onstage_protos.data.spaces import Array
from onstage_replay.ages import Ages, Unused
from onstage_replay.archive import Archive
from onstage_replay.backlog import Backlog
from onstage_replay.embedded import EmbeddedTables
from onstage_replay.footprint import Footprint, Held
from onstage_replay.mirror import Mirror
from onstage_replay.ranking import Entry, RankedTables
from onstage_replay.reverb.chunks import read_bytes
from onstage_replay.reverb.client import ReverbClient, ReverbError, Sample
from onstage_replay.reverb.server import KeptServer, ReverbServer
from onstage_replay.rows import split_rows, to_rows
from onstage_replay.tables import Drawn, Table

_PROGRESS_SECONDS = 0.05
_POLL_SECONDS = 0.002
_LOAD_SECONDS = 10.0
_STATUS_SECONDS = 1.0
_RATE_LIMITER_SECONDS = 2.0
"""Timeout of a call to sample. It should never pass: the items are known to be in the table."""

_SERVER_DOWN = (ReverbError, ValueError)
"""What a call raises while Reverb is down. gRPC raises ValueError on a closed channel."""


class Store:
    """The tables of one learner or shard, in a Reverb server that is restarted when it fails.

    `insert` adds snippets. `sample` takes them from a queue, and `draw` samples any other table
    with replacement. A Reverb item is one snippet, as a single column of bytes, because Reverb's
    cost is per tensor.

    Images are stored packed. They may be inserted either way, but only whole into a ranked table.
    They are read back whole or packed, as the `dtype` that is asked for has them.

    Args:
        seed: for lockstep. Draws are then repeatable, and the backlog has no limit.
        shared: a server that has these tables already, and the prefix of their names there.
        embedded: keeps the tables in this process, with no Reverb.

    Attributes:
        copy_to: for a table, a function that is called with every batch inserted, packed.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        log_file: Path,
        seed: list[int] | None = None,
        shared: tuple[KeptServer, str] | None = None,
        embedded: bool = False,
    ) -> None:
        self.tables = {table.name: table for table in tables}
        backlog_limit = max((table.backlog for table in tables), default=0)
        self.backlog = Backlog(0 if seed else backlog_limit)
        self.copy_to: dict[str, Callable[[Snippets], None]] = {}
        self.repeatable = seed is not None
        self._seed = seed
        self._reverb, self._prefix = shared or (
            None if embedded else KeptServer(tables, log_file),
            "",
        )
        self._ranked = RankedTables(tables, partial(self.load, ranked=True), self._delete)
        self._preloaded: dict[str, Snippets] = {}
        self._archives: dict[str, Archive] = {}
        self._last_sizes: dict[str, int] = {}
        self._unread_changed = threading.Condition()
        self._not_reviving = threading.Event()
        self._not_reviving.set()
        self._connect()

    def _connect(self) -> None:
        """Connects to a new, empty server, and resets all that describes its contents."""
        self.server: ReverbServer | EmbeddedTables
        self._client: ReverbClient | EmbeddedTables
        if self._reverb:
            self.server, socket_path = self._reverb.current
            self._client = ReverbClient(socket_path, self._prefix)
        else:
            self.server = self._client = EmbeddedTables(list(self.tables.values()))
        self._mirrors = {
            table.name: Mirror(table, np.random.default_rng(self._seed))
            for table in self.tables.values()
            if self._seed and not table.max_times_sampled
        }
        self._new_item_priority = dict.fromkeys(self.tables, 1.0)
        self._ages = Ages()
        self._footprints = {
            name: Footprint(table.max_size)
            for name, table in self.tables.items()
            if not table.max_times_sampled
        }
        self._unread = Counter[str]()  # Snippets sent to each table, less those sampled.

    # Writing

    def insert(self, table: str, snippets: Snippets) -> Future[range]:
        """Returns at once. The future gives the items' keys when Reverb has stored them all.

        A ranked table is updated before this returns, and its future gives no keys.
        """
        done: Future[range] = Future()
        if table in self._ranked:
            self._ranked.offer(table, snippets)
            done.set_result(range(0))
            return done
        snippets = pack(snippets)
        if table in self.copy_to:
            self.copy_to[table](snippets)
        self._copy_takeovers(table, snippets)
        stored = self._send(table, snippets, self._new_item_priority[table])
        stored.add_done_callback(partial(self._on_stored, table, snippets, done))
        return done

    def _send(self, table: str, snippets: Snippets, priorities: Any) -> Future[range]:
        if snippets.dtype.hasobject:
            stored = self._client.insert_bytes(table, to_rows(snippets), priorities)
            if table in self._footprints:
                self._footprints[table].add(snippets)
        else:
            column = snippets.view(np.uint8).reshape(len(snippets), 1, -1)
            stored = self._client.insert(table, [column], priorities)
        with self._unread_changed:
            self._unread[table] += len(snippets)
            self._unread_changed.notify_all()
        return stored

    def _on_stored(
        self, table: str, snippets: Snippets, done: Future[range], stored: Future[range]
    ) -> None:
        """Records the new items, and only then resolves the caller's future."""
        if error := stored.exception():
            done.set_exception(error)
            return
        keys = stored.result()
        if self.tables[table].expires:
            self._ages.add(table, keys, snippets)
        if table in self._mirrors:
            self._mirrors[table].add(keys, snippets)
        if self.tables[table].backlog:
            self.backlog.add(len(snippets))
        done.set_result(keys)

    def _copy_takeovers(self, table: str, snippets: Snippets) -> None:
        """Copies the steps in which a person overrode the policy to the table's `takeovers_to`."""
        destination = self.tables[table].takeovers_to
        if not destination:
            return
        takeovers = snippets["valid"] & snippets["taken_over"]
        rows = takeovers.any(axis=1)
        if rows.any():
            copies = snippets[rows]
            copies["valid"] = takeovers[rows]
            self.insert(destination, copies)

    # Reading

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

        Args:
            progress: is called while waiting, with the number of snippets that have arrived.
        """
        samples: list[Sample] = []
        while missing := count - len(samples):
            size = self._wait_for_size(
                table, missing, timeout, lambda arrived: progress(len(samples) + arrived)
            )
            if not size:
                break
            unread = self._unread  # `revive` may replace it during the call.
            try:
                new = self._read(table, min(size, missing))
            except (ReverbError, ValueError):
                break
            samples.extend(new)
            with self._unread_changed:
                unread[table] -= len(new)
        return _to_snippets(samples, dtype)

    def _wait_for_size(
        self, table: str, count: int, timeout: float, progress: Callable[[int], None]
    ) -> int:
        """Waits until the table holds `count` snippets, or for `timeout`. Returns its size.

        Reverb is asked only when that many have been sent to it, because polling would cost more
        than the inserts do.
        """
        count = min(count, self.tables[table].max_size)
        deadline = time.monotonic() + timeout
        while (seconds_left := deadline - time.monotonic()) > 0:
            with self._unread_changed:
                enough_sent = self._unread_changed.wait_for(
                    lambda: self._unread[table] >= count, min(seconds_left, _PROGRESS_SECONDS)
                )
            if enough_sent:
                time.sleep(_POLL_SECONDS)
                size = self.sizes().get(table, 0)
                if size >= count:
                    return size
            progress(min(count, self._unread[table]))
        return self.sizes().get(table, 0)

    def draw(self, table: str, count: int, dtype: np.dtype[Any]) -> Drawn:
        """`count` snippets, with replacement, or none if the table is empty or Reverb is down."""
        self._not_reviving.wait()  # A table that is half refilled would give a skewed batch.
        if table in self._mirrors:
            drawn = self._mirrors[table].draw(count, packed_dtype(dtype))
            return drawn._replace(snippets=unpack(drawn.snippets, dtype))
        samples = []
        if count and self.sizes().get(table):
            with contextlib.suppress(*_SERVER_DOWN):
                samples = self._read(table, count)
        keys = np.array([sample.key for sample in samples], np.uint64)
        probabilities = np.array([sample.probability for sample in samples])
        return Drawn(_to_snippets(samples, dtype), keys, probabilities)

    def _read(self, table: str, count: int) -> list[Sample]:
        return self._client.sample(table, count, _RATE_LIMITER_SECONDS, read_bytes)

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None:
        """Sets items' priorities. New snippets get the highest of these, so are soon drawn."""
        if not (len(keys) and np.isfinite(priorities).all() and priorities.min() > 0):
            return
        if table in self._mirrors:
            self._mirrors[table].prioritize(keys, priorities)
        else:
            self._new_item_priority[table] = float(priorities.max())
            with contextlib.suppress(*_SERVER_DOWN):
                self._client.prioritize(table, keys.tolist(), priorities.tolist())

    def take_new(self, count: int, timeout: float) -> bool:
        """Waits for `count` more snippets in the tables with a backlog. False on a timeout."""
        return self.backlog.take(count, timeout)

    def ranked(self) -> dict[str, list[Entry]]:
        """The contents of each ranked table."""
        return self._ranked.entries()

    def bars(self, table: str) -> list[float]:
        """For each stratum of a ranked table, the rank that a snippet must beat to get in."""
        return self._ranked.bars(table)

    def sizes(self) -> dict[str, int]:
        """The number of snippets in each table. Empty while Reverb is down."""
        try:
            return self._client.sizes()
        except _SERVER_DOWN:
            return {}

    def recent_sizes(self) -> dict[str, int]:
        """As `sizes`, but gives the last known sizes if Reverb is slow to answer."""
        if self.server.answering:
            with contextlib.suppress(TimeoutError, ValueError):
                self._last_sizes = self._client.ask_sizes().result(_STATUS_SECONDS)
        return self._last_sizes

    def footprints(self) -> dict[str, Held]:
        """The most that each table with images may hold now. Queues are left out."""
        held = {name: footprint.held() for name, footprint in self._footprints.items()}
        return {name: own for name, own in held.items() if own.snippets}

    # Deleting

    def remove_expired(self, oldest: int, keep: int = 0) -> tuple[Counter[str], list[Unused]]:
        """Deletes old items from the tables that expire.

        Args:
            oldest: snippets that began before this policy version are deleted.
            keep: so are all but this many of the newest. The default is the tables' `max_size`.

        Returns:
            The number left in each table, and the deleted snippets that were never trained on.
        """
        size = max((table.max_size for table in self.tables.values() if table.expires), default=0)
        expiry = self._ages.expire(oldest, keep or size)
        for table, keys in expiry.keys.items():
            self._delete(table, keys)
        return expiry.left, expiry.unused

    def start_afresh(self, oldest: int, ranked: Mapping[str, Snippets], spared: str) -> None:
        """Empties the tables, when a population's member has copied another member.

        Devices' tables and the table `spared` are kept, and queues are left to drain.

        Args:
            oldest: ranked tables now refuse snippets that began before this policy version.
            ranked: the new contents of the ranked tables.
        """
        with self._ranked.lock:
            for name, table in self.tables.items():
                if table.local or table.max_times_sampled or name == spared:
                    continue
                with contextlib.suppress(*_SERVER_DOWN):  # It will restart empty.
                    self._client.reset(name)
                self._new_item_priority[name] = 1.0
                self._footprints[name] = Footprint(table.max_size)
                if name in self._archives:
                    self._archives[name].clear()
            self._ages = Ages()
            self._ranked.replace(ranked, oldest)

    def _delete(self, table: str, keys: list[int]) -> None:
        if table in self._mirrors:
            self._mirrors[table].remove(keys)
        if keys:
            with contextlib.suppress(*_SERVER_DOWN):  # It will restart empty.
                self._client.delete(table, keys)

    # Loading snippets that are not new: at the start, and after Reverb has failed

    def preload(self, table: str, snippets: Snippets) -> None:
        """Loads snippets into a table with no rate limit, now and after each restart of Reverb."""
        self._preloaded[table] = pack(snippets)
        self.load(table, self._preloaded[table])

    def restore(
        self, table: str, archive: Archive, check: Callable[[], None] = lambda: None
    ) -> int:
        """Loads `archive`, and copies later inserts to it. Returns the number of steps loaded.

        Args:
            check: is called after each file. It may raise, if the rest would not fit in memory.
        """
        steps = 0
        for snippets in archive.read():
            self.load(table, snippets)
            self._copy_takeovers(table, snippets)
            steps += int(snippets["valid"].sum())
            check()
        self._archives[table] = archive
        self.copy_to[table] = archive.add
        return steps

    def load(self, table: str, snippets: Snippets, ranked: bool = False) -> dict[int, int]:
        """Stores snippets without counting them as new, and waits for Reverb.

        Returns:
            The key of each snippet that was stored, by its row in `snippets`.
        """
        keys_by_row: dict[int, int] = {}
        snippets = pack(snippets)
        for rows in in_requests(snippets):
            priorities = snippets["rank"][rows] if ranked else self._new_item_priority[table]
            with contextlib.suppress(ReverbError, TimeoutError):  # `revive` tries again.
                keys = self._send(table, snippets[rows], priorities).result(_LOAD_SECONDS)
                if table in self._mirrors:
                    self._mirrors[table].add(keys, snippets[rows])
                keys_by_row.update(enumerate(keys, rows.start))
        return keys_by_row

    def revive(self) -> bool:
        """Restarts Reverb if it has failed. Returns whether it did.

        Ranked, preloaded and archived snippets are loaded again. All others are lost. Other
        threads may go on using the store meanwhile.
        """
        if self.server.alive and not self._client.broken:
            return False
        self._not_reviving.clear()
        try:
            self._restart()
        finally:
            self._not_reviving.set()
        return True

    def _restart(self) -> None:
        self._client.close()
        if self._reverb and isinstance(self.server, ReverbServer):
            self._reverb.replace(self.server)
        with self._ranked.lock:
            self._connect()
            self._ranked.reload()
        for table, snippets in self._preloaded.items():
            self.preload(table, snippets)
        for table, archive in self._archives.items():
            self.restore(table, archive)

    def close(self) -> None:
        self._client.close()
        if self._reverb and not self._prefix:  # A shared server is stopped by its owner.
            self._reverb.stop()


def _to_snippets(samples: list[Sample], dtype: np.dtype[Any]) -> Snippets:
    # NumPy asks for huge pages, which makes a large batch several times quicker than `join` does.
    parts = [np.frombuffer(sample.columns[0], np.uint8) for sample in samples]
    rows = np.concatenate([np.empty(0, np.uint8), *parts]).data
    return unpack(split_rows(rows, packed_dtype(dtype)), dtype)
