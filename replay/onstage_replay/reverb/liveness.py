"""Tells a frozen process from a slow one, by the states of its threads in /proc."""

import contextlib
from pathlib import Path

PATIENCE_SECONDS = {"stopped": 4.0, "asleep": 30.0, "busy": 300.0}
"""How long a process in each state may leave a call unanswered before it counts as frozen."""


def state_of(pid: int) -> str:
    """A key of `PATIENCE_SECONDS`. Waiting for a core, or for the disk, is being busy."""
    letters = set()
    for thread in Path(f"/proc/{pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # The thread has just ended.
            letters.add(thread.read_bytes().rpartition(b")")[2].split()[0])
    if letters & {b"T", b"t"}:
        return "stopped"
    return "asleep" if letters == {b"S"} else "busy"


class Silence:
    """The time for which a process has not answered.

    It is added up from the caller's ticks, and not read from a clock, so time in which the caller
    could not run either (Ctrl-Z, a suspended job, a machine deep in swap) does not count.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._patience_used = 0.0

    def is_frozen_after(self, tick_seconds: float) -> bool:
        self._patience_used += tick_seconds / PATIENCE_SECONDS[state_of(self._pid)]
        return self._patience_used >= 1
