"""The shared memory of a live game, in the layout of the geometry-dash-rl mod, version 3."""

import _posixshmem  # multiprocessing's wrapper would delete the segment when a reader exits.
import contextlib
import errno
import fcntl
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from onstage_envs.tasks.dash.frames import FRAME_SIZE
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

VERSION = 3
CAPACITY = 512
RESET = 1
"""The bit of `control` that asks for a new attempt."""

SLOT = np.dtype(
    [
        ("tick", "<u4"),
        ("frame", "<f4", (FRAME_SIZE,)),
        *[(name, "u1") for name in ("input", "level_done", "dead", "pad")],
        ("episode", "<u4"),
        ("more_pad", "u1", (4,)),
    ]
)
LAYOUT = np.dtype(
    [
        ("version", "<u4"),
        ("tick", "<u4"),
        ("obs_dim", "<u2"),
        ("capacity", "<u2"),
        *[(name, "<u4") for name in ("write_index", "dropped", "episode")],
        ("frame", "<f4", (FRAME_SIZE,)),  # May be read half-written, so only the ring is used.
        *[(name, "u1") for name in ("action", "control", "input", "level_done")],
        ("reserved", "u1", (8,)),
        ("ring", SLOT, (CAPACITY,)),
    ]
)

OWN_PREFIX = "/onstage-dash-"
"""Begins the names of the games that an actor starts."""

_MARK = b"onstage\0"
"""Onstage's games write this in the reserved bytes of their segments."""
_WRAP = 1 << 32


class Segment:
    """`fields` is a view of all of it, by the names in LAYOUT."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name = name
        self._descriptor = descriptor
        self._identity = os.fstat(descriptor).st_ino
        self.fields: Array = np.frombuffer(mmap.mmap(descriptor, LAYOUT.itemsize), LAYOUT)[0]

    @classmethod
    def create(cls, name: str) -> Self:
        """Creates the segment for a game, or takes over one that a killed game has left behind."""
        with contextlib.ExitStack() as on_failure:
            descriptor = _open(name, os.O_CREAT)
            on_failure.callback(os.close, descriptor)
            if os.fstat(descriptor).st_size and not _is_marked(descriptor):
                raise InputError(
                    f"{name} is another program's shared memory. Choose another --name, or if "
                    f"that program has gone, delete /dev/shm{name}"
                )
            if not _lock(fcntl.lockf, descriptor):  # Held until it closes the segment anywhere.
                raise InputError(f"another game is publishing on {name}. Choose another --name")
            try:
                if not os.fstat(descriptor).st_size:  # macOS lets it be sized only once.
                    os.ftruncate(descriptor, LAYOUT.itemsize)
                if hasattr(os, "posix_fallocate"):  # Or a full /dev/shm would be a SIGBUS later.
                    os.posix_fallocate(descriptor, 0, LAYOUT.itemsize)
            except OSError as error:
                unlink(name)
                raise InputError(f"can't make the shared memory {name}: {error.strerror}") from None
            segment = cls(name, descriptor)
            on_failure.pop_all()
        for field in ("version", "write_index", "dropped", "action", "control"):
            segment.fields[field] = 0
        segment.fields["reserved"] = np.frombuffer(_MARK, np.uint8)
        segment.fields["capacity"] = CAPACITY
        segment.fields["version"] = VERSION
        return segment

    @classmethod
    def attach(cls, name: str, drive: bool) -> Self | None:
        """None while there is no such segment, or it is still being set up.

        Args:
            drive: to press the button, which only one process at a time may.
        """
        try:
            descriptor = _open(name)
        except FileNotFoundError:
            return None
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(os.close, descriptor)
            size = os.fstat(descriptor).st_size
            if size < 4:
                return None
            with mmap.mmap(descriptor, 4) as start:
                version = int.from_bytes(start[:4], "little")
            if not version:
                return None
            _require(name, "layout version", version, VERSION)
            _require(name, "size in bytes", min(size, LAYOUT.itemsize), LAYOUT.itemsize)
            if drive and not _lock(fcntl.flock, descriptor):
                raise InputError(f"another actor is playing the game on {name}")
            segment = cls(name, descriptor)
            unless_kept.pop_all()
        return segment

    def is_current(self) -> bool:
        """Whether the name still refers to this segment."""
        try:
            descriptor = _open(self.name)
        except FileNotFoundError:
            return False
        try:
            return os.fstat(descriptor).st_ino == self._identity
        finally:
            os.close(descriptor)

    def has_publisher(self) -> bool:
        """Whether one of Onstage's games is alive on it. Other games never say so."""
        return _is_published(self._descriptor)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The mapping holds a copy of the descriptor.
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)


class RingReader:
    """Reads the ring of frames, starting with the next frame that is written.

    Attributes:
        lost: frames that the last `read` found overwritten.
        restarted: whether the last `read` found the game counting from zero again.
    """

    def __init__(self, segment: Segment) -> None:
        self.lost = 0
        self.restarted = False
        self._name, self._fields = segment.name, segment.fields
        self._ring = segment.fields["ring"]
        self._next = self.written()

    def written(self) -> int:
        return int(self._fields["write_index"])

    def is_caught_up(self) -> bool:
        return self.written() == self._next

    def read(self) -> Array:
        """Copies of the new slots, oldest first. None of them is torn."""
        fields, end = self._fields, self.written()
        if fields["version"] not in (0, VERSION) or fields["capacity"] not in (0, CAPACITY):
            _require(self._name, "layout version", int(fields["version"]), VERSION)
            _require(self._name, "ring capacity", int(fields["capacity"]), CAPACITY)
        behind, self._next = (end - self._next) % _WRAP, end
        self.restarted = behind >= _WRAP // 2
        behind = 0 if self.restarted else behind
        count = min(behind, CAPACITY)
        slots = self._copy(end - count, end)
        # The game has gone on writing meanwhile, and may be in the middle of one more slot.
        spoiled = (self.written() - end) % _WRAP + 1 + count - CAPACITY
        slots = slots[max(0, spoiled) :]
        self.lost = behind - len(slots)
        return slots

    def _copy(self, start: int, end: int) -> Array:
        if end - start == 1:  # The usual case. Indexing by an array takes ten times as long.
            return self._ring[start % CAPACITY :][:1].copy()
        return self._ring[np.arange(start, end) % CAPACITY]


def unlink(name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _posixshmem.shm_unlink(name)


def sweep() -> None:
    """Removes the segments that are left when an actor and its games are all killed at once."""
    for path in Path("/dev/shm").glob(f"{OWN_PREFIX[1:]}*"):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            if path.stat().st_size and not _is_published(file.fileno()):
                path.unlink()


def _open(name: str, flags: int = 0) -> int:
    try:
        return _posixshmem.shm_open(name, os.O_RDWR | flags, 0o600)
    except PermissionError:
        raise InputError(f"the shared memory {name} belongs to another user") from None
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise InputError(f"the name {name} is too long. macOS allows 31 characters") from None


def _is_marked(descriptor: int) -> bool:
    if os.fstat(descriptor).st_size < LAYOUT.itemsize:
        return False
    with mmap.mmap(descriptor, LAYOUT.itemsize) as memory:
        return np.frombuffer(memory[:], LAYOUT)["reserved"].tobytes() == _MARK


def _is_published(descriptor: int) -> bool:
    return not _lock(lambda *_: os.lockf(descriptor, os.F_TEST, 0), descriptor)


def _lock(lock: Callable[[int, int], object], descriptor: int) -> bool:
    try:
        lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)  # macOS can't lock shared memory.
    return True


def _require(name: str, what: str, theirs: int, ours: int) -> None:
    if theirs != ours:
        raise InputError(f"the game on {name} has {what} {theirs}, and Onstage speaks {ours}")
