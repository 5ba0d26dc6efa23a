"""Members that share no folder: each serves its entries, on the port that its actors use."""

from collections.abc import Iterator

import grpc

from onstage_learner.population.entries import Entries
from onstage_learner.server.weights import PIECE_BYTES
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import population_pb2, population_pb2_grpc

_LOG_SECONDS, _ENTRY_SECONDS = 5.0, 120.0
_MAX_ENTRY_BYTES = 8 << 30


class PopulationService(population_pb2_grpc.PopulationServicer):
    def __init__(self, entries: Entries, index: int) -> None:
        self._entries, self._index = entries, index

    def GetLog(
        self, request: population_pb2.LogRequest, context: grpc.ServicerContext
    ) -> population_pb2.Log:
        return population_pb2.Log(policy_idx=self._index, lines=self._entries.read_log())

    def GetEntry(
        self, request: population_pb2.EntryRequest, context: grpc.ServicerContext
    ) -> Iterator[population_pb2.EntryPiece]:
        try:
            data = self._entries.read_entry(request.steps)
        except OSError:
            context.abort(grpc.StatusCode.NOT_FOUND, "it has no such entry")
        for start in range(0, len(data), PIECE_BYTES):
            yield population_pb2.EntryPiece(data=data[start : start + PIECE_BYTES])


class RemoteEntries:
    """Reads a peer's entries over gRPC, with the methods of `Entries`. Failures raise OSError.

    Attributes:
        index: the peer's `pbt.policy_idx`, once it has answered.
    """

    def __init__(self, address: Address, token: Token | None) -> None:
        self.address, self._token = address, token
        self.index: int | None = None

    def _channel(self) -> grpc.Channel:
        try:
            return open_channel(self.address, identify(self.address, self._token))
        except InputError as error:
            raise OSError(str(error)) from None

    def read_log(self) -> bytes:
        with self._channel() as channel:
            ask = population_pb2_grpc.PopulationStub(channel).GetLog
            try:
                log = ask(population_pb2.LogRequest(), _LOG_SECONDS)
            except grpc.RpcError as error:
                raise OSError(error.details()) from None
        self.index = log.policy_idx
        return log.lines

    def read_entry(self, steps: int) -> bytes:
        data, request = bytearray(), population_pb2.EntryRequest(steps=steps)
        with self._channel() as channel:
            ask = population_pb2_grpc.PopulationStub(channel).GetEntry
            try:
                for piece in ask(request, _ENTRY_SECONDS):
                    data += piece.data
                    if len(data) > _MAX_ENTRY_BYTES:
                        raise OSError("its entry is over 8 GiB")
            except grpc.RpcError as error:
                raise OSError(error.details()) from None
        return bytes(data)
