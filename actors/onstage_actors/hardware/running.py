"""A device under the real-time loop: training with a learner, or running a policy on its own."""

import contextlib
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from onstage_actors.connection import Connection
from onstage_actors.episodes import Episode
from onstage_actors.hardware.scribe import Scribe
from onstage_actors.hardware.spool import Spool
from onstage_actors.hardware.spool_folders import check_spool_folder
from onstage_actors.hardware.uplink import Uplink
from onstage_actors.hardware.vetting import vet
from onstage_actors.punctuality import keeping_time, logging_aside
from onstage_actors.real_time import RealTimeCollector
from onstage_actors.rollout import Latest, Published
from onstage_actors.watchdog import Watchdog
from onstage_envs.hardware.device import Hardware
from onstage_envs.hardware.settings import DeviceSettings
from onstage_envs.real_time import Devices
from onstage_protos.device_limits import DeviceLimits
from onstage_protos.errors import InputError, OnstageError
from onstage_protos.policy import PolicyData
from onstage_protos.specs import EnvSpec
from onstage_protos.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance

log = logging.getLogger("onstage.device")

_RECORDED_LENGTH = 32


class _Over(Exception):
    pass


class Session:
    """One run of the loop. However it ends, the device is stopped before anything else is done.

    Args:
        check: called on each tick. It may raise.
    """

    def __init__(
        self,
        device: Hardware,
        settings: DeviceSettings,
        seconds: float | None = None,
        episodes: int | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.played: list[Episode] = []
        self._device, self._settings, self._check = device, settings, check
        self.end_at, self._episodes = (
            time.monotonic() + (seconds or math.inf),
            episodes or math.inf,
        )
        self.collector = RealTimeCollector(Devices(device.spec, [device], 0.0), Watchdog(None))
        self.collector.reset(secrets.randbits(62))

    def train(self, connection: Connection, name: str) -> None:
        device, settings = self._device, self._settings
        check_spool_folder(settings)
        with self._running() as stack:
            uplink = Uplink(connection, device, settings, name, self.collector.counts)
            stack.callback(uplink.close)
            pinned: Published | None = None
            was_full = False

            def hold() -> str:
                nonlocal was_full
                if uplink.failure:
                    raise uplink.failure
                if not (uplink.latest and uplink.scribe):
                    return "it has no policy yet"
                full = uplink.scribe.no_room()
                device.faults["spool_full"] += bool(full) and not was_full
                was_full = bool(full)
                if full:
                    return f"{full}. It goes on when the learner has saved those steps"
                return "the learner is away" * (uplink.away and settings.when_away == "stop")

            def latest() -> Published:
                nonlocal pinned
                if not (settings.hold_weights and device.age):
                    pinned = uplink.latest
                assert pinned is not None
                return pinned

            self._hold_while(lambda: hold() or "it has no policy yet")
            while not (uplink.latest and uplink.scribe):
                device.wait(0)
                device.poll()
            self._hold_while(hold)
            self._play(latest, uplink.scribe, uplink.clock)

    def deploy(
        self, policy: PolicyData | None, record: Path | None, episode_length: int | None = None
    ) -> None:
        """With its steady actions. With no policy it rests, but for takeovers."""
        device = self._device
        controller = policy.controller if policy else {}
        spec = device.set_task(controller.get("action_history", 0), episode_length)
        if policy and (flaw := vet(policy, spec, device.recent())):
            raise InputError(flaw)
        device.settle_limits(DeviceLimits.of_controller(controller))
        policy = policy or _resting(spec, device)
        published = Published(0, policy, Guidance(frontier=math.inf))
        with self._running() as stack:
            spool = Spool(record, self._settings.spool_mb) if record else None
            if spool:
                stack.callback(spool.close)
            scribe = Scribe(spool, spec, _RECORDED_LENGTH, self.played.append)

            def hold() -> str:
                if full := scribe.no_room():
                    raise OnstageError(full)
                return ""

            self._hold_while(hold)
            self._play(lambda: published, scribe, Stopwatch(ACTOR_PHASES))

    @contextlib.contextmanager
    def _running(self) -> Iterator[contextlib.ExitStack]:
        with logging_aside(log), contextlib.ExitStack() as stack, contextlib.suppress(_Over):
            try:
                yield stack
            finally:
                self._device.close()

    def _hold_while(self, reason: Callable[[], str]) -> None:
        def hold() -> str:
            self._check()
            if time.monotonic() >= self.end_at or self._device.episodes >= self._episodes:
                raise _Over
            return reason()

        self._device.hold = hold

    def _play(self, latest: Latest, scribe: Scribe, clock: Stopwatch) -> None:
        with contextlib.closing(scribe), keeping_time():
            try:
                while not scribe.failure:
                    scribe.add(self.collector.collect(latest, scribe.length, clock))
                raise scribe.failure
            finally:
                self._device.close()
                for rollout in self.collector.leftovers(scribe.length):
                    scribe.add(rollout)


def _resting(spec: EnvSpec, device: Hardware) -> PolicyData:
    if spec.action.kind != "box":
        raise InputError("recording with no --policy needs a Box of actions")
    seen, rest = spec.observations["policy"], device.resting_action()
    tensors = {"0.weight": np.zeros((seen.size, rest.size)), "0.bias": rest, "log_std": 0 * rest}
    return PolicyData(seen, spec.action, ("linear",), tensors)
