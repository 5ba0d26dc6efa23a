"""Telling the user what the learner is waiting for."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger("onstage.learner")

_FIRST_SECONDS = 5.0
_LONGEST_GAP_SECONDS = 300.0


class WaitLog:
    """Logs one wait: after 5 s, and then less and less often."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._log_after = _FIRST_SECONDS

    def report(self, describe: Callable[[], str]) -> None:
        waited = time.monotonic() - self._began
        if waited >= self._log_after:
            self._log_after = waited + min(3 * waited, _LONGEST_GAP_SECONDS)
            log.info("Waiting for %s (%.0f s so far).", describe(), waited)
