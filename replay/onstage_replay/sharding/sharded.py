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


def _take_new(shares: dict[ShardLink, int]) -> list[int]:
    calls = [
        link.start("TakeNew", replay_pb2.TakeNewRequest, count=count)
        for link, count in shares.items()
    ]
    return [(finish() or replay_pb2.TakeNewReply()).count for finish in calls]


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

    def _shares(self, count: int, links: Sequence[ShardLink]) -> dict[ShardLink, int]:
        """Even parts. The remainder goes at random, so that no shard's actors are always last."""
        links = [links[i] for i in self._random.permutation(len(links))]
        parts = {link: (count + i) // len(links) for i, link in enumerate(links)}
        return {link: part for link, part in parts.items() if part}

    def _take(self, count: int, take: Callable[[dict[ShardLink, int]], list[int]]) -> int:
        """Takes up to `count` from the shards, side by side. Returns how many they had.

        Args:
            take: asks each shard for its share, and returns the number that each gave.
        """
        links, taken = [link for link in self.links if link.up], 0
        while shares := self._shares(count - taken, links):
            given = dict(zip(shares, take(shares), strict=True))
            taken += sum(given.values())
            links = [link for link in links if given.get(link) == shares.get(link)]
        return taken

    def _read(self, table: str, counts: dict[ShardLink, int]) -> list[replay_pb2.ReadReply]:
        calls = [
            link.start("Read", replay_pb2.ReadRequest, table=table, count=count)
            for link, count in counts.items()
        ]
        return [finish() or replay_pb2.ReadReply() for finish in calls]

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
        rows: list[Array] = [np.empty(0, np.uint8)]

        def read(shares: dict[ShardLink, int]) -> list[int]:
            replies = self._read(table, shares)
            rows.extend(np.frombuffer(reply.rows, np.uint8) for reply in replies)
            return [len(reply.keys) for reply in replies]

        deadline = time.monotonic() + timeout
        arrived = self._take(count, read)
        while arrived < count and time.monotonic() < deadline:
            progress(arrived)
            time.sleep(_POLL_SECONDS)
            arrived += self._take(count - arrived, read)
        return unpack(split_rows(np.concatenate(rows).data, packed_dtype(dtype)), dtype)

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
        missing = {link: share for link, share in zip(self.links, shares, strict=True) if share}
        while missing:  # A reply's size has a limit, so a share may take several.
            for link, reply in zip(list(missing), self._read(table, missing), strict=True):
                keys = np.array(reply.keys, np.uint64)
                probabilities = np.array(reply.chances) * sizes[self.links.index(link)] / total
                parts.append(Drawn(split_rows(reply.rows, packed), keys, probabilities))
                missing[link] -= len(keys)
                if not (len(keys) and missing[link]):
                    del missing[link]
        drawn = Drawn.join(parts, packed)
        return drawn._replace(snippets=unpack(drawn.snippets, dtype))

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None:
        if table not in self.tables:
            self._local.prioritize(table, keys, priorities)
            return
        fields = {"table": table, "keys": keys.tolist(), "priorities": priorities.tolist()}
        self._call_all("Prioritize", replay_pb2.PrioritizeRequest, **fields)

    def _call_all(self, method: str, request_type: Any, **fields: Any) -> list[Any]:
        calls = [link.start(method, request_type, **fields) for link in self.links]
        return [finish() for finish in calls]

    def take_new(self, count: int, timeout: float) -> bool:
        """As `Store.take_new`, but snippets taken before a timeout count towards the next call.

        Leaving them in the shards would keep full shards, and their actors, blocked.
        """
        deadline = time.monotonic() + timeout
        while True:
            local = min(self._local.backlog.size, count - self._new_taken)
            if self._local.take_new(local, 0):
                self._new_taken += local
            self._new_taken += self._take(max(0, count - self._new_taken), _take_new)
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
            replies = self._call_all("Expire", replay_pb2.ExpireRequest, oldest=oldest, keep=keep)
            for link, reply in zip(self.links, replies, strict=True):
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
