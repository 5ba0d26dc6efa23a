"""Work that a simulating actor does now and then, between rollouts."""

import time
from abc import ABC, abstractmethod

from onstage_actors.collect.rollout import Published

_MIN_PERIOD_SECONDS = 0.5
_SHARE_OF_WALL_TIME = 0.25


class PeriodicTask(ABC):
    share_of_cpu: float
    """The largest share of one core that the task may use.

    It is measured in CPU time, since a limit on wall time would starve the task on a busy machine.
    """
    _due = 0.0

    @abstractmethod
    def do(self, latest: Published) -> None: ...

    def do_if_due(self, latest: Published) -> None:
        began = time.monotonic()
        if began >= self._due:
            cpu_before = time.thread_time()
            self.do(latest)
            cpu_period = (time.thread_time() - cpu_before) / self.share_of_cpu
            wall_period = (time.monotonic() - began) / _SHARE_OF_WALL_TIME
            self._due = began + max(_MIN_PERIOD_SECONDS, cpu_period, wall_period)
