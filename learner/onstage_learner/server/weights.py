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
        self._pieces: list[learner_pb2.WeightsPiece] = []
        self._changed = threading.Condition()
        self._closed = False

    def publish(self, policy: PolicyData, guidance: learner_pb2.Guidance | None = None) -> None:
        file, version = policy.to_bytes(), self.version + 1
        slices = (file[start : start + PIECE_BYTES] for start in range(0, len(file), PIECE_BYTES))
        pieces = [
            learner_pb2.WeightsPiece(
                version=version, total_bytes=len(file), data=data, crc32=zlib.crc32(data)
            )
            for data in slices
        ]
        if guidance is not None:
            pieces[0].guidance.CopyFrom(guidance)
        with self._changed:
            self.version, self._pieces = version, pieces
            self._changed.notify_all()

    def newer_than(self, version: int, timeout: float) -> list[learner_pb2.WeightsPiece]:
        """The pieces of a newer policy, or none if there is none in time."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or (self._pieces and self.version > version), timeout
            )
            return self._pieces if self.version > version else []

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
