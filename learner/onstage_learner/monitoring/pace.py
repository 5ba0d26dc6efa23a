"""Recent rates of counters."""

import time
from collections import deque
from collections.abc import Mapping

_GRAIN_SECONDS = 0.9


class Pace:
    """Rates over about the last `seconds`, given that `note` is called at least once a second."""

    def __init__(self, seconds: int) -> None:
        self._past: deque[dict[str, float]] = deque(maxlen=seconds)

    def note(self, counts: Mapping[str, float]) -> None:
        now = time.monotonic()
        if not self._past or now - self._past[-1]["time"] >= _GRAIN_SECONDS:
            self._past.append({**counts, "time": now})

    def rates(self, counts: Mapping[str, float]) -> dict[str, float]:
        """Each counter's recent rise per second, up to `counts`. Any thread may call it."""
        if not self._past:
            return dict.fromkeys(counts, 0.0)
        then = self._past[0]
        seconds = max(time.monotonic() - then["time"], 0.5)
        return {name: (now - then.get(name, 0)) / seconds for name, now in counts.items()}


def share(part: float, whole: float) -> float:
    return min(1.0, part / whole) if whole > 0 else 0.0
