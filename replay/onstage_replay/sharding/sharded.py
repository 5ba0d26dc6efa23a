"""Tables that are spread over shards, with the rules that they would have in one store.

Only tables of fresh snippets are spread. Ranked ones and demonstrations are small, must be ranked
as a whole, and must outlive any shard, as must devices' snippets, so they stay in a Reverb
beside the learner.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1 import learner_pb2, replay_pb2
from onstage_replay.ages import Unused, by_actor
from onstage_replay.archive import Archive
from onstage_replay.sharding.shard_archive import ShardArchive
from onstage_replay.sharding.shard_link import ShardLink
from onstage_replay.store import Store
from onstage_replay.tables import TABLES, Drawn, Table

_POLL_SECONDS = 0.01


class ShardedStore:
    """Reads as a `Store` does, from `links` for `tables`, and from `own` for any other."""

    def __init__(self, tables: Sequence[Table], links: Sequence[ShardLink], own: Store) -> None:
        self.tables = {table.name: table for table in tables}
        self.links = list(links)
        self._own = own
        self._random = np.random.default_rng()
        self._new = 0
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

    def restore(self, table: str, archive: Archive) -> int:
        """As `Store.restore`. A shard that is down gets its share when it comes up."""
        if table not in self.tables:
            return self._own.restore(table, archive)
        self._archives.append(shared := ShardArchive(table, archive, self.links))
        shared.hand_out()
        return shared.steps

    def check(self) -> None:
        """Raises InputError for a shard that could never be used. Fills any that has come up."""
        for link in self.links:
            if link.refusal:
                raise link.refusal
        for archive in self._archives:
            archive.hand_out()

    def _in_turn(self) -> list[ShardLink]:
        """So that no shard's actors are always served last."""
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
            return self._own.sample(table, count, dtype, timeout, progress)
        rows, give_up = bytearray(), time.monotonic() + timeout
        while len(rows) < count * dtype.itemsize and time.monotonic() < give_up:
            before = len(rows)
            for link in self._in_turn():
                if missing := count - len(rows) // dtype.itemsize:
                    rows += self._read(link, table, missing).rows
            if len(rows) == before:
                progress(before // dtype.itemsize)
                time.sleep(_POLL_SECONDS)
        return np.frombuffer(rows, dtype)

    def draw(self, table: str, count: int, dtype: np.dtype[Any]) -> Drawn:
        """Each shard gives its share by size, however unevenly they are filled."""
        if table not in self.tables:
            return self._own.draw(table, count, dtype)
        expires, parts = self.tables[table].expires, []
        held = (self._held[link] if expires else link.sizes for link in self.links)
        sizes = np.array([own.get(table, 0) for own in held])
        if sizes.any():
            shares = self._random.multinomial(count, sizes / sizes.sum()).tolist()
            for link, share, size in zip(self.links, shares, sizes, strict=True):
                while share and (read := self._read(link, table, share)).keys:
                    keys, chances = np.array(read.keys, np.uint64), np.array(read.chances)
                    snippets = np.frombuffer(read.rows, dtype)
                    parts.append(Drawn(snippets, keys, chances * size / sizes.sum()))
                    share -= len(keys)
        return Drawn.join(parts, dtype)

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None:
        if table not in self.tables:
            self._own.prioritize(table, keys, priorities)
            return
        fields = {"table": table, "keys": keys.tolist(), "priorities": priorities.tolist()}
        for link in self.links:
            link.call("Prioritize", replay_pb2.PrioritizeRequest, **fields)

    def take_new(self, count: int, timeout: float) -> bool:
        """What it finds short of `count` goes towards the next call, or full shards would block."""
        give_up = time.monotonic() + timeout
        while True:
            own = min(self._own.backlog.size, count - self._new)
            self._new += own * self._own.take_new(own, 0)
            for link in self._in_turn():
                if (missing := count - self._new) > 0:
                    reply = link.call("TakeNew", replay_pb2.TakeNewRequest, count=missing)
                    self._new += reply.count if reply else 0
            if self._new >= count:
                self._new -= count
                return True
            if time.monotonic() >= give_up:
                return False
            time.sleep(_POLL_SECONDS)

    def remove_expired(self, oldest: int) -> tuple[Counter[str], list[Unused]]:
        """The buffer is shared evenly among the shards that hold any of it."""
        size = max(table.max_size for table in self.tables.values() if table.expires)
        unused: list[Unused] = []
        sharing = max(1, sum(bool(held) for held in self._held.values()))
        while True:
            keep = max(1, size // sharing)
            for link in self.links:
                reply = link.call("Expire", replay_pb2.ExpireRequest, oldest=oldest, keep=keep)
                self._held[link] = Counter(reply.held if reply else {})
                for part in reply.unused if reply else ():
                    unused.append(Unused(part.actor, part.snippets, part.steps))
            assumed, sharing = sharing, sum(bool(held) for held in self._held.values())
            if sharing <= assumed:
                return sum(self._held.values(), Counter()), by_actor(unused)

    def sizes(self) -> dict[str, int]:
        return self._spread_sizes() | self._own.sizes()

    def recent_sizes(self) -> dict[str, int]:
        return self._spread_sizes() | self._own.recent_sizes()

    def _spread_sizes(self) -> dict[str, int]:
        return {name: sum(link.sizes.get(name, 0) for link in self.links) for name in self.tables}
