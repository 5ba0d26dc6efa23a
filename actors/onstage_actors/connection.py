"""Calls to the learner, tried again for as long as that could help."""

import logging
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

import grpc

from onstage_actors.backoff import backoff
from onstage_protos.addresses import Address
from onstage_protos.channels import credentials, open_channel
from onstage_protos.errors import InputError
from onstage_protos.v1 import learner_pb2_grpc, replay_pb2_grpc

log = logging.getLogger("onstage.actor")

T = TypeVar("T")

_REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
)
_REMIND_SECONDS = 30.0


class Dismissed(Exception):
    """This join is over: the learner has restarted, or the actor is stopping."""


class Connection:
    def __init__(self, address: Address, token: str | None) -> None:
        self.address = address
        self._channel = open_channel(address)
        self.learner = learner_pb2_grpc.LearnerStub(self._channel)
        self.replay = replay_pb2_grpc.ReplayStub(self._channel)
        self.options: dict[str, Any] = {"metadata": credentials(token), "timeout": 60.0}
        self.closed = threading.Event()
        self._remind_at = 0.0

    def persist(self, call: Callable[[], T], give_up: threading.Event) -> T:
        """Repeats `call` with back-off until it succeeds, is refused, or `give_up` is set."""
        for failures in count():
            if give_up.is_set() or self.closed.is_set():
                break
            try:
                result = call()
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.NOT_FOUND:
                    break
                if error.code() in _REFUSALS:
                    raise InputError(
                        f"the learner at {self.address} refused this actor: {error.details()}"
                    ) from None
                if time.monotonic() >= self._remind_at and not self.closed.is_set():
                    self._remind_at = time.monotonic() + _REMIND_SECONDS
                    log.info("Waiting for a learner at %s.", self.address)
                give_up.wait(backoff(failures, longest=2.0))
            except ValueError:  # What gRPC raises once the channel has been closed.
                if not self.closed.is_set():
                    raise
            else:
                self._remind_at = 0.0
                return result
        raise Dismissed

    def close(self) -> None:
        """Ends the calls under way. Any thread may call it."""
        self.closed.set()
        self._channel.close()
