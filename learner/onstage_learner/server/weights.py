"""The newest policy, for actors to wait on."""

import threading
import zlib

from onstage_protos.data.policy import PolicyData
from onstage_protos.v1 import learner_pb2

PIECE_BYTES = 1 << 20


class WeightsBoard:
    """Versions count up from `version`. Only the newest is kept, so a slow actor skips ahead."""

    def __init__(self, version: int) -> None:
        self.version = version
        self._newest: tuple[PolicyData, learner_pb2.Guidance | None] | None = None
        self._pieces: dict[bool, list[learner_pb2.WeightsPiece]] = {}
        """Of the newest, by whether they hold the graph. They are made when first asked for."""
        self._changed = threading.Condition()
        self.closed = False

    def publish(self, policy: PolicyData, guidance: learner_pb2.Guidance | None = None) -> None:
        with self._changed:
            self.version += 1
            self._newest, self._pieces = (policy, guidance), {}
            self._changed.notify_all()

    def newer_than(
        self, version: int, timeout: float, known_graph: str = ""
    ) -> list[learner_pb2.WeightsPiece]:
        """The pieces of a newer policy, or none if there is none in time.

        Args:
            known_graph: the digest of a graph that need not be sent.
        """
        with self._changed:
            self._changed.wait_for(
                lambda: self.closed or (self._newest and self.version > version), timeout
            )
            if self._newest is None or self.version <= version:
                return []
            policy, guidance = self._newest
            with_graph = policy.graph.digest != known_graph
            if with_graph not in self._pieces:
                self._pieces[with_graph] = _cut(policy.to_bytes(with_graph), self.version, guidance)
            return self._pieces[with_graph]

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()


def _cut(
    file: bytes, version: int, guidance: learner_pb2.Guidance | None
) -> list[learner_pb2.WeightsPiece]:
    slices = (file[start : start + PIECE_BYTES] for start in range(0, len(file), PIECE_BYTES))
    pieces = [
        learner_pb2.WeightsPiece(
            version=version, total_bytes=len(file), data=data, crc32=zlib.crc32(data)
        )
        for data in slices
    ]
    if guidance is not None:
        pieces[0].guidance.CopyFrom(guidance)
    return pieces
