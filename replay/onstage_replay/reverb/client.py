"""A client for Reverb's gRPC protocol that needs no TensorFlow."""

import contextlib
import queue
import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from numpy.typing import ArrayLike, NDArray

from onstage_protos.rpc.channels import open_unix_channel
from onstage_replay.reverb import chunks, reverb_pb2

_SERVICE = "/deepmind.reverb.ReverbService/"
_CALL_SECONDS = 10.0


class ReverbError(Exception):
    """The server is gone, or refused a call."""


class Sample(NamedTuple):
    key: int
    priority: float
    probability: float
    columns: list[Any]


@dataclass
class _Insert:
    """A call to `insert` that Reverb has not fully confirmed."""

    keys: range
    unconfirmed: int
    done: Future[range]


def _request_sizes(count: int, inserts_wait: bool) -> list[int]:
    """Splits a batch of `count` into sample requests. A request costs about as much as ten items.

    Reverb frees one deleted item per item inserted and per sample request, and sometimes skips
    even that, mostly while inserts wait. With one request per batch it never catches up, and its
    memory grows for hours. With requests of n items it keeps about n / 2 batches.
    """
    size = min(32, max(8, count // 16)) if inserts_wait else 32
    return [min(missing, size) for missing in range(count, 0, -size)]


class ReverbClient:
    """Safe to share between threads. It sees the tables whose names begin with `prefix`."""

    def __init__(self, socket_path: Path, prefix: str = "") -> None:
        self._prefix = prefix
        self._channel = open_unix_channel(socket_path)
        self._sample = self._stream("SampleStream", reverb_pb2.SampleResponse)
        self._insert = self._stream("InsertStream", reverb_pb2.InsertResponse)
        self._lock = threading.Lock()
        # A random start, so that two clients of one server do not use the same keys.
        self._next_key = chunks.LEAST_KEY + secrets.randbits(62)
        self._inserts: dict[int, _Insert] = {}
        self._failure: ReverbError | None = None
        self._requests: dict[str, queue.SimpleQueue[bytes | None]] = {}

    def _requests_to(self, table: str) -> queue.SimpleQueue[bytes | None]:
        """The queue that feeds a table's insert stream. None ends the stream.

        On a shared stream, one table's rate limiter would block inserts into the other tables.
        """
        if table not in self._requests:
            requests = self._requests[table] = queue.SimpleQueue()
            replies = self._insert(iter(requests.get, None))
            threading.Thread(target=self._read_confirmations, args=(replies,), daemon=True).start()
        return self._requests[table]

    def _stream(self, method: str, reply: Any) -> Any:
        return self._channel.stream_stream(_SERVICE + method, None, reply.FromString)

    def _call(self, method: str, request: bytes) -> bytes:
        try:
            call: Any = self._channel.unary_unary(_SERVICE + method)
            return call(request, timeout=_CALL_SECONDS)
        except grpc.RpcError as error:
            raise ReverbError(error.details()) from None

    def insert(
        self, table: str, columns: Sequence[NDArray[Any]], priority: ArrayLike = 1.0
    ) -> Future[range]:
        """Adds one item per row of `columns`, each [items, time, ...].

        Returns at once. The future gives the items' keys once the table's rate limiter has let them
        all in, so callers bound their memory by waiting for it.
        """
        keys = self._new_keys(len(columns[0]))
        request = chunks.insert_request(self._prefix + table, keys.start, columns, priority)
        return self._start_insert(table, keys, request)

    def insert_bytes(self, table: str, rows: Sequence[bytes], priority: ArrayLike) -> Future[range]:
        """As `insert`, for items that are each one run of bytes, of any length."""
        keys = self._new_keys(len(rows))
        request = chunks.insert_request_of_bytes(self._prefix + table, keys.start, rows, priority)
        return self._start_insert(table, keys, request)

    def _new_keys(self, count: int) -> range:
        with self._lock:
            self._next_key += count
            return range(self._next_key - count, self._next_key)

    def _start_insert(self, table: str, keys: range, request: bytes) -> Future[range]:
        insert = _Insert(keys, len(keys), Future())
        with self._lock:
            if self._failure:
                insert.done.set_exception(self._failure)
            else:
                self._inserts.update(dict.fromkeys(insert.keys, insert))
                self._requests_to(table).put(request)
        return insert.done

    def _read_confirmations(self, replies: Any) -> None:
        reason = "the insert stream ended"
        try:
            for reply in replies:
                for key in reply.keys:
                    if (insert := self._inserts.pop(key, None)) is None:
                        return  # Another stream has failed.
                    insert.unconfirmed -= 1
                    if not insert.unconfirmed:
                        with contextlib.suppress(InvalidStateError):
                            insert.done.set_result(insert.keys)
        except grpc.RpcError as error:
            reason = error.details() or reason
        self._fail(reason)

    def _fail(self, reason: str) -> None:
        with self._lock:
            self._failure = self._failure or ReverbError(reason)
            waiting, self._inserts = self._inserts, {}
        # Copied, since a confirming thread may still be popping from it.
        for done in {insert.done for insert in waiting.copy().values()}:
            with contextlib.suppress(InvalidStateError):  # It was confirmed just now.
                done.set_exception(self._failure)
        for requests in self._requests.values():
            requests.put(None)

    @property
    def broken(self) -> bool:
        return self._failure is not None

    def sample(
        self, table: str, count: int, timeout: float, read: chunks.Reader = chunks.read_columns
    ) -> list[Sample]:
        """Up to `count` items: fewer if the rate limiter holds one back for `timeout` seconds."""
        # Only a frozen server can miss this. Cutting a live call short would lose items.
        deadline = count * timeout + _CALL_SECONDS
        request = reverb_pb2.SampleRequest(table=self._prefix + table)
        request.rate_limiter_timeout.milliseconds = round(timeout * 1000)
        requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        for size in _request_sizes(count, inserts_wait=bool(self._inserts)):
            request.count = size
            requests.put(request.SerializeToString())
        samples: list[Sample] = []
        info, parts = None, {}  # The item being read, which may span several entries.
        # Reverb drops the replies still to come once the request stream is closed.
        replies = self._sample(iter(requests.get, None), timeout=deadline)
        try:
            for reply in replies:
                for entry in reply.entries:
                    info = info or entry.info
                    parts.update({chunk.key: chunk for chunk in entry.chunks})
                    if entry.end_of_sequence:
                        item = info.item
                        columns = read(item, parts)
                        samples.append(Sample(item.key, item.priority, info.probability, columns))
                        info, parts = None, {}
                if len(samples) == count:
                    break
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                raise ReverbError(error.details()) from None
        finally:
            requests.put(None)
        return samples

    def delete(self, table: str, keys: Sequence[int]) -> None:
        """Keys that the table does not hold are ignored."""
        request = reverb_pb2.MutateRequest(table=self._prefix + table, delete_keys=keys)
        self._call("MutatePriorities", request.SerializeToString())

    def prioritize(self, table: str, keys: Sequence[int], priorities: Sequence[float]) -> None:
        """Keys that the table does not hold are ignored."""
        request = reverb_pb2.MutateRequest(table=self._prefix + table)
        for key, priority in zip(keys, priorities, strict=True):
            request.updates.add(key=key, priority=priority)
        self._call("MutatePriorities", request.SerializeToString())

    def reset(self, table: str) -> None:
        self._call("Reset", reverb_pb2.ResetRequest(table=self._prefix + table).SerializeToString())

    def sizes(self) -> dict[str, int]:
        """Items in each table."""
        return self._sizes_in(self._call("ServerInfo", b""))

    def ask_sizes(self) -> Future[dict[str, int]]:
        """As `sizes`, but asynchronous and with no deadline. Empty if the server is gone."""
        sizes: Future[dict[str, int]] = Future()

        def on_reply(call: Any) -> None:
            failed = call.cancelled() or call.exception()
            sizes.set_result({} if failed else self._sizes_in(call.result()))

        ask: Any = self._channel.unary_unary(_SERVICE + "ServerInfo")
        ask.future(b"").add_done_callback(on_reply)
        return sizes

    def _sizes_in(self, server_info: bytes) -> dict[str, int]:
        reply = reverb_pb2.ServerInfoResponse.FromString(server_info)
        own = [table for table in reply.tables if table.name.startswith(self._prefix)]
        return {table.name.removeprefix(self._prefix): table.current_size for table in own}

    def close(self) -> None:
        self._fail("the client is closed")
        self._channel.close()
