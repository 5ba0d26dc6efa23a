"""The device's end of the wire protocol, as a microcontroller would have it."""

import logging
import math

import numpy as np

from onstage_envs.realtime.wire import frames
from onstage_envs.realtime.wire.frames import Flag, Frame, Kind
from onstage_envs.tasks.rig.plants import Plant

log = logging.getLogger("onstage.rig")

_LONGEST_LEASE = 2.0


class Firmware:
    def __init__(self, plant: Plant, noise: float, random: np.random.Generator) -> None:
        self._plant, self._noise, self._random = plant, noise * plant.noise, random
        self._number: int | None = None
        self._stop_at, self._lapsed = math.inf, False
        plant.stop()

    @property
    def running(self) -> bool:
        return self._stop_at < math.inf

    def keep_time(self, now: float) -> None:
        if now >= self._stop_at:
            self._stop("the heartbeat was lost")
            self._lapsed = True

    def _stop(self, reason: str) -> None:
        if self.running:
            log.info("Stopped: %s.", reason)
        self._plant.stop()
        self._stop_at, self._lapsed = math.inf, False

    def _run(self, until: float) -> None:
        if not self.running:
            log.info("Running.")
        self._stop_at = until

    def answer(self, frame: Frame, now: float) -> Frame | None:
        plant, (kind, number, payload) = self._plant, frame
        if kind == Kind.HELLO:
            self._stop("a host said hello")
            self._number = number
            head = frames.INFO_HEAD.pack(frames.WIRE_VERSION, len(plant.noise), len(plant.low))
            return Frame(
                Kind.INFO, number, head + np.array([plant.low, plant.high], "<f4").tobytes()
            )
        if self._number is None or not frames.is_newer(number, self._number):
            return None
        self._number = number
        if kind == Kind.STOP:
            self._stop("it was told to")
        elif len(payload) >= frames.LEASE.size and not self._lapsed:
            until = now + min(frames.LEASE.unpack_from(payload)[0] / 1000, _LONGEST_LEASE)
            if self._obey(kind, payload[frames.LEASE.size :]):
                self._run(until)
        sensors = plant.sense() + self._noise * self._random.standard_normal(len(self._noise))
        head = frames.STATE_HEAD.pack(Flag.STOPPED * (not self.running), 0.0)
        numbers = np.concatenate([sensors, plant.data.ctrl], dtype="<f4")
        return Frame(Kind.STATE, number, head + numbers.tobytes())

    def _obey(self, kind: int, action: bytes) -> bool:
        """Returns whether the motors are to be on."""
        plant = self._plant
        if kind == Kind.RESET:
            plant.reset()
        elif kind == Kind.COMMAND:
            values = np.frombuffer(action, "<f4") if len(action) == 4 * len(plant.low) else np.nan
            if not np.isfinite(values).all():
                return False
            plant.command(np.clip(values, plant.low, plant.high))
        return kind in (Kind.RESET, Kind.COMMAND) or self.running
