"""Writes batches of snippets to replay, on a thread of its own, with retries."""

from collections import deque
from functools import partial

from onstage_actors.client.connection import Connection
from onstage_actors.client.shards import Shards
from onstage_actors.client.threads import JoinThreads
from onstage_protos.data.frames import image_columns, pack
from onstage_protos.data.snippets import MAX_REQUEST_BYTES, TableInsert, encode, in_requests
from onstage_protos.v1.learner_pb2 import JoinReply, SnippetCounts
from onstage_protos.v1.replay_pb2 import InsertRequest

_BACKLOG_BYTES = 64 << 20
_USUAL_REQUEST_BYTES = 4 << 20
"""Every copy of a much larger request misses the CPU's cache, and is made in fresh pages."""


class Writer:
    """Numbers an actor's snippets in order, so that a gateway can drop any that arrive twice.

    Args:
        real_time: the actor can't wait. If too much is queued, the oldest snippets are dropped.
    """

    def __init__(
        self, connection: Connection, joined: JoinReply, threads: JoinThreads, real_time: bool
    ) -> None:
        self.shards = Shards(joined.ticket.actor, threads.over)
        self._connection = connection
        self._joined = joined
        self._threads = threads
        self._real_time = real_time
        self._queue: deque[TableInsert] = deque()
        self._pending_bytes = 0  # Queued, or being sent.
        self._written = 0
        self._dropped = 0
        self._next_sequence = 0
        threads.start(self._send_next, clean_up=self.shards.close)

    def write(self, inserts: list[TableInsert]) -> None:
        """Queues the inserts. A simulating actor first waits until its last ones are stored."""
        if not self._real_time:
            # The sending thread would wait for the GIL several times for each snippet that it
            # packed. So that thread packs only for an actor that has no time to spare.
            inserts = [packed for insert in inserts for packed in _packed(insert)]
        with self._threads.changed:
            self._threads.wait_until(lambda: self._real_time or not self._pending_bytes)
            while self._queue and self._pending_bytes > _BACKLOG_BYTES:
                oldest = self._queue.popleft().snippets
                self._pending_bytes -= oldest.nbytes
                self._dropped += len(oldest)
            self._queue.extend(inserts)
            self._written += sum(len(insert.snippets) for insert in inserts)
            self._pending_bytes += sum(insert.snippets.nbytes for insert in inserts)
            self._threads.changed.notify_all()

    def flush(self) -> None:
        """Waits until all that is queued has been delivered."""
        self._threads.wait_until(lambda: not self._pending_bytes)

    def _send_next(self) -> None:
        with self._threads.changed:
            self._threads.wait_until(lambda: bool(self._queue))
            table, snippets = self._queue.popleft()
        most_bytes = MAX_REQUEST_BYTES if snippets.dtype.hasobject else _USUAL_REQUEST_BYTES
        for part in in_requests(snippets, most_bytes):
            request = InsertRequest(
                ticket=self._joined.ticket,
                first_sequence=self._next_sequence,
                table=table,
                real_time=self._real_time,
                columns=encode(snippets[part]),
            )
            if table in self._joined.sharded_tables:
                self.shards.insert(request)
            else:
                self._insert_at_learner(request)
            self._next_sequence += len(snippets[part])
        with self._threads.changed:
            self._pending_bytes -= snippets.nbytes
            self._threads.changed.notify_all()

    def _insert_at_learner(self, request: InsertRequest) -> None:
        connection = self._connection
        insert = partial(connection.replay.Insert, request, **connection.options)
        while not connection.persist(insert, self._threads.over).stored:
            pass  # The table is full. The gateway has waited already, so there is no need to pause.

    def counts(self) -> SnippetCounts:
        with self._threads.changed:
            return SnippetCounts(
                made=self._written, settled=self._next_sequence, unsent=self._dropped
            )

    @property
    def pending(self) -> int:
        """The number of snippets that have been neither delivered nor dropped."""
        counts = self.counts()
        return counts.made - counts.unsent - counts.settled


def _packed(insert: TableInsert) -> list[TableInsert]:
    """With its images packed, and split first, since a request's limit is on whole snippets."""
    table, snippets = insert
    if not image_columns(snippets.dtype):
        return [insert]
    return [TableInsert(table, pack(snippets[part])) for part in in_requests(snippets)]
