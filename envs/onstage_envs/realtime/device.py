"""A driver as a real-time device: on a fixed rate, within its limits, and stopped when in doubt."""

import contextlib
import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onstage_envs.action_history import with_history
from onstage_envs.realtime.contract import Device, Marks, Reading
from onstage_envs.realtime.driver import Driver, Sample
from onstage_envs.realtime.limits import Limits
from onstage_envs.realtime.panel import Panel
from onstage_envs.realtime.rate_keeper import RateKeeper, Timings
from onstage_envs.realtime.sensor_readings import SensorReadings
from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.spaces import ActionMap, Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.device")

_STEADY_SECONDS = 1.0
"""After a fault it is left stopped for this long, with readings coming."""
_RECENT = 16
_DONE = object()


class Hardware(Device):
    """It is stopped, resetting or running. Only `_apply` ever writes to the driver.

    Attributes:
        hold: asked on each tick for a reason to stay stopped. It may raise, to end the loop.
        age: steps into the episode.
        steps, episodes: in all, less the episodes that a stop cut short.
    """

    def __init__(
        self,
        driver: Driver,
        sensors: SensorReadings,
        limits: Limits,
        panel: Panel,
        settings: DeviceSettings,
    ) -> None:
        super().__init__()
        self.hold: Callable[[], str] = lambda: "nothing is driving it yet"
        self.state, self.age, self.steps, self.episodes = "stopped", 0, 0, 0
        self.hz, self.name = driver.hz, panel.name
        self._driver, self._sensors, self._limits, self._panel = driver, sensors, limits, panel
        self._settings, self._map = settings, ActionMap(sensors.spec.action)
        self._stale = driver.stale_seconds = settings.stale_seconds or max(0.2, 3 / self.hz)
        if self._stale < 1.5 / self.hz:
            raise InputError(f"device.stale_seconds is under 1.5 ticks at {self.hz:g} Hz")
        self._rate_keeper, self._round_trips = RateKeeper(self.hz), Timings(self.hz)
        self._to_unix = time.time() - time.monotonic()
        self._read_at = self._pulse = time.monotonic()
        self._steady_at, self._faulty, self._said = 0.0, "", ""
        self._reset: Iterator[Any] | None = None
        self._blocking = self._cleared = self._within_limits = False
        self._asked = self._sent = limits.rest
        self._marks = Marks()
        self.spec = self.set_task(0, None)
        self._closed = threading.Event()
        threading.Thread(target=self._guard, daemon=True).start()

    def set_task(self, history: int, episode_length: int | None) -> EnvSpec:
        """Only while it is stopped."""
        self._episode_length = episode_length or self._driver.episode_length
        self._history = np.zeros(history * self._limits.rest.size, np.float32)
        spec = self._sensors.spec.model_copy(update={"controller": {"control_hz": self.hz}})
        spec = with_history(spec, history)
        self._recent = deque([np.zeros(spec.observations["policy"].size, np.float32)], _RECENT)
        return spec

    def settle_limits(self, inherited: DeviceLimits) -> None:
        """Before it first moves. The policy's limits hold wherever the settings state no others."""
        limits = self._settings.over(inherited)
        self._limits.change_to(limits)
        self._limits.require_bounded()
        if in_force := limits.in_force():
            log.info("%s keeps to %s.", self.name, json.dumps(in_force))
        else:
            log.info("%s has no limits but those of its spaces.", self.name)

    def recent(self) -> Array:
        """The policy's last few observations. Any thread may ask."""
        return np.array(self._recent.copy())

    def resting_action(self) -> Array:
        """As a network would give it."""
        return self._map.inverse(self._limits.rest)

    def timings(self) -> dict[str, float]:
        """Any thread may ask."""
        return self._rate_keeper.jitter.summary("jitter") | self._round_trips.summary("round_trip")

    def restart(self) -> None:
        """It is stopped until now, and begins with a reset."""

    def wait(self, seconds: float) -> None:
        if (left := self._rate_keeper.left()) > 0:
            self._driver.wait(left)

    def poll(self) -> list[Reading]:
        if not (ticks := self._rate_keeper.take()):
            return []
        fresh = self._sensors.read(self._driver)
        self._pulse = now = time.monotonic()
        silence = now - self._read_at
        if fresh:
            self._read_at = now
            self._take_note(self._sensors.sample)
        self._count_bad_frames()
        fault, held = self._find_fault(silence, now), self.hold()
        reason = self._latch() or fault or held
        if self.state == "running":
            self.ticks += ticks
            self.faults["missed_readings"] += not fresh
            return [self._end_step(ticks > 1 or not fresh, reason)]
        if reason:
            self._stop(reason)
        elif self.state == "stopped":
            self._start_if_allowed(now)
        elif self._reset:
            self._go_on_resetting()
        elif fresh and not self._check_state():
            self.state, self.age, self._history[:] = "running", 0, 0
            self.ticks += 1
            return [Reading(self._observe(), 0.0, False, False, False, {})]
        return []

    def _take_note(self, sample: Sample) -> None:
        if sample.round_trip is not None:
            self._round_trips.recent.append(sample.round_trip)
        if sample.applied is not None:
            self._sent = self._limits.flat(sample.applied, "the device's")
            self._limits.start_from(self._sent)

    def write(self, action: Array | None) -> bool:
        if self.state == "running" and action is not None:
            asked, own = self._limits.flat(action, "the policy's"), self._panel.action()
            own = self._driver.takeover() if own is None else own
            self._asked = asked
            self._apply(asked if own is None else self._limits.flat(own, "a takeover's"))
            self.faults["taken_over"] += own is not None
            delay = (self._sensors.sample.round_trip or 0) / 2
            at = round(1e6 * (self._to_unix + time.monotonic() + delay))
            self._marks = Marks(at, self._rate_keeper.left() < 0, own is not None)
        return self._rate_keeper.left() >= 0

    def _apply(self, action: Array) -> None:
        now, space = time.monotonic(), self._map.space
        if not self._panel.latched and now - self._pulse <= self._stale:
            self._sent = self._limits.allow(action, now)
            self._driver.write(self._sent.astype(self._map.dtype).reshape(space.shape)[()])

    def _observe(self) -> dict[str, Array]:
        obs = self._sensors.obs
        self._recent.append(np.concatenate([obs["policy"], self._history]))
        return obs | {"policy": self._recent[-1]}

    def _end_step(self, late: bool, reason: str) -> Reading:
        sample, breach = self._sensors.sample, "" if reason else self._check_state()
        applied = self._map.inverse(self._sent)
        if self._history.size:
            self._history = np.concatenate([applied, self._history[: -applied.size]], dtype="f4")
        self.age, self.steps = self.age + 1, self.steps + 1
        terminated = bool(sample.terminated or breach)
        truncated = not terminated and bool(reason or self.age >= self._episode_length)
        metrics = {}
        if terminated or truncated:
            metrics = {name: float(value) for name, value in sample.figures.items()}
            metrics |= {"practice": 1.0} if reason else {"success": 0.0} if breach else {}
            self.episodes += not reason
            if reason:
                self._stop(reason)
            elif not breach:
                self._end_episode()
        marks = self._marks._replace(late=self._marks.late or late)
        # What was only cut to the space's own bounds counts as applied, as in a simulator.
        changed = applied if np.abs(self._sent - self._asked).max() > 1e-6 else None
        step = float(sample.reward), terminated, truncated, True
        return Reading(self._observe(), *step, metrics, changed, marks)

    def _end_episode(self) -> None:
        if self._settings.wait_for_person:
            self._stop("")
        else:
            self._begin_reset()

    def _begin_reset(self) -> None:
        def steps() -> Iterator[Any]:
            self._blocking, began = True, time.monotonic()
            actions = self._driver.reset()
            self._pulse = time.monotonic()
            self._read_at += self._pulse - began
            self._blocking = False
            self._rate_keeper.skip()
            yield from actions or ()

        self.state, self._reset, self._within_limits = "resetting", steps(), False

    def _go_on_resetting(self) -> None:
        """A reset may begin outside the limits on state, to bring the device back within them."""
        assert self._reset is not None
        if not self._within_limits:
            self._within_limits = not self._limits.breach(self._sensors.obs["policy"])
        elif self._check_state():
            return
        action = next(self._reset, _DONE)
        if action is _DONE:
            self._reset = None
        elif action is not None:
            self._apply(self._limits.flat(action, "the reset's"))

    def _find_fault(self, silence: float, now: float) -> str:
        if self._sensors.sample.emergency and not self._panel.latched:
            self._panel.latch("its emergency stop was pressed")
        if (own := self._sensors.sample.fault) and self.state != "stopped":
            self._fault("frozen", own)
            return own
        if silence <= self._stale:
            return ""
        why = f" ({self._driver.trouble})" if self._driver.trouble else ""
        self._steady_at = now + _STEADY_SECONDS
        if self.state != "stopped":
            self._fault("frozen", f"it gave no reading for {self._stale:g} s{why}")
        return self._faulty or f"it gives no readings{why}"

    def _check_state(self) -> str:
        if breach := self._limits.breach(self._sensors.obs["policy"]):
            self._fault("past_limit", breach)
            self._stop(self._latch() or breach)
        return breach

    def _fault(self, kind: str, what: str) -> None:
        self.faults[kind] += 1
        self._faulty, self._steady_at = what, time.monotonic() + _STEADY_SECONDS
        if not self._settings.resume:
            self._panel.latch(what)

    def _latch(self) -> str:
        latched = self._panel.latched
        self.faults["latched"] += bool(latched) and self._cleared
        self._cleared = not latched
        return latched and (
            f"{latched}. It stays so until a person presses c, or runs "
            f"`onstage device clear {self.name}`"
        )

    def _start_if_allowed(self, now: float) -> None:
        if now < self._steady_at or not self._sensors.obs:
            return
        if self._settings.wait_for_person and not self._panel.go:
            self._say(
                f"it waits for a person to press Enter, or run `onstage device go {self.name}`"
            )
            return
        log.info("%s is starting.", self.name)
        self._faulty = self._said = ""
        if self._sensors.sample.applied is None:
            self._limits.start_from(self._limits.rest)
        self._begin_reset()

    def _stop(self, reason: str) -> None:
        if self.state != "stopped":
            self._driver.safe_stop()
            self.state, self._reset = "stopped", None
        self._panel.go = False
        self._say(reason)

    def _say(self, reason: str) -> None:
        if reason and reason != self._said:
            self._said = reason
            log.info("%s is stopped: %s.", self.name, reason)

    def _count_bad_frames(self) -> None:
        before, self.faults["bad_frames"] = self.faults["bad_frames"], self._driver.bad_frames
        if (count := self._driver.bad_frames).bit_length() > max(3, before.bit_length()):
            log.warning("%s: %d garbled messages have been thrown away.", self.name, count)

    def _guard(self) -> None:
        """Stops the device if the loop has hung, in the driver or elsewhere."""
        stopped_at = 0.0
        while not self._closed.wait(self._stale / 4):
            pulse, excused = self._pulse, self._blocking and not self._panel.latched
            hung = time.monotonic() - pulse > self._stale and pulse != stopped_at
            if hung and self.state != "stopped" and not excused:
                stopped_at = pulse
                with contextlib.suppress(Exception):
                    self._driver.safe_stop()
                log.warning("%s was stopped, since its control loop has hung.", self.name)

    def close(self) -> None:
        self._stop("")
        self._closed.set()
