"""Saved replay with shards. The learner keeps it, so that it is in the run folder.

A shard hands over a copy of each new snippet when it is polled. That costs little, since an
off-policy learner reads many snippets for each one stored.
"""

import threading
from collections import deque
from collections.abc import Iterator, Sequence

from onstage_protos.data.frames import packed_dtype
from onstage_protos.data.snippets import Snippets, in_requests
from onstage_protos.v1 import replay_pb2
from onstage_replay.archive import Archive
from onstage_replay.rows import join_rows, split_rows, to_rows
from onstage_replay.sharding.shard_link import ShardLink


class Outbox:
    """In a shard: the newest `size` snippets of one table that the learner has no copy of yet."""

    def __init__(self, size: int) -> None:
        self._lock = threading.Lock()
        self._rows: deque[bytes] = deque(maxlen=size)

    def add(self, snippets: Snippets) -> None:
        rows = to_rows(snippets)
        with self._lock:
            self._rows.extend(rows)

    def take(self, most_bytes: int) -> bytes:
        """The oldest rows, joined. The first may be larger: packing can add a little to it."""
        rows = bytearray()
        with self._lock:
            while self._rows and (not rows or len(rows) + len(self._rows[0]) <= most_bytes):
                rows += self._rows.popleft()
        return bytes(rows)


class ShardArchive:
    """In the learner: one table's archive. Each shard is loaded once, with an even share of it.

    Attributes:
        steps: the number of env steps in the archive at the start.
    """

    def __init__(self, table: str, archive: Archive, links: Sequence[ShardLink]) -> None:
        self._table = table
        self.steps = sum(int(snippets["valid"].sum()) for snippets in archive.read())
        self._shares = {
            link: _share(archive.reread(), index, len(links)) for index, link in enumerate(links)
        }
        dtype = packed_dtype(archive.dtype)
        for link in links:
            link.copy_to[table] = lambda rows: archive.add(split_rows(rows, dtype))

    def hand_out(self) -> None:
        """Sends each shard that is up whatever is left of its share."""
        for link, share in self._shares.items():
            while link.up and (snippets := next(share, None)) is not None:
                fields = {"table": self._table, "rows": join_rows(snippets)}
                if link.call("Restore", replay_pb2.RestoreRequest, **fields) is None:
                    break  # It has gone down, or the run is stopping.


def _share(files: Iterator[Snippets], index: int, shards: int) -> Iterator[Snippets]:
    """Every `shards`th snippet, in parts that each fit in a request."""
    before = 0
    for snippets in files:
        own = snippets[(index - before) % shards :: shards]
        before += len(snippets)
        for part in in_requests(own):
            yield own[part]
