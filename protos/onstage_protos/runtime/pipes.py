"""Messages between two of a run's processes on one machine: JSON, with arrays and bytes in it.

A frame is the length of the JSON, the JSON, and then the raw content of each array.
"""

import functools
import json
import math
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]
Allocate = Callable[[int], Frame]

_LENGTH = struct.Struct("<Q")
_RAW = "\0raw"
_ALIGNMENT = 64
_WORTH_JOINING = 1 << 20
_WAIT_SECONDS = 0.05


class PipeClosed(Exception):
    """The other process has gone."""


def new_frame(size: int) -> Frame:
    return np.empty(size, np.uint8)


@functools.lru_cache(64)
def _describe(dtype: np.dtype[Any]) -> str:
    if dtype.fields is None:
        return json.dumps(dtype.str)
    fields = [(name, of.base.str, of.shape, at) for name, (of, at, *_) in dtype.fields.items()]
    return json.dumps([fields, dtype.itemsize])


@functools.lru_cache(64)
def _dtype(description: str) -> np.dtype[Any]:
    if isinstance(described := json.loads(description), str):
        return np.dtype(described)
    fields, size = described
    layout: Any = {
        "names": [name for name, *_ in fields],
        "formats": [(base, tuple(shape)) for _, base, shape, _ in fields],
        "offsets": [offset for *_, offset in fields],
        "itemsize": size,
    }
    return np.dtype(layout)


def encode(message: Any) -> list[Any]:
    """The parts of a frame. They share the memory of the message's arrays."""
    parts: list[Any] = []
    size = 0

    def set_aside(value: Any) -> Any:
        nonlocal size
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            content, kind = np.frombuffer(value, np.uint8), None
        elif isinstance(value, np.ndarray):
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            kind = _describe(value.dtype)
        else:
            raise TypeError(f"a {type(value).__name__} can't be sent to another process")
        start, padding = size, bytes(-len(content) % _ALIGNMENT)
        parts.extend((content, padding))
        size += len(content) + len(padding)
        return {_RAW: [start, kind, value.shape if kind else len(value)]}

    text = json.dumps(message, default=set_aside).encode()
    text += b" " * (-(_LENGTH.size + len(text)) % _ALIGNMENT)
    return [_LENGTH.pack(len(text)), text, *parts]


def decode(frame: Frame) -> Any:
    """The message's arrays share the frame's memory, and its tuples have become lists."""
    end_of_text = _LENGTH.size + _LENGTH.unpack_from(frame.data)[0]
    contents = frame[end_of_text:]

    def put_back(value: dict[str, Any]) -> Any:
        if _RAW not in value:
            return value
        start, kind, shape = value[_RAW]
        if kind is None:
            return contents[start : start + shape].tobytes()
        return np.frombuffer(contents.data, _dtype(kind), math.prod(shape), start).reshape(shape)

    return json.loads(frame[_LENGTH.size : end_of_text].tobytes(), object_hook=put_back)


class Pipe:
    """One end of a pair of sockets. Any thread may send, and one at a time may receive.

    Args:
        while_waiting: is called 20 times a second while the other end holds a message up. It may
            raise, which leaves the pipe unusable.
    """

    def __init__(self, end: socket.socket, while_waiting: Callable[[], None] | None = None) -> None:
        self._end = end
        self._while_waiting = while_waiting or (lambda: None)
        self._sending = threading.Lock()
        end.settimeout(while_waiting and _WAIT_SECONDS)

    @classmethod
    def inherited(cls, descriptor: int) -> Self:
        end = socket.socket(fileno=descriptor)
        end.set_inheritable(False)
        return cls(end)

    def fileno(self) -> int:
        return self._end.fileno()

    def send(self, message: Any) -> None:
        parts: Sequence[Any] = encode(message)
        size = sum(map(len, parts))
        parts = [_LENGTH.pack(size), *parts]
        with self._sending:
            for part in [b"".join(parts)] if size < _WORTH_JOINING else parts:
                self._move(self._end.send, memoryview(part))

    def receive(self) -> Any:
        return decode(self.receive_frame())

    def receive_frame(self, allocate: Allocate = new_frame) -> Frame:
        length = bytearray(_LENGTH.size)
        self._move(self._end.recv_into, memoryview(length))
        frame = allocate(_LENGTH.unpack(length)[0])
        self._move(self._end.recv_into, frame.data)
        return frame

    def _move(self, transfer: Callable[[memoryview], int], left: memoryview) -> None:
        while left:
            try:
                moved = transfer(left)
            except TimeoutError:
                self._while_waiting()
                continue
            except OSError as error:
                raise PipeClosed from error
            if not moved:
                raise PipeClosed
            left = left[moved:]

    def close(self) -> None:
        self._end.close()
