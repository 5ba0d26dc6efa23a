"""Calls the learner, and retries for as long as that could help."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

import grpc

from onstage_actors.client.backoff import backoff
from onstage_protos import PROTOCOL_VERSION
from onstage_protos.data.specs import EnvSpec
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import RECONNECT_SECONDS, REFUSALS, Peer, open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2, learner_pb2_grpc, replay_pb2_grpc

log = logging.getLogger("onstage.actor")

T = TypeVar("T")

_REMIND_SECONDS = 30.0
_CHECK_PEER_SECONDS = 2.0


class Dismissed(Exception):
    """This join is over: the learner has restarted, or the actor is stopping."""


class Connection:
    """Belongs to the first run that it finds at the address.

    The stubs `learner` and `replay` exist once `dial` has returned.
    """

    def __init__(self, address: Address, token: Token | None) -> None:
        self.address = address
        self.options: dict[str, Any] = {"timeout": 60.0}
        self.closed = threading.Event()
        self._token = token
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._peer: Peer | None = None
        self._run_id: str | None = None
        self._remind_at = self._check_peer_at = 0.0

    def dial(self) -> None:
        """Waits for a learner that proves that it holds the token, and opens a channel to it."""
        peer = self.persist(partial(identify, self.address, self._token), self.closed)
        with self._lock:
            if self.closed.is_set():
                raise Dismissed
            if self._channel:
                self._channel.close()
            self._peer, self._channel = peer, open_channel(self.address, peer)
            self.learner = learner_pb2_grpc.LearnerStub(self._channel)
            self.replay = replay_pb2_grpc.ReplayStub(self._channel)

    def call(self, method: Callable[..., T], request: Any) -> T:
        return self.persist(partial(method, request, **self.options), self.closed)

    def get_orders(self) -> learner_pb2.Orders:
        """Dials first. Raises InputError if another run has taken the address."""
        self.dial()
        request = learner_pb2.OrdersRequest(protocol_version=PROTOCOL_VERSION)
        orders = self.call(self.learner.GetOrders, request)
        if self._run_id not in (None, orders.run_id):
            raise InputError(
                f"another run is at {self.address} now, and an actor belongs to one run, so "
                "nothing was sent to it. Start the actor again to join that run"
            )
        self._run_id = orders.run_id
        return orders

    def join(self, spec: EnvSpec, **fields: Any) -> learner_pb2.JoinReply:
        spec_json = spec.model_dump_json(exclude_defaults=True)
        request = learner_pb2.JoinRequest(
            protocol_version=PROTOCOL_VERSION, run_id=self._run_id, spec_json=spec_json, **fields
        )
        return self.call(self.learner.Join, request)

    def persist(self, call: Callable[[], T], give_up: threading.Event) -> T:
        """Repeats `call` with back-off until it succeeds, is refused, or `give_up` is set."""
        for failures in count():
            if give_up.is_set() or self.closed.is_set():
                break
            try:
                result = call()
            except grpc.RpcError as error:
                if error.code() in REFUSALS:
                    raise InputError(
                        f"the learner at {self.address} refused this actor: {error.details()}"
                    ) from None
                if error.code() == grpc.StatusCode.NOT_FOUND or self._peer_has_changed():
                    break
            except OSError as error:
                self._remind(f": {error.strerror or error}")
            except ValueError:  # What gRPC raises once the channel has been closed.
                if not (give_up.is_set() or self.closed.is_set()):
                    raise
            else:
                self._remind_at = 0.0
                return result
            self._remind("")
            give_up.wait(backoff(failures, longest=RECONNECT_SECONDS))
        raise Dismissed

    def _peer_has_changed(self) -> bool:
        """Checks for a new certificate, which gRPC reports as if the learner were down."""
        if self.closed.is_set() or time.monotonic() < self._check_peer_at:
            return False
        self._check_peer_at = time.monotonic() + _CHECK_PEER_SECONDS
        try:
            return identify(self.address, self._token) != self._peer
        except OSError:
            return False

    def _remind(self, cause: str) -> None:
        with self._lock:
            if time.monotonic() >= self._remind_at and not self.closed.is_set():
                self._remind_at = time.monotonic() + _REMIND_SECONDS
                log.info("Waiting for a learner at %s%s.", self.address, cause)

    def close(self) -> None:
        """Ends the calls under way. Any thread may call it."""
        with self._lock:
            self.closed.set()
            if self._channel:
                self._channel.close()
