"""Runs a `Driver` as a `Device`: at a fixed rate, within its limits, and stopped on any fault."""

import contextlib
import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onstage_envs.action_history import append_history, with_history
from onstage_envs.realtime.contract import Device, Marks, Reading
from onstage_envs.realtime.driver import Driver, Sample
from onstage_envs.realtime.limits import Limits
from onstage_envs.realtime.panel import Panel
from onstage_envs.realtime.rate_keeper import RateKeeper, Timings
from onstage_envs.realtime.sensor_readings import SensorReadings
from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import ActionMap, Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.device")

_RECOVERY_SECONDS = 1.0
"""After a fault, the device stays stopped until readings have come for this long."""
_RECENT = 16
_DONE = object()


class Hardware(Device):
    """A state machine: stopped, resetting or running. Only `_apply` ever writes to the driver.

    Attributes:
        hold: called on each tick. It returns a reason to stay stopped, or "" to run. It may raise
            to end the loop.
        age: steps so far in this episode.
        steps: steps in total.
        episodes: episodes in total, not counting those that a stop cut short.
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
            raise InputError(
                f"device.stale_seconds is under 1.5 ticks at {self.hz:g} Hz, so the device would "
                "stop between readings. Raise device.stale_seconds"
            )
        self._rate_keeper, self._round_trips = RateKeeper(self.hz), Timings(self.hz)
        self._to_unix = time.time() - time.monotonic()
        self._read_at = self._heartbeat = time.monotonic()
        self._may_resume_at, self._fault_reason, self._logged_reason = 0.0, "", ""
        self._reset: Iterator[Any] | None = None
        self._in_blocking_reset = self._cleared = self._within_limits = False
        self._asked = self._sent = limits.rest
        self._marks = Marks()
        self.spec = self.set_task(0, None)
        self._closed = threading.Event()
        threading.Thread(target=self._watchdog, daemon=True).start()

    def set_task(self, history: int, episode_length: int | None) -> EnvSpec:
        """Sets the action history and time limit, and returns the spec. Call only while stopped."""
        self._episode_length = episode_length or self._driver.episode_length
        self._history = np.zeros(history * self._limits.rest.size, np.float32)
        spec = self._sensors.spec.model_copy(update={"controller": {"control_hz": self.hz}})
        spec = with_history(spec, history)
        zeros = {name: np.zeros(part.shape, part.dtype) for name, part in spec.parts().items()}
        self._recent = deque([zeros], _RECENT)
        return spec

    def settle_limits(self, inherited: DeviceLimits) -> None:
        """Applies the policy's limits wherever the settings give none. Call before any motion."""
        limits = self._settings.over(inherited)
        self._limits.change_to(limits)
        self._limits.require_bounded()
        if in_force := limits.in_force():
            log.info("%s has these limits: %s.", self.name, json.dumps(in_force))
        else:
            log.info("%s has no limits, apart from the bounds of its action space.", self.name)

    def recent(self) -> Observations:
        """The policy's last few observations. Any thread may ask."""
        recent = self._recent.copy()
        return {name: np.array([obs[name] for obs in recent]) for name in recent[0]}

    def resting_action(self) -> Array:
        """The action at rest, in the policy's output scale."""
        return self._map.inverse(self._limits.rest)

    def timings(self) -> dict[str, float]:
        """Jitter and round-trip statistics. Thread-safe."""
        return self._rate_keeper.jitter.summary("jitter") | self._round_trips.summary("round_trip")

    def restart(self) -> None:
        """Does nothing: the device starts out stopped, and always resets before it runs."""

    def wait(self, seconds: float) -> None:
        if (left := self._rate_keeper.left()) > 0:
            self._driver.wait(left)

    def poll(self) -> list[Reading]:
        if not (ticks := self._rate_keeper.take()):
            return []
        fresh = self._sensors.read(self._driver)
        self._heartbeat = now = time.monotonic()
        silence = now - self._read_at
        if fresh:
            self._read_at = now
            self._record_feedback(self._sensors.sample)
        self._count_bad_frames()
        fault, held = self._find_fault(silence, now), self.hold()
        reason = self._latched_reason() or fault or held
        if self.state == "running":
            self.ticks += ticks
            self.faults["missed_readings"] += not fresh
            return [self._end_step(fresh, ticks > 1 or not fresh, reason)]
        if reason:
            self._stop(reason)
        elif self.state == "stopped":
            self._start_if_allowed(now)
        elif self._reset:
            self._continue_reset()
        elif fresh and not self._check_state():
            self.state, self.age, self._history[:] = "running", 0, 0
            self.ticks += 1
            return [Reading(self._observe(), 0.0, False, False, False, {})]
        return []

    def _record_feedback(self, sample: Sample) -> None:
        if sample.round_trip is not None:
            self._round_trips.recent.append(sample.round_trip)
        if sample.applied is not None:
            self._sent = self._limits.flat(sample.applied, "the device's")
            self._limits.start_from(self._sent)

    def write(self, action: Array | None) -> bool:
        if self.state == "running" and action is not None:
            self._asked = self._limits.flat(action, "the policy's")
            takeover = self._panel.action()
            if takeover is None:
                takeover = self._driver.takeover()
            taken_over = takeover is not None
            self._apply(self._limits.flat(takeover, "a takeover's") if taken_over else self._asked)
            self.faults["taken_over"] += taken_over
            one_way_delay = (self._sensors.sample.round_trip or 0) / 2
            applied_at = round(1e6 * (self._to_unix + time.monotonic() + one_way_delay))
            self._marks = Marks(applied_at, self._rate_keeper.left() < 0, taken_over)
        return self._rate_keeper.left() >= 0

    def _apply(self, action: Array) -> None:
        now, space = time.monotonic(), self._map.space
        if not self._panel.latched and now - self._heartbeat <= self._stale:
            self._sent = self._limits.allow(action, now)
            self._driver.write(self._sent.astype(self._map.dtype).reshape(space.shape)[()])

    def _observe(self) -> dict[str, Array]:
        obs = self._sensors.obs
        if self._history.size:
            obs = append_history(self._sensors.parts, obs, self._history)
        self._recent.append(obs)
        return obs

    def _end_step(self, fresh: bool, late: bool, reason: str) -> Reading:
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
            if reason:
                metrics["practice"] = 1.0
                self._stop(reason)
            elif breach:
                metrics["success"] = 0.0
                self.episodes += 1
            else:
                self.episodes += 1
                self._end_episode()
        marks = self._marks._replace(late=self._marks.late or late)
        # An action that was only clipped to the space's bounds counts as applied, as in simulation.
        changed = applied if np.abs(self._sent - self._asked).max() > 1e-6 else None
        reward = float(sample.reward) if fresh else 0.0  # An old sample's has been counted.
        step = reward, terminated, truncated, True
        return Reading(self._observe(), *step, metrics, changed, marks)

    def _end_episode(self) -> None:
        if self._settings.wait_for_person:
            self._stop("")
        else:
            self._begin_reset()

    def _begin_reset(self) -> None:
        def steps() -> Iterator[Any]:
            self._in_blocking_reset, began = True, time.monotonic()
            actions = self._driver.reset()
            self._heartbeat = time.monotonic()
            self._read_at += self._heartbeat - began
            self._in_blocking_reset = False
            self._rate_keeper.skip()
            yield from actions or ()

        self.state, self._reset, self._within_limits = "resetting", steps(), False

    def _continue_reset(self) -> None:
        """A reset may begin outside the limits on state, to bring the device back within them."""
        assert self._reset is not None
        if not self._within_limits:
            self._within_limits = not self._limits.breach(self._sensors.flat)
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
            self._record_fault("frozen", own)
            return own
        if silence <= self._stale:
            return ""
        why = f" ({self._driver.trouble})" if self._driver.trouble else ""
        self._may_resume_at = now + _RECOVERY_SECONDS
        if self.state != "stopped":
            self._record_fault("frozen", f"it gave no reading for {self._stale:g} s{why}")
        return self._fault_reason or f"it gives no readings{why}"

    def _check_state(self) -> str:
        if breach := self._limits.breach(self._sensors.flat):
            self._record_fault("past_limit", breach)
            self._stop(self._latched_reason() or breach)
        return breach

    def _record_fault(self, kind: str, what: str) -> None:
        self.faults[kind] += 1
        self._fault_reason, self._may_resume_at = what, time.monotonic() + _RECOVERY_SECONDS
        if not self._settings.resume:
            self._panel.latch(what)

    def _latched_reason(self) -> str:
        latched = self._panel.latched
        self.faults["latched"] += bool(latched) and self._cleared
        self._cleared = not latched
        if not latched:
            return ""
        return (
            f"{latched}. It stays so until a person presses c, or runs "
            f"`onstage device clear {self.name}`"
        )

    def _start_if_allowed(self, now: float) -> None:
        if now < self._may_resume_at or not self._sensors.obs:
            return
        if self._settings.wait_for_person and not self._panel.go:
            self._log_stop(
                f"it waits for a person to press Enter, or run `onstage device go {self.name}`"
            )
            return
        log.info("%s is starting.", self.name)
        self._fault_reason = self._logged_reason = ""
        if self._sensors.sample.applied is None:
            self._limits.start_from(self._limits.rest)
        self._begin_reset()

    def _stop(self, reason: str) -> None:
        if self.state != "stopped":
            self._driver.safe_stop()
            self.state, self._reset = "stopped", None
        self._panel.go = False
        self._log_stop(reason)

    def _log_stop(self, reason: str) -> None:
        if reason and reason != self._logged_reason:
            self._logged_reason = reason
            log.info("%s is stopped: %s.", self.name, reason)

    def _count_bad_frames(self) -> None:
        before = self.faults["bad_frames"]
        count = self.faults["bad_frames"] = self._driver.bad_frames
        # Warn at 8, and then each time that the count doubles.
        if count.bit_length() > max(3, before.bit_length()):
            log.warning("%s: %d garbled messages have been thrown away.", self.name, count)

    def _watchdog(self) -> None:
        """Stops the device if the loop has hung, in the driver or elsewhere."""
        stopped_at = 0.0
        while not self._closed.wait(self._stale / 4):
            heartbeat = self._heartbeat
            may_block = self._in_blocking_reset and not self._panel.latched
            hung = time.monotonic() - heartbeat > self._stale and heartbeat != stopped_at
            if hung and self.state != "stopped" and not may_block:
                stopped_at = heartbeat
                with contextlib.suppress(Exception):
                    self._driver.safe_stop()
                log.warning(
                    "%s was stopped because its control loop has hung. Check that the driver's "
                    "read, write and takeover methods don't block.",
                    self.name,
                )

    def close(self) -> None:
        self._stop("")
        self._closed.set()
