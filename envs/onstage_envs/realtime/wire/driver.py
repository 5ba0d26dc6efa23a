"""The ready-made driver, for a device that speaks the wire protocol."""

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
_MOST_READS = 64


class WireDriver(Driver):
    """Its observation is the device's sensors. A subclass may make more of them, in `interpret`.

    Args:
        port: a serial port's path, or udp://HOST:PORT.
    """

    def __init__(self, port: str, baud: int = 115_200) -> None:
        self._line, self._decoder = Line(port, baud), frames.Decoder()
        self._sending = threading.RLock()
        self._sent_at = [0.0] * _IN_FLIGHT
        # Frames are counted here without going round: the last sent, answered, and that ordered.
        self._count = self._answered = self._ordered = 0
        self._misshapen = self._bad_before = self._flags = self._state_bytes = 0
        self._heard_at = self._lead = self._round_trip = 0.0
        self._info = self._state = b""
        self._last_order, self._fault = Kind.STOP, ""
        self._asked = self._emergency = self._obeyed = False
        give_up = time.monotonic() + _HELLO_SECONDS
        while not self._info and time.monotonic() < give_up:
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
                f"{port} speaks version {version} of the wire protocol, not {frames.WIRE_VERSION}"
            )
        bounds = self._info[frames.INFO_HEAD.size :]
        low, high = (
            np.frombuffer(bounds, "<f4").reshape(2, -1) if len(bounds) == 8 * actions else (1, 0)
        )
        if not np.all(low <= high):
            raise InputError(f"{port} did not give a low and a high for each of {actions} actions")
        self.observation_space = Box(-np.inf, np.inf, (self._sensors,))
        self.action_space = Box(low, high)
        self._state_bytes = frames.STATE_HEAD.size + 4 * (self._sensors + actions)

    @property
    def bad_frames(self) -> int:  # type: ignore[override]
        return self._decoder.bad + self._misshapen

    @property
    def trouble(self) -> str:  # type: ignore[override]
        garbled = self.bad_frames > self._bad_before
        return self._line.trouble or ("only garbage comes" if garbled else "nothing comes")

    def interpret(self, sample: Sample) -> Sample:
        """From what the device sent, whose observation is its sensors, to what `read` gives."""
        return sample

    def read(self) -> Sample | None:
        for _ in range(_MOST_READS):
            if not self._listen(0):
                break
        if not self._asked:  # There was no time to wait.
            self._ask()
        state, self._state, self._asked = self._state, b"", False
        if not state:
            return None
        flags, reward = frames.STATE_HEAD.unpack_from(state)
        numbers = np.frombuffer(state, "<f4", offset=frames.STATE_HEAD.size)
        # A command that is still on its way is taken to be applied. One that was lost is not.
        applied = numbers[self._sensors :] if self._answered >= self._ordered else None
        sensed = numbers[: self._sensors], reward, bool(flags & Flag.TERMINATED)
        emergency, self._emergency = self._emergency, False
        return self.interpret(
            Sample(*sensed, {}, applied, emergency, self._round_trip, self._fault)
        )

    def write(self, action: Any) -> None:
        if not self._fault:
            self._order(Kind.COMMAND, self._lease() + np.asarray(action, "<f4").tobytes())
            self._asked = self._lead > 0.5 / self.hz  # Its answer is then about as fresh as any.

    def _lease(self) -> bytes:
        return frames.LEASE.pack(min(65_535, round(1000 * self.stale_seconds)))

    def reset(self) -> Iterator[Any]:
        """Has the device ready itself."""
        self._order(Kind.RESET, self._lease())
        while not self._obeyed or self._flags & Flag.RESETTING:
            if not self._obeyed and self._answered > self._ordered:
                self._order(Kind.RESET, self._lease())
            yield None

    def safe_stop(self) -> None:
        self._order(Kind.STOP)

    def wait(self, seconds: float) -> None:
        """Asks for a reading just in time for it to be back by the tick."""
        if not self._asked and seconds <= self._lead:
            self._ask()
        self._listen(seconds if self._asked else seconds - self._lead)

    def close(self) -> None:
        """Repeats the stop until the device says that it has."""
        give_up = time.monotonic() + _STOP_SECONDS
        with contextlib.closing(self._line):
            while time.monotonic() < give_up:
                self._send(Kind.STOP)
                self._listen(0.02)
                if self._answered >= self._ordered and self._flags & Flag.STOPPED:
                    break

    def _ask(self) -> None:
        self._asked = True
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
            self._last_order, self._fault = kind, "" if kind == Kind.STOP else self._fault
            self._send(kind, payload)
            self._ordered, self._obeyed = self._count, False

    def _send(self, kind: Kind, payload: bytes = b"") -> None:
        with self._sending:
            self._count += 1
            self._sent_at[self._count % _IN_FLIGHT] = time.monotonic()
            self._line.send(Frame(kind, self._count % frames.NUMBERS, payload).encode())

    def _listen(self, seconds: float) -> bool:
        data = self._line.receive(seconds)
        for kind, number, payload in self._decoder.feed(data):
            count = self._count - (self._count - number) % frames.NUMBERS
            if kind == Kind.INFO:
                if self._info and payload != self._info:
                    raise OnstageError("a device of another kind has been plugged in")
                self._info = payload
            elif kind != Kind.STATE or len(payload) != self._state_bytes or not self._info:
                self._misshapen += 1
            elif count > max(self._answered, self._count - _IN_FLIGHT):
                self._take(count, payload)
        return bool(data)

    def _take(self, count: int, state: bytes) -> None:
        self._answered, self._flags, self._heard_at = count, state[0], time.monotonic()
        self._obeyed |= count == self._ordered
        if self._obeyed and self._last_order == Kind.COMMAND and state[0] & Flag.STOPPED:
            self._fault = "it has stopped itself"
        self._emergency |= bool(state[0] & Flag.EMERGENCY)
        self._round_trip = self._heard_at - self._sent_at[count % _IN_FLIGHT]
        self._lead += 0.1 * (min(1.25 * self._round_trip + 5e-4, 1 / self.hz) - self._lead)
        self._bad_before, self._line.trouble = self.bad_frames, ""
        if self._round_trip < _SILENT_SECONDS:  # Or it is no reading of the present.
            self._state = state
