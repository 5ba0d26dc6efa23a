"""The learner's connection to one shard. It reconnects when the shard restarts."""

import contextlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import grpc

from onstage_protos import PROTOCOL_VERSION
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import REFUSALS, open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2, replay_pb2, replay_pb2_grpc
from onstage_replay.gateway import Taken

log = logging.getLogger("onstage.replay")

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_CALL_SECONDS = 10.0
_SET_UP_SECONDS = 90.0
_REMIND_SECONDS = 60.0


class ShardLink:
    """Connects and polls on its own thread, so that a shard known to be down blocks no caller.

    Args:
        stop: cuts calls short when set.

    Attributes:
        setup: the tables and spec to set the shard up with, once they are known.
        refusal: why the shard can't be used at all. Never set for a shard that has worked.
        written_off: is passed to `Gateway.write_off` in the shard.
        copy_to: for a saved table, a function that is called with its new snippets' bytes.
    """

    def __init__(
        self, address: Address, token: Token | None, learner: int, stop: threading.Event
    ) -> None:
        self.address = address
        self.setup: replay_pb2.Setup | None = None
        self.refusal: InputError | None = None
        self.sizes: dict[str, int] = {}
        self.written_off: Mapping[int, int] = {}
        self.copy_to: dict[str, Callable[[bytes], None]] = {}
        self._token = token
        self._learner = learner
        self._stop = stop
        self._stub: replay_pb2_grpc.ShardStub | None = None
        self._pin: str | None = None
        self._epoch = 0
        self._has_worked = False
        self._lock = threading.Lock()
        self._earlier_counts, self._counts = Counter[str](), Counter[str]()
        self._taken: list[Taken] = []
        self._acknowledged_write_off: Mapping[int, int] = self.written_off
        self._remind_at = 0.0
        self._closed = threading.Event()
        threading.Thread(target=self._keep_connected, daemon=True).start()

    @property
    def up(self) -> bool:
        return self._stub is not None

    def counts(self) -> Counter[str]:
        """`Gateway.counts` of the shard, summed over its restarts."""
        with self._lock:
            return self._earlier_counts + self._counts

    def report(self) -> tuple[Counter[str], list[Taken]]:
        """`Gateway.report` of the shard, with the counts summed over its restarts."""
        with self._lock:
            taken, self._taken = self._taken, []
            return self._earlier_counts + self._counts, taken

    @property
    def caught_up(self) -> bool:
        """Whether the shard has applied `written_off`, so that `report` is final below it."""
        return self._acknowledged_write_off is self.written_off or not self._epoch

    def for_actors(self) -> learner_pb2.ShardAccess:
        token = Token(self._token.secret, self._pin).reveal() if self._token else ""
        return learner_pb2.ShardAccess(address=str(self.address), token=token)

    def call(self, method: str, request_type: Any, **fields: Any) -> Any:
        """Calls a method of the shard, and returns its reply, or None while it is down."""
        return self.start(method, request_type, **fields)()

    def start(self, method: str, request_type: Any, **fields: Any) -> Callable[[], Any]:
        """Begins a `call`, and returns the function that waits for it."""
        if stub := self._stub:
            request = request_type(learner=self._learner, **fields)
            try:
                return partial(self._finish, getattr(stub, method).future(request, _CALL_SECONDS))
            except (grpc.RpcError, ValueError):  # gRPC raises ValueError on a closed channel.
                self._stub = None
        return lambda: None

    def _finish(self, reply: Any) -> Any:
        try:
            while not self._stop.is_set():
                with contextlib.suppress(grpc.FutureTimeoutError):
                    return reply.result(_POLL_SECONDS)
            reply.cancel()
        except (grpc.RpcError, grpc.FutureCancelledError):
            self._stub = None
        return None

    def _keep_connected(self) -> None:
        while not self._closed.is_set():
            try:
                peer = identify(self.address, self._token)
                self._pin = peer.pin
                with open_channel(self.address, peer) as channel:
                    self._poll(replay_pb2_grpc.ShardStub(channel))
            except grpc.RpcError as error:
                self._on_disconnect(error.details() or "", refused=error.code() in REFUSALS)
            except OSError as error:
                self._on_disconnect(error.strerror or str(error), refused=False)
            except InputError as error:
                self._on_disconnect(str(error), refused=True)
            self._closed.wait(_RETRY_SECONDS)

    def _poll(self, stub: replay_pb2_grpc.ShardStub) -> None:
        setup = None
        while not self._closed.wait(_POLL_SECONDS):
            written_off = self.written_off
            request = replay_pb2.PollRequest(
                learner=self._learner,
                protocol_version=PROTOCOL_VERSION,
                setup=setup,
                written_off=written_off,
                epoch=self._epoch,
            )
            timeout = _SET_UP_SECONDS if setup else _CALL_SECONDS
            state = stub.Poll(request, timeout)
            for table, rows in state.new_rows.items():
                if rows and table in self.copy_to:
                    self.copy_to[table](rows)
            if state.ready:
                with self._lock:
                    self._epoch, self._counts = state.epoch, Counter(state.counts)
                    self._taken += [Taken(s.actor, s.first, s.end) for s in state.taken]
                    self._acknowledged_write_off = written_off
                if not self._stub:
                    log.info("The shard at %s is up.", self.address)
                self._remind_at, self._has_worked = 0.0, True
            else:
                self._end_epoch()
            # A restarted shard waits for its set-up until the snippets that it received before
            # are written off. Otherwise it would accept retries of them.
            setup = None if state.ready or self._taken else self.setup
            self._stub = stub if state.ready else None
            self.sizes = dict(state.table_sizes)

    def _end_epoch(self) -> None:
        """Closes the counts of a shard that went down. Unconfirmed snippets count as lost."""
        with self._lock:
            self._counts["shard_lost"] = self._counts.pop("holding", 0)
            self._earlier_counts += self._counts
            self._epoch, self._counts = 0, Counter()

    def _on_disconnect(self, cause: str, refused: bool) -> None:
        self._end_epoch()
        self._stub, self.sizes = None, {}
        if refused and not self._has_worked:
            self.refusal = InputError(f"the shard at {self.address} can't be used: {cause}")
        elif time.monotonic() >= self._remind_at and not self._closed.is_set():
            self._remind_at = time.monotonic() + _REMIND_SECONDS
            log.warning("Waiting for the shard at %s: %s.", self.address, cause)

    def close(self) -> None:
        self._closed.set()
