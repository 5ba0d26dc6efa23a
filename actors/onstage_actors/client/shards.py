"""Sends insert requests to one of the replay shards, and moves to another if that fails."""

import logging
import threading
import time
from collections.abc import Sequence

import grpc

from onstage_actors.client.connection import Dismissed
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2, replay_pb2, replay_pb2_grpc

log = logging.getLogger("onstage.actor")

_AVOID_SECONDS = 30.0
_PAUSE_SECONDS = 0.25


class _Shard:
    def __init__(self, access: learner_pb2.ShardAccess) -> None:
        self.address = Address.parse(access.address)
        self.failed_at = -_AVOID_SECONDS
        self._token = Token.parse(access.token) if access.token else None
        self._channel: grpc.Channel | None = None

    def insert(self, request: replay_pb2.InsertRequest) -> bool:
        if self._channel is None:
            self._channel = open_channel(self.address, identify(self.address, self._token))
            self._stub = replay_pb2_grpc.ReplayStub(self._channel)
        return self._stub.Insert(request, 60.0).stored

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None


class Shards:
    """Only `update` may be called from another thread.

    A request that was on its way to a shard when it failed may have been stored there, so it is
    not sent to another.
    """

    def __init__(self, actor: int, over: threading.Event) -> None:
        self._actor = actor
        self._over = over
        self._shards: dict[str, _Shard] = {}
        self._up: Sequence[learner_pb2.ShardAccess] = ()

    def update(self, up: Sequence[learner_pb2.ShardAccess]) -> None:
        """Takes the learner's list of the shards that are up."""
        self._up = up

    def insert(self, request: replay_pb2.InsertRequest) -> None:
        """Returns once the request's snippets are stored or lost."""
        while not self._try_a_shard(request):
            self._over.wait(_PAUSE_SECONDS)

    def _try_a_shard(self, request: replay_pb2.InsertRequest) -> bool:
        """Returns False if the request is safe to send again."""
        if self._over.is_set():
            raise Dismissed
        if not (shard := self._choose()):
            return False
        may_have_arrived = False
        try:
            while not shard.insert(request):
                may_have_arrived = True
                if self._over.is_set():
                    raise Dismissed
                if str(shard.address) not in [access.address for access in self._up]:
                    raise ConnectionError("the learner has lost contact with it")
            return True
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InputError(
                    f"the shard at {shard.address} refused this actor's data: {error.details()}"
                ) from None
            may_have_arrived |= error.code() != grpc.StatusCode.NOT_FOUND
            cause = error.details()
        except (OSError, InputError) as error:
            cause = str(error)
        if time.monotonic() - shard.failed_at >= _AVOID_SECONDS:
            log.warning("Can't use the shard at %s: %s", shard.address, cause)
        shard.close()
        shard.failed_at = time.monotonic()
        return may_have_arrived

    def _choose(self) -> _Shard | None:
        """Actors are numbered in a row, which spreads them evenly over the shards that work."""
        up = []
        for access in self._up:
            key = f"{access.token}@{access.address}"
            if key not in self._shards:
                self._shards[key] = _Shard(access)
            up.append(self._shards[key])
        working = [shard for shard in up if time.monotonic() - shard.failed_at >= _AVOID_SECONDS]
        if working:
            return working[self._actor % len(working)]
        return min(up, key=lambda shard: shard.failed_at, default=None)

    def close(self) -> None:
        for shard in self._shards.values():
            shard.close()
