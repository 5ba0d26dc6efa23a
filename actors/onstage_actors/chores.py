"""Work that a simulating actor does now and then, between rollouts."""

import time
from abc import ABC, abstractmethod

from onstage_actors.rollout import Published

_LEAST_PAUSE_SECONDS = 0.5


class Chore(ABC):
    share_of_time: float
    """The most of the actor's time that it takes."""
    _due = 0.0

    @abstractmethod
    def do(self, latest: Published) -> None: ...

    def do_if_due(self, latest: Published) -> None:
        began = time.monotonic()
        if began >= self._due:
            self.do(latest)
            spent = time.monotonic() - began
            self._due = began + max(_LEAST_PAUSE_SECONDS, spent / self.share_of_time)
