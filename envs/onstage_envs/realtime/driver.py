"""The interface that a user implements for a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from onstage_protos.data.device_limits import USUAL_HZ


class Sample(NamedTuple):
    """One reading of a device, which `Driver.read` returns.

    Attributes:
        observation: The observation, in the driver's `observation_space`.
        reward: The reward for the step that led to this reading. A step with no new reading has
            reward 0. Keep rewards positive if you set `device.state_limits`, because passing a
            limit terminates the episode.
        terminated: Whether the episode has reached a terminal state.
        figures: The task's own metrics, such as `{"success": True}`. Onstage reads them from an
            episode's last sample.
        applied: The action that the device is really applying, if it can tell. It counts as the
            applied action, and `device.slew` limits the change from it. If it is None, the slew is
            measured from the last action sent, or from zero after a stop. So set it if a stop or
            a reset moves the actuators.
        emergency: Whether the device's emergency stop is pressed. True stops the device until a
            person clears the stop.
        round_trip: Seconds from a command to its answer, if the device answers commands.
        fault: Why the device has stopped itself, if it has. A fault is handled like stale readings.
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
    """The base class for the driver of a device.

    Set the two spaces, and define `read`, `write`, `reset` and `safe_stop`. Onstage calls `read`,
    `takeover` and `write` on each tick, so those three must not block.

    The constructor gets `device.kwargs` as keyword arguments, and `port` if `device.port` is set.
    If it has a parameter named `controller`, it also gets a deployed policy's `controller`.

    Attributes:
        observation_space: The Gymnasium space of `Sample.observation`.
        action_space: The Gymnasium space of the actions. Actions need bounds, either from this
            space or from `device.action_low` and `device.action_high`.
        hz: The control rate, in steps per second. `device.hz` or a deployed policy's rate
            overrides it.
        episode_length: The time limit, in steps. `env.episode_length` overrides it.
        stale_seconds: How long the device may give no reading before it is stopped. Onstage sets
            this attribute from `device.stale_seconds`.
        bad_frames: The number of messages from the device that the driver has discarded. It is
            reported in the metrics.
        trouble: Why there are no readings, if the driver knows. It is shown in the message that
            Onstage prints when readings stop.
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
        """Reads the device's sensors, without blocking.

        Returns:
            The newest reading, or None if nothing has arrived since the last call.
        """

    @abstractmethod
    def write(self, action: Any) -> None:
        """Sends an action to the device, without blocking.

        Args:
            action: An action of `action_space`. It is already within every limit.
        """

    @abstractmethod
    def reset(self) -> Iterable[Any] | None:
        """Prepares the device for an episode.

        Write it as a generator if you can. Onstage advances the generator once per tick, after
        `read`, and can stop it at any time. A plain function may block, but the limits don't apply
        to what it does, and only a signal such as Ctrl-C can interrupt it.

        Yields:
            An action, which Onstage limits and then writes, or None to write nothing on this tick.
        """

    @abstractmethod
    def safe_stop(self) -> None:
        """Makes the device safe until the next `write`.

        It may be called twice in a row, and from another thread if a method has hung.
        """

    def takeover(self) -> Any:
        """Lets a person control the device, for example with a gamepad. It must not block.

        Returns:
            An action to apply in place of the policy's action, or None to let the policy act.
        """
        return None

    def wait(self, seconds: float) -> None:
        """Sleeps until the next tick. Override it to listen to the device in that time.

        Args:
            seconds: The time left until the next tick. The method may return earlier.
        """
        time.sleep(seconds)

    def close(self) -> None:  # noqa: B027
        """Releases the device. Onstage calls this method last, after `safe_stop`."""
