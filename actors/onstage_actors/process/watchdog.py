"""Notices an env that has hung, and shows where."""

import faulthandler
import math
import time

HUNG = "its env hung for longer than actor.step_timeout"

_COMPILING_SECONDS = 3600.0


class Watchdog:
    """Unless fed in time, writes every thread's traceback to the descriptor `report`, and exits.

    It runs in a native thread, so it fires even when the env holds the GIL. With `report` None,
    for an actor that shares its process, it only keeps `deadline`.
    """

    def __init__(self, report: int | None) -> None:
        self.timeout = 60.0
        self.deadline = math.inf
        self._report = report
        self._feed_after = 0.0

    def feed(self, times: int = 1) -> None:
        """Allows at least `times` x `timeout` seconds more."""
        now = time.monotonic()
        if now >= self._feed_after or times > 1:
            slack = self.timeout / 10  # Setting the timer starts a thread: too slow for each step.
            self._feed_after = now + slack
            self._allow(times * self.timeout + slack)

    def allow_compiling(self) -> None:
        """Allows as long as a compiler may take, whatever `timeout` is, until the next `feed`."""
        self._allow(max(_COMPILING_SECONDS, self.timeout))
        self._feed_after = 0.0

    def _allow(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        if self._report is not None:
            faulthandler.dump_traceback_later(seconds, file=self._report, exit=True)

    def rest(self) -> None:
        """Turns the watchdog off until the next `feed`."""
        self._feed_after, self.deadline = 0.0, math.inf
        if self._report is not None:
            faulthandler.cancel_dump_traceback_later()
