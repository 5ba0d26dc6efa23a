"""A fixed rate on the monotonic clock, and how well it is kept."""

import time
from collections import deque

import numpy as np

_RECENT_SECONDS = 10


class Timings:
    """Recent measurements of a duration."""

    def __init__(self, hz: float) -> None:
        self.recent: deque[float] = deque(maxlen=min(2000, max(10, round(_RECENT_SECONDS * hz))))

    def summary(self, name: str) -> dict[str, float]:
        """The median, 99th percentile and maximum, in seconds. Thread-safe."""
        if not (ordered := np.sort(self.recent.copy())).size:
            return {}
        places = {"median": len(ordered) // 2, "p99": len(ordered) * 99 // 100, "max": -1}
        return {f"{name}_{key}": float(ordered[place]) for key, place in places.items()}


class RateKeeper:
    """Ticks fall on a fixed grid. Those that are missed are skipped, never made up for.

    Attributes:
        jitter: how late each tick was taken.
    """

    def __init__(self, hz: float) -> None:
        self.period, self.jitter = 1 / hz, Timings(hz)
        self._next = time.monotonic()

    def left(self) -> float:
        """Seconds until the next tick, which is the deadline for answering the current tick."""
        return self._next - time.monotonic()

    def take(self) -> int:
        """How many ticks have come since the last call."""
        if (behind := -self.left()) < 0:
            return 0
        self.jitter.recent.append(behind)
        ticks = 1 + int(behind / self.period)
        self._next += ticks * self.period
        return ticks

    def skip(self) -> None:
        """Discards any ticks that are due."""
        if self.left() < 0:
            self._next = time.monotonic() + self.period
