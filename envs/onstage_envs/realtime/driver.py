"""The interface that a user implements for a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from onstage_protos.data.device_limits import USUAL_HZ


class Sample(NamedTuple):
    """One reading of a device.

    Attributes:
        observation: in the driver's `observation_space`.
        reward, terminated: for the step that led here.
        figures: the task's own measures, such as `success`. They are read at an episode's end.
        applied: the action that is really in force, if the device can tell. `device.slew` limits
            the change from this action.
        emergency: whether the device's emergency stop is pressed.
        round_trip: seconds from a command to its answer, if the device answers commands.
        fault: why the device has stopped itself, if it has. It is handled like stale readings.
    """

    observation: Any
    reward: float = 0.0
    terminated: bool = False
    figures: Mapping[str, float] = MappingProxyType({})
    applied: Any = None
    emergency: bool = False
    round_trip: float | None = None
    fault: str = ""


class Driver(ABC):
    """A device. `read`, `write` and `takeover` are called on each tick, and must not block.

    Attributes:
        observation_space, action_space: Gymnasium's.
        hz: the control rate, unless `device.hz` is given.
        episode_length: the time limit in steps, unless `env.episode_length` is given.
        stale_seconds: set by Onstage, from `device.stale_seconds`.
        bad_frames: how many messages from the device have been thrown away.
        trouble: why there are no readings, if the driver knows.
    """

    observation_space: Any
    action_space: Any
    hz = USUAL_HZ
    episode_length = 1000
    stale_seconds = 0.2
    bad_frames = 0
    trouble = ""

    @abstractmethod
    def read(self) -> Sample | None:
        """The newest reading, or None if there has been none since the last call."""

    @abstractmethod
    def write(self, action: Any) -> None:
        """Applies an action of `action_space`, which is within every limit."""

    @abstractmethod
    def reset(self) -> Iterable[Any] | None:
        """Readies the device for an episode.

        As a generator it is advanced once a tick, after `read`, and can be stopped at any time. It
        yields an action, which the limits apply to, or None to leave things as they are.
        """

    @abstractmethod
    def safe_stop(self) -> None:
        """Makes the device safe until the next `write`.

        It may be called twice in a row, and from another thread if a method has hung.
        """

    def takeover(self) -> Any:
        """An action to apply in place of the policy's, or None."""
        return None

    def wait(self, seconds: float) -> None:
        """Sleeps for up to `seconds`, the time until the next tick. It may return early."""
        time.sleep(seconds)

    def close(self) -> None:  # noqa: B027
        """Called last, after `safe_stop`."""
