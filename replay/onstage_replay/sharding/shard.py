"""A replay shard: a gateway and a Reverb server, which hold whatever tables a learner asks for."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np

from onstage_protos import PROTOCOL_VERSION
from onstage_protos.data.frames import check_frames, image_columns, packed_dtype
from onstage_protos.data.snippets import MAX_REQUEST_BYTES, snippet_dtype
from onstage_protos.data.specs import EnvSpec
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Identity
from onstage_protos.rpc.ports import bind, bind_grpc
from onstage_protos.rpc.servers import make_server
from onstage_protos.runtime.errors import OnstageError
from onstage_protos.runtime.processes import keep_memory_flat
from onstage_protos.v1 import replay_pb2, replay_pb2_grpc
from onstage_replay.gateway import Admission, Gateway
from onstage_replay.reverb.environment import uses_embedded_tables
from onstage_replay.rows import join_rows, split_rows
from onstage_replay.sharding.shard_archive import Outbox
from onstage_replay.store import Store
from onstage_replay.tables import TABLES

log = logging.getLogger("onstage.replay")

_CLAIM_SECONDS = 3.0
"""How long a learner keeps the shard after its last call."""


@dataclass
class _Lease:
    """What a shard holds for the one learner that it serves. Each set-up has a new `epoch`."""

    learner: int
    epoch: int
    store: Store
    gateway: Gateway
    admission: Admission
    outboxes: dict[str, Outbox]
    heard_at: float = 0.0


class Shard(replay_pb2_grpc.ShardServicer, replay_pb2_grpc.ReplayServicer):
    def __init__(self, log_file: Path) -> None:
        self._log_file = log_file
        self._lock = threading.Lock()
        self._lease: _Lease | None = None

    def Poll(
        self, request: replay_pb2.PollRequest, context: grpc.ServicerContext
    ) -> replay_pb2.ShardState:
        """Starts or renews the learner's lease, and reports what has arrived since last time."""
        if request.protocol_version != PROTOCOL_VERSION:
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"it speaks protocol {PROTOCOL_VERSION}, and not {request.protocol_version}. "
                "Install the same version of Onstage on both machines",
            )
        with self._lock:
            if self._lease and self._lease.learner != request.learner:
                if time.monotonic() < self._lease.heard_at + _CLAIM_SECONDS:
                    context.abort(grpc.StatusCode.ABORTED, "another learner is using it")
                self._end_lease()
            if self._lease and self._lease.epoch != request.epoch:
                self._end_lease()
            try:
                if self._lease:
                    self._lease.store.revive()
                elif request.HasField("setup"):
                    self._lease = self._set_up(request)
            except ValueError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"bad set-up: {error!s:.500}")
            except (OnstageError, OSError) as error:
                context.abort(grpc.StatusCode.INTERNAL, str(error))
            if not (lease := self._lease):
                return replay_pb2.ShardState()
            lease.heard_at = time.monotonic()
        lease.gateway.write_off(dict(request.written_off))
        counts, taken = lease.gateway.report()
        new_rows, room = {}, MAX_REQUEST_BYTES
        for table, outbox in lease.outboxes.items():
            new_rows[table] = outbox.take(room)
            room -= len(new_rows[table])
        return replay_pb2.ShardState(
            ready=True,
            epoch=lease.epoch,
            counts=counts,
            taken=[numbers._asdict() for numbers in taken],
            table_sizes=lease.store.recent_sizes(),
            new_rows=new_rows,
        )

    def _set_up(self, request: replay_pb2.PollRequest) -> _Lease:
        setup = request.setup
        spec = EnvSpec.model_validate_json(setup.spec_json)
        admission = Admission(spec, snippet_dtype(spec, setup.orders), setup.orders.algorithm.name)
        tables = TABLES.validate_json(setup.tables_json)
        store = Store(tables, self._log_file, embedded=uses_embedded_tables())
        log.info("Serving a learner, with the tables %s.", list(store.tables))
        gateway = Gateway(store, lambda ticket: (f"number {ticket.actor}", admission))
        gateway.write_off(dict(request.written_off))
        outboxes = {t.name: Outbox(t.max_size) for t in store.tables.values() if t.saved}
        store.copy_to |= {table: outbox.add for table, outbox in outboxes.items()}
        return _Lease(request.learner, secrets.randbits(64), store, gateway, admission, outboxes)

    def _leased_to(self, learner: int, context: grpc.ServicerContext) -> _Lease:
        lease = self._lease
        if not lease or lease.learner != learner:
            context.abort(grpc.StatusCode.NOT_FOUND, "this shard does not serve that learner")
        return lease

    def Insert(
        self, request: replay_pb2.InsertRequest, context: grpc.ServicerContext
    ) -> replay_pb2.InsertReply:
        return self._leased_to(request.ticket.learner, context).gateway.Insert(request, context)

    def Read(
        self, request: replay_pb2.ReadRequest, context: grpc.ServicerContext
    ) -> replay_pb2.ReadReply:
        lease = self._leased_to(request.learner, context)
        store, dtype = lease.store, lease.admission.dtype
        if request.table not in store.tables:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "there is no such table")
        count = min(request.count, max(1, MAX_REQUEST_BYTES // dtype.itemsize))
        if store.tables[request.table].max_times_sampled:
            count = min(count, store.sizes().get(request.table, 0))
        snippets, keys, chances = store.draw(request.table, count, packed_dtype(dtype))
        return replay_pb2.ReadReply(
            rows=join_rows(snippets), keys=keys.tolist(), chances=chances.tolist()
        )

    def Prioritize(
        self, request: replay_pb2.PrioritizeRequest, context: grpc.ServicerContext
    ) -> replay_pb2.PrioritizeReply:
        store = self._leased_to(request.learner, context).store
        if request.table not in store.tables or len(request.keys) != len(request.priorities):
            context.abort(
                grpc.StatusCode.INVALID_ARGUMENT, "it needs a table, and one priority for each key"
            )
        keys, priorities = np.array(request.keys, np.uint64), np.array(request.priorities)
        store.prioritize(request.table, keys, priorities)
        return replay_pb2.PrioritizeReply()

    def Restore(
        self, request: replay_pb2.RestoreRequest, context: grpc.ServicerContext
    ) -> replay_pb2.RestoreReply:
        lease = self._leased_to(request.learner, context)
        dtype = lease.admission.dtype
        if request.table not in lease.outboxes:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "it needs a saved table")
        try:
            snippets = split_rows(request.rows, packed_dtype(dtype))
            for name in image_columns(dtype):
                for packed in snippets[name]:
                    check_frames(packed, dtype[name].shape)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"bad snippets: {error}")
        lease.store.load(request.table, snippets)
        return replay_pb2.RestoreReply()

    def TakeNew(
        self, request: replay_pb2.TakeNewRequest, context: grpc.ServicerContext
    ) -> replay_pb2.TakeNewReply:
        backlog = self._leased_to(request.learner, context).store.backlog
        count = min(request.count, backlog.size)
        return replay_pb2.TakeNewReply(count=count if backlog.take(count, 0) else 0)

    def Expire(
        self, request: replay_pb2.ExpireRequest, context: grpc.ServicerContext
    ) -> replay_pb2.ExpireReply:
        store = self._leased_to(request.learner, context).store
        held, unused = store.remove_expired(request.oldest, request.keep)
        return replay_pb2.ExpireReply(held=held, unused=[part._asdict() for part in unused])

    def _end_lease(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            lease.store.close()

    def close(self) -> None:
        with self._lock:
            self._end_lease()


@contextlib.contextmanager
def serving_shard(listen: Address, identity: Identity, log_file: Path) -> Iterator[Address]:
    """Yields the shard's address. A missing token or certificate is made beside the log file."""
    identity = identity.to_listen_on(listen, log_file.parent / "secrets")
    keep_memory_flat()
    shard = Shard(log_file)
    server = make_server(identity, ("onstage.v1.Shard", "onstage.v1.Replay"))
    replay_pb2_grpc.add_ShardServicer_to_server(shard, server)
    replay_pb2_grpc.add_ReplayServicer_to_server(shard, server)
    address = bind(lambda where: bind_grpc(server, identity.certificate, where), listen, None)
    server.start()
    try:
        yield address
    finally:
        server.stop(0).wait(2)
        shard.close()
