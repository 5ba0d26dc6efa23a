"""Opens a device for this process to drive, with its keys, its log and Ctrl-C."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from onstage.launch import console
from onstage_actors.evaluation.play import summarize
from onstage_actors.hardware.interrupts import interruptible
from onstage_actors.hardware.running import Session
from onstage_envs.realtime.driver import Driver
from onstage_envs.realtime.opening import open_device
from onstage_envs.realtime.panel import KEYS, keyboard
from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.data.policy import PolicyData

log = logging.getLogger("onstage")


@contextlib.contextmanager
def session_on(
    settings: DeviceSettings,
    policy: PolicyData | None,
    driver: Driver | None,
    seconds: float | None,
    episodes: int | None,
    summary: dict[str, Any],
) -> Iterator[Session]:
    """Fills in `summary` when the session ends, even by an error or Ctrl-C."""
    with (
        console.logging_to_terminal(),
        interruptible() as check,
        keyboard() as keys,
        open_device(settings, policy.controller if policy else {}, keys, driver) as device,
    ):
        if keys is not None:
            log.info("Keys: %s.", KEYS)
        session = Session(device, settings, seconds, episodes, check)
        try:
            yield session
        finally:
            counts = session.collector.counts()
            summary |= summarize(session.played) if session.played else {}
            summary |= {"steps": device.steps, "ticks": counts["ticks"], **device.timings()}
            summary["late_share"] = counts["late_ticks"] / max(1, counts["ticks"])
