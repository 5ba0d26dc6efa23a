"""Reads tables that are spread over shards, as if they were in one store.

Only simulators' fresh snippets are sharded. Ranked tables must be ranked as a whole. They,
demonstrations and devices' snippets must also outlive any shard, so they stay in the learner's
own Reverb.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onstage_protos.data.frames import packed_dtype, unpack
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1 import learner_pb2, replay_pb2
from onstage_replay.ages import Unused, by_actor
from onstage_replay.archive import Archive
from onstage_replay.rows import split_rows
from onstage_replay.sharding.shard_archive import ShardArchive
from onstage_replay.sharding.shard_link import ShardLink
from onstage_replay.store import Store
from onstage_replay.tables import TABLES, Drawn, Table

_POLL_SECONDS = 0.01


class ShardedStore:
    """Has `Store`'s methods for reading. It reads `tables` from `links`, and others from `own`."""

    def __init__(self, tables: Sequence[Table], links: Sequence[ShardLink], own: Store) -> None:
        self.tables = {table.name: table for table in tables}
        self.links = list(links)
        self._local = own
        self._random = np.random.default_rng()
        self._new_taken = 0
        self._held = {link: Counter[str]() for link in links}
        self._archives: list[ShardArchive] = []

    def set_up(self, spec: EnvSpec, orders: learner_pb2.Orders) -> None:
        parts = [table.one_of(len(self.links)) for table in self.tables.values()]
        setup = replay_pb2.Setup(
            tables_json=TABLES.dump_json(parts).decode(),
            spec_json=spec.model_dump_json(),
            orders=orders,
        )
        for link in self.links:
            link.setup = setup

    def restore(self, table: str, archive: Archive, check: Callable[[], None]) -> int:
        """As `Store.restore`. A shard that is down gets its share when it comes up."""
        if table not in self.tables:
            return self._local.restore(table, archive, check)
        shared = ShardArchive(table, archive, self.links)
        self._archives.append(shared)
        shared.hand_out()
        return shared.steps

    def check(self) -> None:
        """Raises InputError if a shard is unusable. Loads saved replay into shards now up."""
        for link in self.links:
            if link.refusal:
                raise link.refusal
        for archive in self._archives:
            archive.hand_out()

    def _shuffled_links(self) -> list[ShardLink]:
        """In random order, so that no shard's actors are always served last."""
        return [self.links[i] for i in self._random.permutation(len(self.links))]

    def _read(self, link: ShardLink, table: str, count: int) -> replay_pb2.ReadReply:
        reply = link.call("Read", replay_pb2.ReadRequest, table=table, count=count)
        return reply or replay_pb2.ReadReply()

    def sample(
        self,
        table: str,
        count: int,
        dtype: np.dtype[Any],
        timeout: float,
        progress: Callable[[int], None] = lambda _: None,
    ) -> Snippets:
        if table not in self.tables:
            return self._local.sample(table, count, dtype, timeout, progress)
        rows, arrived, deadline = bytearray(), 0, time.monotonic() + timeout
        while arrived < count and time.monotonic() < deadline:
            before = arrived
            for link in self._shuffled_links():
                if missing := count - arrived:
                    reply = self._read(link, table, missing)
                    rows += reply.rows
                    arrived += len(reply.keys)
            if arrived == before:
                progress(arrived)
                time.sleep(_POLL_SECONDS)
        return unpack(split_rows(rows, packed_dtype(dtype)), dtype)

    def draw(self, table: str, count: int, dtype: np.dtype[Any]) -> Drawn:
        """Samples from each shard in proportion to the number of snippets that it holds."""
        if table not in self.tables:
            return self._local.draw(table, count, dtype)
        if self.tables[table].expires:
            sizes = np.array([self._held[link][table] for link in self.links])
        else:
            sizes = np.array([link.sizes.get(table, 0) for link in self.links])
        total = sizes.sum()
        if not total:
            return Drawn.join([], dtype)
        parts, packed = [], packed_dtype(dtype)
        shares = self._random.multinomial(count, sizes / total).tolist()
        for link, missing, size in zip(self.links, shares, sizes, strict=True):
            while missing:
                reply = self._read(link, table, missing)
                if not reply.keys:
                    break
                keys = np.array(reply.keys, np.uint64)
                probabilities = np.array(reply.chances) * size / total
                parts.append(Drawn(split_rows(reply.rows, packed), keys, probabilities))
                missing -= len(keys)
        drawn = Drawn.join(parts, packed)
        return drawn._replace(snippets=unpack(drawn.snippets, dtype))

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None:
        if table not in self.tables:
            self._local.prioritize(table, keys, priorities)
            return
        fields = {"table": table, "keys": keys.tolist(), "priorities": priorities.tolist()}
        for link in self.links:
            link.call("Prioritize", replay_pb2.PrioritizeRequest, **fields)

    def take_new(self, count: int, timeout: float) -> bool:
        """As `Store.take_new`, but snippets taken before a timeout count towards the next call.

        Leaving them in the shards would keep full shards, and their actors, blocked.
        """
        deadline = time.monotonic() + timeout
        while True:
            local = min(self._local.backlog.size, count - self._new_taken)
            if self._local.take_new(local, 0):
                self._new_taken += local
            for link in self._shuffled_links():
                if (missing := count - self._new_taken) > 0:
                    reply = link.call("TakeNew", replay_pb2.TakeNewRequest, count=missing)
                    self._new_taken += reply.count if reply else 0
            if self._new_taken >= count:
                self._new_taken -= count
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)

    def remove_expired(self, oldest: int) -> tuple[Counter[str], list[Unused]]:
        """As `Store.remove_expired`. The shards that hold snippets share `max_size` evenly."""
        size = max(table.max_size for table in self.tables.values() if table.expires)
        unused: list[Unused] = []
        sharing = max(1, self._count_nonempty_shards())
        while True:
            keep = max(1, size // sharing)
            for link in self.links:
                reply = link.call("Expire", replay_pb2.ExpireRequest, oldest=oldest, keep=keep)
                self._held[link] = Counter(reply.held if reply else {})
                for part in reply.unused if reply else ():
                    unused.append(Unused(part.actor, part.snippets, part.steps))
            nonempty = self._count_nonempty_shards()
            if nonempty <= sharing:
                return sum(self._held.values(), Counter()), by_actor(unused)
            sharing = nonempty  # More shards hold snippets than was assumed, so trim again.

    def _count_nonempty_shards(self) -> int:
        return sum(1 for held in self._held.values() if held)

    def sizes(self) -> dict[str, int]:
        return self._sharded_sizes() | self._local.sizes()

    def recent_sizes(self) -> dict[str, int]:
        return self._sharded_sizes() | self._local.recent_sizes()

    def _sharded_sizes(self) -> dict[str, int]:
        return {name: sum(link.sizes.get(name, 0) for link in self.links) for name in self.tables}
