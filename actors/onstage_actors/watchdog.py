"""Ends an actor whose env has hung, and shows where."""

import faulthandler
import time


class Watchdog:
    """Writes every thread's traceback to the descriptor `report`, and exits the process.

    It runs in a native thread, so it fires even when the env holds the GIL. With `report` None it
    does nothing, for an actor that shares its process.
    """

    def __init__(self, report: int | None) -> None:
        self.timeout = 60.0
        self._report = report
        self._feed_after = 0.0

    def feed(self, times: int = 1) -> None:
        """Allows at least `times` x `timeout` seconds more."""
        now = time.monotonic()
        if self._report is not None and now >= self._feed_after:
            slack = self.timeout / 10  # Setting the timer starts a thread: too slow for each step.
            self._feed_after = now + slack
            allowed = times * self.timeout + slack
            faulthandler.dump_traceback_later(allowed, file=self._report, exit=True)

    def rest(self) -> None:
        """Allows any time, until the next `feed`."""
        if self._feed_after:
            faulthandler.cancel_dump_traceback_later()
            self._feed_after = 0.0
