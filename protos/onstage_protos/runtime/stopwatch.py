"""Times a loop by phase. Also lists the phases, faults and metrics that actors report."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

ACTOR_PHASES = ("physics", "inference", "transport", "levels", "waiting")
LEARNER_PHASES = ("update", "transport", "checkpoint", "waiting")

DEVICE_FAULTS = {
    "frozen": "froze",
    "died": "died",
    "restarted": "restarted",
    "overrun": "overran its buffer",
    "past_limit": "went past a limit on its state",
    "latched": "is stopped until a person clears it",
    "spool_full": "has no room left in its spool",
}
DEVICE_COUNTS = (*DEVICE_FAULTS, "missed_readings", "bad_frames", "taken_over")
REAL_TIME_COUNTS = ("ticks", "late_ticks", *DEVICE_COUNTS)
DEVICE_STATES = ("stopped", "resetting", "running")
DEVICE_METRICS = (
    *(f"{name}_{key}" for name in ("jitter", "round_trip") for key in ("median", "p99", "max")),
    "spool_bytes",
)


class Stopwatch:
    """Charges each moment of one thread's wall time to exactly one phase."""

    def __init__(self, phases: tuple[str, ...]) -> None:
        self._seconds = dict.fromkeys(phases, 0.0)
        self._phase: str | None = None
        self._since = 0.0
        self._lock = threading.Lock()

    def switch(self, phase: str | None) -> None:
        """From now on time goes to `phase`, or with None to nothing."""
        with self._lock:
            self._charge()
            self._phase = phase

    def _charge(self) -> None:
        now = time.perf_counter()
        if self._phase is not None:
            self._seconds[self._phase] += now - self._since
        self._since = now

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
        """Totals so far. Any thread may ask."""
        with self._lock:
            self._charge()
            return dict(self._seconds)
