"""The contract for what runs at its own pace and never waits: a live game, or hardware."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec

OFF_BEAT = "off_beat"
"""A metric: an action of this episode took effect partway through a step, as in no replay."""


class Marks(NamedTuple):
    """How a device's step went. Each is a column of its snippet."""

    applied_at: int = 0
    """When the action took effect, in microseconds since 1970."""
    late: bool = False
    taken_over: bool = False


class Reading(NamedTuple):
    """The end of one step of one device, as in `Step`. It calls for the next action."""

    obs: dict[str, Array]
    reward: float
    terminated: bool
    truncated: bool
    valid: bool
    """False on an episode's first reading."""
    metrics: dict[str, float]
    applied: Array | None = None
    """The action that really took effect, as a network would give it. None if none did."""
    marks: Marks = Marks()


class Device(ABC):
    """No method but `wait` and `close` may block."""

    delay = 0
    """`Reading.applied` is that of the step this many before the one that the reading ends."""

    def __init__(self) -> None:
        self.ticks = 0
        """Of the device's own clock, as far as `poll` has followed it."""
        self.faults: Counter[str] = Counter()
        """By kind, from DEVICE_COUNTS."""

    @abstractmethod
    def restart(self) -> None:
        """Forgets what has not been polled, and asks for a new episode."""

    @abstractmethod
    def poll(self) -> list[Reading]:
        """What has come since the last call, oldest first."""

    @abstractmethod
    def write(self, action: Array | None) -> bool:
        """Answers the newest tick: with a new action, or with None by keeping the last.

        Returns whether that was in time for the next tick.
        """

    def wait(self, seconds: float) -> None:
        """Until it is worth polling again: for `seconds`, unless it keeps its own time."""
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
