"""Fetches each policy from the learner once, for all the actors of one command."""

import threading

import grpc

from onstage_protos.data.policy import MAX_POLICY_BYTES
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import WeightsPiece, WeightsRequest
from onstage_protos.v1.learner_pb2_grpc import LearnerStub

FETCH_SECONDS = 600.0


def _alike(one: WeightsRequest, other: WeightsRequest) -> bool:
    return (one.ticket.learner, one.have_graph) == (other.ticket.learner, other.have_graph)


class SharedWeights:
    """A `WeightsSource`. After a failure each actor asks the learner itself, and learns why."""

    def __init__(self, address: Address, token: Token | None) -> None:
        self._address, self._token = address, token
        self._channel: grpc.Channel | None = None
        self._changed = threading.Condition()
        self._fetching: WeightsRequest | None = None
        self._answered = WeightsRequest()
        self._pieces: list[WeightsPiece] | None = None
        """The learner's answer to `_answered`."""

    def __call__(self, request: WeightsRequest) -> list[WeightsPiece] | None:
        with self._changed:
            if self._has_answer_to(request):
                return self._pieces
            if under_way := self._fetching:
                if not _alike(under_way, request) or under_way.have_version > request.have_version:
                    return None
                self._changed.wait()
                if self._pieces is None or self._has_answer_to(request):
                    return self._pieces
                return []
            self._fetching = request
        pieces = None
        try:
            pieces = self._fetch(request)
        finally:
            with self._changed:
                self._answered, self._pieces, self._fetching = request, pieces, None
                self._changed.notify_all()
        return pieces

    def _has_answer_to(self, request: WeightsRequest) -> bool:
        is_newer = bool(self._pieces and self._pieces[0].version > request.have_version)
        return is_newer and _alike(self._answered, request)

    def _fetch(self, request: WeightsRequest) -> list[WeightsPiece] | None:
        pieces, size = [], 0
        try:
            if self._channel is None:
                self._channel = open_channel(self._address, identify(self._address, self._token))
            for piece in LearnerStub(self._channel).GetWeights(request, timeout=FETCH_SECONDS):
                pieces.append(piece)
                if (size := size + piece.ByteSize()) > 2 * MAX_POLICY_BYTES:
                    return None
        except (grpc.RpcError, OSError, InputError, ValueError):
            self.close()
            return None
        return pieces

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()
