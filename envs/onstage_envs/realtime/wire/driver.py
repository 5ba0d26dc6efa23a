"""The built-in driver, for a device that speaks the wire protocol."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from onstage_envs.realtime.driver import Driver, Sample
from onstage_envs.realtime.wire import frames
from onstage_envs.realtime.wire.frames import Flag, Frame, Kind
from onstage_envs.realtime.wire.line import Line
from onstage_protos.runtime.errors import InputError, OnstageError

_HELLO_SECONDS = 4.0
"""Some boards restart when their port is opened."""
_SILENT_SECONDS = 0.5
_STOP_SECONDS = 0.25
_IN_FLIGHT = 1024
_MAX_READS_PER_TICK = 64


class WireDriver(Driver):
    """The driver for a device that speaks the wire protocol, over a serial port or UDP.

    The observation is the device's sensor values, and the reward is the one that the device sends.
    To compute them on the host, subclass this class, set `observation_space` after calling
    `super().__init__`, and override `interpret`.

    Args:
        port: A serial port's path, or `udp://HOST:PORT`.
        baud: The serial port's baud rate.

    Raises:
        InputError: If the port can't be opened, no device answers within 4 seconds, or the device
            speaks another version of the protocol.
    """

    def __init__(self, port: str, baud: int = 115_200) -> None:
        self._line, self._decoder = Line(port, baud), frames.Decoder()
        self._sending = threading.RLock()
        self._sent_at = [0.0] * _IN_FLIGHT
        # Frame numbers. Unlike those on the wire, they never wrap around.
        self._last_sent = 0
        self._last_answered = 0
        self._last_ordered = 0
        """An order is a COMMAND, RESET or STOP frame."""
        self._last_order = Kind.STOP
        self._order_answered = False

        self._info = b""
        self._state = b""
        """The payload of the newest STATE frame, until `read` takes it."""
        self._state_bytes = 0
        self._flags = 0
        self._emergency = False
        self._fault = ""
        self._malformed = 0
        self._bad_frames_at_last_state = 0

        self._heard_at = 0.0
        self._round_trip = 0.0
        self._lead = 0.0
        """How long before a tick to request a reading: a moving average of the round trip."""
        self._reading_requested = False

        deadline = time.monotonic() + _HELLO_SECONDS
        while not self._info and time.monotonic() < deadline:
            self._send(Kind.HELLO)
            self._listen(0.05)
        try:
            self._describe(port)
        except InputError:
            self._line.close()
            raise

    def _describe(self, port: str) -> None:
        if len(self._info) < frames.INFO_HEAD.size:
            raise InputError(
                f"no device answers at {port} ({self.trouble}). Check the cable, the baud rate in "
                "device.kwargs.baud, and that it speaks the wire protocol"
            )
        version, self._sensors, actions = frames.INFO_HEAD.unpack_from(self._info)
        if version != frames.WIRE_VERSION:
            raise InputError(
                f"the device at {port} speaks version {version} of the wire protocol, and this "
                f"Onstage supports only version {frames.WIRE_VERSION}"
            )
        bounds = self._info[frames.INFO_HEAD.size :]
        is_complete = len(bounds) == 8 * actions
        if is_complete:
            low, high = np.frombuffer(bounds, "<f4").reshape(2, -1)
        if not is_complete or not np.all(low <= high):
            raise InputError(
                f"the INFO frame from {port} does not have a valid low and high bound for each of "
                f"its {actions} actions. Check the device's firmware"
            )
        self.observation_space = Box(-np.inf, np.inf, (self._sensors,))
        self.action_space = Box(low, high)
        self._state_bytes = frames.STATE_HEAD.size + 4 * (self._sensors + actions)

    @property
    def bad_frames(self) -> int:  # type: ignore[override]
        return self._decoder.bad + self._malformed

    @property
    def trouble(self) -> str:  # type: ignore[override]
        garbled = self.bad_frames > self._bad_frames_at_last_state
        return self._line.trouble or ("only garbage comes" if garbled else "nothing comes")

    def interpret(self, sample: Sample) -> Sample:
        """Computes your own observation and reward from the device's reading.

        Args:
            sample: The device's reading. Its `observation` holds the raw sensor values.

        Returns:
            The sample that `read` returns. By default it is unchanged.
        """
        return sample

    def read(self) -> Sample | None:
        """Returns the newest STATE frame after `interpret`, or None if no new frame has come."""
        for _ in range(_MAX_READS_PER_TICK):
            if not self._listen(0):
                break
        if not self._reading_requested:  # There was no time to wait.
            self._request_reading()
        state, self._state, self._reading_requested = self._state, b"", False
        if not state:
            return None
        flags, reward = frames.STATE_HEAD.unpack_from(state)
        numbers = np.frombuffer(state, "<f4", offset=frames.STATE_HEAD.size)
        # A command that is still on its way is taken to be applied. One that was lost is not.
        applied = numbers[self._sensors :] if self._last_answered >= self._last_ordered else None
        emergency, self._emergency = self._emergency, False
        sample = Sample(
            observation=numbers[: self._sensors],
            reward=reward,
            terminated=bool(flags & Flag.TERMINATED),
            figures={},
            applied=applied,
            emergency=emergency,
            round_trip=self._round_trip,
            fault=self._fault,
        )
        return self.interpret(sample)

    def write(self, action: Any) -> None:
        """Sends the action in a COMMAND frame, unless the device has a fault."""
        if not self._fault:
            self._order(Kind.COMMAND, self._lease() + np.asarray(action, "<f4").tobytes())
            # On a slow link, the answer to this command is about as fresh as a poll's would be.
            self._reading_requested = self._lead > 0.5 / self.hz

    def _lease(self) -> bytes:
        return frames.LEASE.pack(min(65_535, round(1000 * self.stale_seconds)))

    def reset(self) -> Iterator[Any]:
        """Sends RESET, and waits until the device has finished resetting."""
        self._order(Kind.RESET, self._lease())
        while not self._order_answered or self._flags & Flag.RESETTING:
            if not self._order_answered and self._last_answered > self._last_ordered:
                self._order(Kind.RESET, self._lease())
            yield None

    def safe_stop(self) -> None:
        """Sends STOP, which puts the device in its safe state."""
        self._order(Kind.STOP)

    def wait(self, seconds: float) -> None:
        """Listens for up to `seconds`, and requests a reading in time for the next tick."""
        if not self._reading_requested and seconds <= self._lead:
            self._request_reading()
        self._listen(seconds if self._reading_requested else seconds - self._lead)

    def close(self) -> None:
        """Repeats STOP until the device confirms it, or time runs out."""
        deadline = time.monotonic() + _STOP_SECONDS
        with contextlib.closing(self._line):
            while time.monotonic() < deadline:
                self._send(Kind.STOP)
                self._listen(0.02)
                if self._last_answered >= self._last_ordered and self._flags & Flag.STOPPED:
                    break

    def _request_reading(self) -> None:
        self._reading_requested = True
        if time.monotonic() - self._heard_at > max(_SILENT_SECONDS, 3 / self.hz):
            self._send(Kind.HELLO)
            if self._last_order != Kind.STOP:
                self._fault = "it was silent, and may have restarted"
        if self._last_order == Kind.STOP:
            self._send(Kind.STOP)
        else:
            self._send(Kind.POLL, self._lease())

    def _order(self, kind: Kind, payload: bytes = b"") -> None:
        with self._sending:
            self._last_order = kind
            if kind == Kind.STOP:
                self._fault = ""
            self._send(kind, payload)
            self._last_ordered, self._order_answered = self._last_sent, False

    def _send(self, kind: Kind, payload: bytes = b"") -> None:
        with self._sending:
            self._last_sent += 1
            self._sent_at[self._last_sent % _IN_FLIGHT] = time.monotonic()
            self._line.send(Frame(kind, self._last_sent % frames.NUMBERS, payload).encode())

    def _listen(self, seconds: float) -> bool:
        data = self._line.receive(seconds)
        for kind, number, payload in self._decoder.feed(data):
            count = self._last_sent - (self._last_sent - number) % frames.NUMBERS
            if kind == Kind.INFO:
                if self._info and payload != self._info:
                    raise OnstageError(
                        "a different device has been plugged in: its sensors or actions have "
                        "changed. Reconnect the original device, and start the actor again"
                    )
                self._info = payload
            elif kind != Kind.STATE or len(payload) != self._state_bytes or not self._info:
                self._malformed += 1
            elif count > max(self._last_answered, self._last_sent - _IN_FLIGHT):
                self._receive_state(count, payload)
        return bool(data)

    def _receive_state(self, count: int, state: bytes) -> None:
        self._last_answered, self._flags, self._heard_at = count, state[0], time.monotonic()
        self._order_answered |= count == self._last_ordered
        if self._order_answered and self._last_order == Kind.COMMAND and state[0] & Flag.STOPPED:
            self._fault = "it has stopped itself"
        self._emergency |= bool(state[0] & Flag.EMERGENCY)
        self._round_trip = self._heard_at - self._sent_at[count % _IN_FLIGHT]
        self._lead += 0.1 * (min(1.25 * self._round_trip + 5e-4, 1 / self.hz) - self._lead)
        self._bad_frames_at_last_state, self._line.trouble = self.bad_frames, ""
        if self._round_trip < _SILENT_SECONDS:  # An older reading is too stale to use.
            self._state = state
