"""The contract for real-time envs, which never wait for the policy: live games and hardware."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec

OFF_BEAT = "off_beat"
"""A metric: an action took effect partway through a step, so the episode can't be replayed."""


class Marks(NamedTuple):
    """The timing and source of a device's action. Each field is a column of the snippet."""

    applied_at: int = 0
    """When the action took effect, in microseconds since 1970."""
    late: bool = False
    taken_over: bool = False


class Reading(NamedTuple):
    """The result of one step of one device, with fields as in `Step`. Answer it with an action."""

    obs: dict[str, Array]
    reward: float
    terminated: bool
    truncated: bool
    valid: bool
    """False on an episode's first reading."""
    metrics: dict[str, float]
    applied: Array | None = None
    """The action that really took effect, in the policy's output scale, if it is known."""
    marks: Marks = Marks()


class Device(ABC):
    """One real-time env. Only `wait` and `close` may block."""

    delay = 0
    """How many steps `Reading.applied` lags behind the step that the reading ends."""

    def __init__(self) -> None:
        self.ticks = 0
        """Ticks of the device's own clock that `poll` has seen."""
        self.faults: Counter[str] = Counter()
        """Counts of faults, by the names in DEVICE_COUNTS."""

    @abstractmethod
    def restart(self) -> None:
        """Discards the readings that have not been polled, and asks for a new episode."""

    @abstractmethod
    def poll(self) -> list[Reading]:
        """The readings since the last call, oldest first."""

    @abstractmethod
    def write(self, action: Array | None) -> bool:
        """Sends the action for the newest tick. None keeps the previous action.

        Returns whether it was sent before the next tick.
        """

    def wait(self, seconds: float) -> None:
        """Sleeps until the next poll is due: for `seconds`, unless the device has its own clock."""
        time.sleep(seconds)

    @abstractmethod
    def close(self) -> None: ...


@dataclass(frozen=True)
class Devices:
    """An actor's real-time envs."""

    spec: EnvSpec
    each: Sequence[Device]
    poll_seconds: float
    repeatable: bool = False
    """Whether the same actions, if none is late, always give the same attempt."""
    backend = "live"

    @property
    def count(self) -> int:
        return len(self.each)

    def close(self) -> None:
        for device in self.each:
            device.close()
