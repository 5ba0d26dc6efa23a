"""The operator's controls for a running device: the keyboard, and `onstage device` commands."""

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

KEYS = "space: emergency stop, c: clear stop, Enter: start, arrows: take over, t: keep control"
_KEY = re.compile(rb"\x1b[\[O][A-D]|.", re.DOTALL)
_ARROWS = {b"D": (0, -1), b"C": (0, 1), b"B": (1, -1), b"A": (1, 1)}
_POLL_SECONDS = 0.02
_PRESS_SECONDS = 0.55
"""How long a key counts as held. Terminals send no key-up, and repeat only after half a second."""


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
    """Reads the keys and the switch files on its own thread, so the control loop never blocks.

    Attributes:
        go: whether a person has given the go-ahead since this was last set to False.
    """

    def __init__(self, switches: Switches, limits: Limits, keys: int | None) -> None:
        self.name, self.go = switches.name, False
        self._switches, self._limits, self._keys = switches, limits, keys
        self._unsaved_latch, self._saved_latch = "", switches.latched()
        self._keeps_control, self._selected_element = False, 0
        self._pushes: dict[int, tuple[int, float]] = {}
        self._closed = False
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    @property
    def latched(self) -> str:
        """The reason for the latched stop, which only a person can clear, or "" for none."""
        return self._unsaved_latch or self._saved_latch

    def latch(self, reason: str) -> None:
        if not self.latched:
            self._unsaved_latch = reason

    def action(self) -> Array | None:
        """The action from the keyboard, if a person has taken over."""
        if not (self._pushes or self._keeps_control):
            return None
        limits, action = self._limits, np.array(self._limits.rest)
        for element, (direction, _) in self._pushes.items():
            action[element] = (limits.high if direction > 0 else limits.low)[element]
        return action

    def _watch(self) -> None:
        while not self._closed:
            if self._keys is None:
                time.sleep(_POLL_SECONDS)
            elif select.select([self._keys], [], [], _POLL_SECONDS)[0]:
                self._read_keys(self._keys)
            now = time.monotonic()
            self._pushes = {i: push for i, push in self._pushes.items() if push[1] > now}
            self._sync()

    def _sync(self) -> None:
        with contextlib.suppress(OSError):  # It then stays latched in memory.
            if reason := self._unsaved_latch:
                self._switches.latch(reason)
                self._saved_latch, self._unsaved_latch = reason, ""
            self._saved_latch = self._switches.latched()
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
            # Latch even if it seems latched already: another process may have just cleared it.
            self._unsaved_latch = "space was pressed"
        elif key == b"c":
            with contextlib.suppress(OSError):
                self._switches.clear()
            self._unsaved_latch = ""
        elif key in (b"\n", b"\r"):
            self.go = True
        elif key == b"t":
            self._keeps_control = not self._keeps_control
            log.info("%s control.", "You have" if self._keeps_control else "The policy has")
        elif key.isdigit() and int(key) < self._limits.rest.size:
            self._selected_element = int(key)
            log.info(
                "Left and right move action element %d. Up and down move the next element.",
                self._selected_element,
            )
        elif len(key) > 1:
            offset, direction = _ARROWS[key[-1:]]
            if (element := self._selected_element + offset) < self._limits.rest.size:
                self._pushes = self._pushes | {
                    element: (direction, time.monotonic() + _PRESS_SECONDS)
                }

    def close(self) -> None:
        self._closed = True
        self._thread.join()
        self._sync()
