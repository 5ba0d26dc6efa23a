"""Hands policies to a supervisor's actors, so that each crosses the network once for a machine."""

import contextlib
import socket
import threading
from collections.abc import Callable, Sequence

from onstage_protos.runtime.pipes import Pipe, PipeClosed
from onstage_protos.v1.learner_pb2 import WeightsPiece, WeightsRequest

WeightsSource = Callable[[WeightsRequest], Sequence[WeightsPiece] | None]
"""Answers as the learner's `GetWeights` does, or with None if it can't. Many threads call it."""


class WeightsRelay:
    """The supervisor's side.

    Attributes:
        door: a socket for actors to inherit. For each join, an actor sends a new pipe through it.
    """

    def __init__(self, source: WeightsSource) -> None:
        self._source = source
        inside, self.door = socket.socketpair(type=socket.SOCK_DGRAM)
        threading.Thread(target=self._take_pipes, args=(inside,), daemon=True).start()

    def _take_pipes(self, inside: socket.socket) -> None:
        with inside, contextlib.suppress(OSError):
            while descriptors := socket.recv_fds(inside, 1, 1)[1]:
                pipe = Pipe.inherited(descriptors[0])
                threading.Thread(target=self._answer, args=(pipe,), daemon=True).start()

    def _answer(self, pipe: Pipe) -> None:
        with contextlib.closing(pipe), contextlib.suppress(PipeClosed):
            while True:
                pieces = self._source(WeightsRequest.FromString(pipe.receive()))
                pipe.send(None if pieces is None else [p.SerializeToString() for p in pieces])

    def close(self) -> None:
        with self.door, contextlib.suppress(OSError):
            self.door.send(b".")  # With no pipe, it ends the thread.


class RelayedWeights:
    """An actor's side, for one join. It is a `WeightsSource` for one thread."""

    def __init__(self, door: socket.socket) -> None:
        ours, theirs = socket.socketpair()
        self._pipe = Pipe(ours)
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(door, [b"."], [theirs.fileno()])

    def __call__(self, request: WeightsRequest) -> list[WeightsPiece] | None:
        try:
            self._pipe.send(request.SerializeToString())
            pieces = self._pipe.receive()
        except PipeClosed:
            return None
        return None if pieces is None else [WeightsPiece.FromString(piece) for piece in pieces]

    def close(self) -> None:
        self._pipe.close()
