"""Taking each request of snippets to a gateway: the learner's own, or a shard's."""

import logging
import threading
import time
from collections.abc import Sequence
from functools import partial

import grpc

from onstage_actors.client.connection import Connection, Dismissed
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2, replay_pb2, replay_pb2_grpc

log = logging.getLogger("onstage.actor")

_SHUN_SECONDS = 30.0
_PAUSE_SECONDS = 0.25


class _Shard:
    def __init__(self, access: learner_pb2.ShardAccess) -> None:
        self.address = Address.parse(access.address)
        self.failed_at = -_SHUN_SECONDS
        self._token = Token.parse(access.token) if access.token else None
        self._channel: grpc.Channel | None = None

    def insert(self, request: replay_pb2.InsertRequest) -> bool:
        if self._channel is None:
            self._channel = open_channel(self.address, identify(self.address, self._token))
            self._stub = replay_pb2_grpc.ReplayStub(self._channel)
        return self._stub.Insert(request, 60.0).stored

    def hang_up(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None


class Writer:
    """For one thread.

    A request that was on its way to a shard when it failed may have been stored there, so it is
    not sent to another.
    """

    def __init__(
        self, connection: Connection, joined: learner_pb2.JoinReply, over: threading.Event
    ) -> None:
        self._connection = connection
        self._joined = joined
        self._over = over
        self._shards: dict[str, _Shard] = {}
        self._up: Sequence[learner_pb2.ShardAccess] = ()

    def hear(self, up: Sequence[learner_pb2.ShardAccess]) -> None:
        """Takes the shards that are up, from any thread."""
        self._up = up

    def deliver(self, request: replay_pb2.InsertRequest) -> None:
        """Returns once its snippets are stored or lost."""
        if request.table in self._joined.sharded_tables:
            while not self._try_a_shard(request):
                self._over.wait(_PAUSE_SECONDS)
        else:
            insert = partial(self._connection.replay.Insert, request, **self._connection.options)
            while not self._connection.persist(insert, self._over).stored:
                pass  # The gateway has waited a while already.

    def _try_a_shard(self, request: replay_pb2.InsertRequest) -> bool:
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
                    raise ConnectionError("the learner has lost it")
            return True
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InputError(
                    f"the shard at {shard.address} refused: {error.details()}"
                ) from None
            may_have_arrived |= error.code() != grpc.StatusCode.NOT_FOUND
            cause = error.details()
        except (OSError, InputError) as error:
            cause = str(error)
        if time.monotonic() - shard.failed_at >= _SHUN_SECONDS:
            log.warning("Can't use the shard at %s: %s", shard.address, cause)
        shard.hang_up()
        shard.failed_at = time.monotonic()
        return may_have_arrived

    def _choose(self) -> _Shard | None:
        """Actors are numbered in a row, which spreads them evenly over the shards that work."""
        up = []
        for access in self._up:
            key = f"{access.token}@{access.address}"
            up.append(self._shards.get(key) or self._shards.setdefault(key, _Shard(access)))
        trusted = [shard for shard in up if time.monotonic() - shard.failed_at >= _SHUN_SECONDS]
        if trusted:
            return trusted[self._joined.ticket.actor % len(trusted)]
        return min(up, key=lambda shard: shard.failed_at, default=None)

    def close(self) -> None:
        for shard in self._shards.values():
            shard.hang_up()
