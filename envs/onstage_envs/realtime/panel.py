"""What a person can do to a running device, from the keyboard or with `onstage device`."""

import contextlib
import logging
import os
import re
import select
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator

import numpy as np

from onstage_envs.realtime.limits import Limits
from onstage_envs.realtime.switches import Switches
from onstage_protos.data.spaces import Array

log = logging.getLogger("onstage.device")

KEYS = "space: emergency stop, c: clear it, Enter: go on, arrows: take over, t: keep control"
_KEY = re.compile(rb"\x1b[\[O][A-D]|.", re.DOTALL)
_ARROWS = {b"D": (0, -1), b"C": (0, 1), b"B": (1, -1), b"A": (1, 1)}
_LOOK_SECONDS = 0.02
_PRESS_SECONDS = 0.55
"""A terminal never says that a key is up, and waits half a second before it repeats one."""


@contextlib.contextmanager
def keyboard() -> Iterator[int | None]:
    """A descriptor that gives each key as it is pressed, if this process has a terminal."""
    try:
        terminal = sys.stdin.fileno()
        before = termios.tcgetattr(terminal) if os.tcgetpgrp(terminal) == os.getpgrp() else None
    except (OSError, ValueError, AttributeError, termios.error):
        before = None
    if before is None:
        yield None
        return
    tty.setcbreak(terminal)
    try:
        yield terminal
    finally:
        with contextlib.suppress(termios.error):  # It has been closed.
            termios.tcsetattr(terminal, termios.TCSANOW, before)


class Panel:
    """Its own thread reads the keys and the files, so that the control loop touches neither.

    Attributes:
        go: whether a person has said to go on, since it was last set to False.
    """

    def __init__(self, switches: Switches, limits: Limits, keys: int | None) -> None:
        self.name, self.go = switches.name, False
        self._switches, self._limits, self._keys = switches, limits, keys
        self._unsaved, self._saved = "", switches.latched()
        self._keeps_control, self._first = False, 0
        self._pushes: dict[int, tuple[int, float]] = {}
        self._closed = False
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    @property
    def latched(self) -> str:
        """Why the device may not move until a person clears it, if it may not."""
        return self._unsaved or self._saved

    def latch(self, reason: str) -> None:
        self._unsaved = self._unsaved if self.latched else reason

    def action(self) -> Array | None:
        """The keyboard's, if a person has taken over."""
        if not (self._pushes or self._keeps_control):
            return None
        limits, action = self._limits, np.array(self._limits.rest)
        for element, (way, _) in self._pushes.items():
            action[element] = (limits.high if way > 0 else limits.low)[element]
        return action

    def _watch(self) -> None:
        while not self._closed:
            if self._keys is None:
                time.sleep(_LOOK_SECONDS)
            elif select.select([self._keys], [], [], _LOOK_SECONDS)[0]:
                self._read_keys(self._keys)
            now = time.monotonic()
            self._pushes = {i: push for i, push in self._pushes.items() if push[1] > now}
            self._sync()

    def _sync(self) -> None:
        with contextlib.suppress(OSError):  # It then stays latched in memory.
            if reason := self._unsaved:
                self._switches.latch(reason)
                self._saved, self._unsaved = reason, ""
            self._saved = self._switches.latched()
            if self._switches.take_go():
                self.go = True

    def _read_keys(self, keys: int) -> None:
        typed = b""
        with contextlib.suppress(OSError):
            typed = os.read(keys, 256)
        if not typed:
            self._keys = None
            self.latch("its terminal has gone")
        for key in _KEY.findall(typed):
            self._press(key)

    def _press(self, key: bytes) -> None:
        if key == b" ":
            self._unsaved = "space was pressed"  # Even if it seems latched: it may just be cleared.
        elif key == b"c":
            with contextlib.suppress(OSError):
                self._switches.clear()
            self._unsaved = ""
        elif key in (b"\n", b"\r"):
            self.go = True
        elif key == b"t":
            self._keeps_control = not self._keeps_control
            log.info("%s control.", "You have" if self._keeps_control else "The policy has")
        elif key.isdigit() and int(key) < self._limits.rest.size:
            self._first = int(key)
            log.info("Left and right move element %d, and up and down the next.", self._first)
        elif len(key) > 1:
            offset, way = _ARROWS[key[-1:]]
            if (element := self._first + offset) < self._limits.rest.size:
                self._pushes = self._pushes | {element: (way, time.monotonic() + _PRESS_SECONDS)}

    def close(self) -> None:
        self._closed = True
        self._thread.join()
        self._sync()
