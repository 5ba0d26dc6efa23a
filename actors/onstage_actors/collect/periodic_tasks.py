"""Work that a simulating actor does now and then, between rollouts."""

import time
from abc import ABC, abstractmethod

from onstage_actors.collect.rollout import Published

_LEAST_PAUSE_SECONDS = 0.5
_SHARE_OF_WALL_TIME = 0.25


class PeriodicTask(ABC):
    share_of_cpu: float
    """The most of a core that it takes. By wall time alone, a busy machine would make it rare."""
    _due = 0.0

    @abstractmethod
    def do(self, latest: Published) -> None: ...

    def do_if_due(self, latest: Published) -> None:
        began = time.monotonic()
        if began >= self._due:
            cpu_before = time.thread_time()
            self.do(latest)
            pauses = (
                (time.thread_time() - cpu_before) / self.share_of_cpu,
                (time.monotonic() - began) / _SHARE_OF_WALL_TIME,
            )
            self._due = began + max(_LEAST_PAUSE_SECONDS, *pauses)
