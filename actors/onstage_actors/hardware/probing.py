"""Measures a device's round trip and highest control rate, while it stays in its safe stop."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from onstage_actors.collect.real_time_priority import keeping_time
from onstage_envs.realtime.driver import Driver
from onstage_envs.realtime.rate_keeper import RateKeeper, Timings
from onstage_envs.realtime.sensor_readings import SensorReadings

_RATES = (10, 20, 50, 100, 200, 500, 1000, 2000)
_LEAST_TICKS, _SETTLING_TICKS = 10, 3
_SECONDS = 0.5


class Trial(NamedTuple):
    """`late` and `unread` are shares of the ticks, and `round_trip` is as in `Timings`."""

    hz: float
    late: float
    unread: float
    round_trip: dict[str, float]

    @property
    def holds(self) -> bool:
        return self.late <= 0.01 and self.unread <= 0.1


def try_rate(driver: Driver, hz: float) -> Trial:
    """Ticks at `hz`. If the driver reports no round trip, the time of a `read` stands in."""
    driver.hz = hz
    sensors = SensorReadings(driver)
    rate_keeper = RateKeeper(hz)
    round_trips = Timings(1000)
    ticks = -_SETTLING_TICKS  # Ticks below zero are a warm-up.
    late = unread = 0
    while ticks < max(_LEAST_TICKS, _SECONDS * hz):
        if (left := rate_keeper.left()) > 0:
            driver.wait(left)
        elif due := rate_keeper.take():
            began = time.monotonic()
            if fresh := sensors.read(driver):
                round_trips.recent.append(sensors.sample.round_trip or time.monotonic() - began)
            driver.safe_stop()  # It stands in for a write.
            if ticks < 0:
                ticks += 1
                continue
            on_time = rate_keeper.left() >= 0
            late += due - 1 if on_time else due
            unread += not fresh
            ticks += due
    return Trial(hz, late / ticks, unread / ticks, round_trips.summary("round_trip"))


def probe(driver: Driver) -> Iterator[Trial]:
    """Tries rising rates, the driver's own included, until two in a row fail."""
    failures = 0
    with keeping_time():
        for hz in sorted({*_RATES, driver.hz}):
            trial = try_rate(driver, hz)
            yield trial
            failures = 0 if trial.holds else failures + 1
            if failures == 2:
                return
