"""Waiting for actors to close their envs, which may hold files, licences or simulators."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger("onstage.actor")

_HURRIED_SECONDS = 1.5
"""Leaves time to exit within 5 s of Ctrl-C."""
_SILENT_SECONDS = 3.0


def await_closing(closed: Callable[[], bool], patience: float, hurry: Callable[[], bool]) -> None:
    """Waits until `closed()` is true, for at most `patience` + 1.5 seconds.

    Once `hurry()` is true, it waits for at most 1.5 seconds more.
    """
    started, logged = time.monotonic(), False
    deadline = started + patience + _HURRIED_SECONDS
    while not closed() and (now := time.monotonic()) < deadline:
        if hurry():
            deadline = min(deadline, now + _HURRIED_SECONDS)
        elif not logged and now - started > _SILENT_SECONDS:
            log.info("Waiting for the envs to close. Press Ctrl-C to stop waiting.")
            logged = True
        time.sleep(0.01)
