"""A rank's link to the learner's process. The first rank passes all that it hears to the others."""

import contextlib
import threading
from typing import Any

import torch
from torch import distributed

from onstage_learner.housekeeping import RunOver
from onstage_learner.models.ranks import collective
from onstage_protos.runtime.pipes import Allocate, Frame, Pipe, PipeClosed, decode, new_frame


def pinned_frame(size: int) -> Frame:
    """A GPU copies from such memory directly. Torch reuses it once the frame is freed."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


class Link:
    """That of a rank other than the first: it hears what the first does, and is not heard.

    Attributes:
        allocate: makes the memory that a message arrives in.
        over: set once the run has ended.
    """

    def __init__(self) -> None:
        self.allocate: Allocate = new_frame
        self.over = threading.Event()

    def send(self, *message: Any) -> None:
        pass

    def receive(self) -> list[Any]:
        size = torch.zeros(1, dtype=torch.int64)
        collective(distributed.broadcast, size, 0)
        frame = self.allocate(int(size))
        collective(distributed.broadcast, torch.from_numpy(frame), 0)
        return decode(frame)


class FirstLink(Link):
    """The first rank's, over two pipes.

    Attributes:
        finished: whether the run has ended as it should, once it is `over`.
    """

    def __init__(self, calls: Pipe, ahead: Pipe, has_others: bool) -> None:
        super().__init__()
        self.finished = False
        self._calls, self._has_others = calls, has_others
        self._batches: dict[int, Frame] = {}
        self._arrived = threading.Condition()
        threading.Thread(target=self._receive_ahead, args=(ahead,), daemon=True).start()

    def _receive_ahead(self, ahead: Pipe) -> None:
        with contextlib.suppress(PipeClosed):
            while (number := ahead.receive()) is not None:
                frame = ahead.receive_frame(self._allocate)
                with self._arrived:
                    # The one before may have been promised, and not yet taken. No older one can be.
                    self._batches.pop(number - 2, None)
                    self._batches[number] = frame
                    self._arrived.notify()
            self.finished = True
        with self._arrived:
            self.over.set()
            self._arrived.notify()

    def _allocate(self, size: int) -> Frame:
        return self.allocate(size)

    def send(self, *message: Any) -> None:
        try:
            self._calls.send(message)
        except PipeClosed:
            raise RunOver from None

    def receive(self) -> list[Any]:
        try:
            frame = self._calls.receive_frame(self.allocate)
        except PipeClosed:
            raise RunOver from None
        if (message := decode(frame))[0] == "sent_ahead":
            frame = self._batch_numbered(message[1])
            message = decode(frame)
        if self._has_others:
            collective(distributed.broadcast, torch.tensor([len(frame)]), 0)
            collective(distributed.broadcast, torch.from_numpy(frame), 0)
        return message

    def _batch_numbered(self, wanted: int) -> Frame:
        with self._arrived:
            self._arrived.wait_for(lambda: wanted in self._batches or self.over.is_set())
            if wanted not in self._batches:
                raise RunOver
            return self._batches.pop(wanted)
