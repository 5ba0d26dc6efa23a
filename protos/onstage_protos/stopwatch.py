"""Where a loop's time goes, and the names under which actors report on it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

ACTOR_PHASES = ("physics", "inference", "transport", "waiting")
LEARNER_PHASES = ("update", "transport", "checkpoint", "waiting")

DEVICE_FAULTS = {
    "frozen": "froze",
    "died": "died",
    "restarted": "restarted",
    "overrun": "overran its buffer",
}
REAL_TIME_COUNTS = ("ticks", "late_ticks", "unsent_snippets", *DEVICE_FAULTS)


class Stopwatch:
    """Charges each moment of one thread's wall time to exactly one phase."""

    def __init__(self, phases: tuple[str, ...]) -> None:
        self._seconds = dict.fromkeys(phases, 0.0)
        self._phase: str | None = None
        self._since = 0.0

    def switch(self, phase: str | None) -> None:
        """From now on time goes to `phase`, or with None to nothing."""
        now = time.perf_counter()
        if self._phase is not None:
            self._seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    @contextmanager
    def phase(self, phase: str) -> Iterator[None]:
        """Switches to `phase`, and afterwards back."""
        before = self._phase
        self.switch(phase)
        try:
            yield
        finally:
            self.switch(before)

    def seconds(self) -> dict[str, float]:
        """Totals so far, short of the phase under way. Any thread may ask."""
        return dict(self._seconds)
