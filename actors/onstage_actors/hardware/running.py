"""A device under the real-time loop: training with a learner, or running a policy on its own."""

import contextlib
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from onstage_actors.client.connection import Connection
from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.real_time import RealTimeCollector
from onstage_actors.collect.real_time_priority import keeping_time, logging_aside
from onstage_actors.collect.rollout import Latest, Published
from onstage_actors.hardware.client import DeviceClient
from onstage_actors.hardware.spool import Spool
from onstage_actors.hardware.spool_adder import SpoolAdder
from onstage_actors.hardware.spool_folders import check_spool_folder
from onstage_actors.hardware.validation import validate_policy
from onstage_actors.policy.inference import Network
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.realtime.contract import Devices
from onstage_envs.realtime.device import Hardware
from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.graph.layers import PolicyBuilder
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import state_column
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, Orders

log = logging.getLogger("onstage.device")

_RECORDED_LENGTH = 32


class _LimitReached(Exception):
    """The session has used up its seconds or episodes."""


class Session:
    """One run of the control loop. However it ends, the device is stopped first.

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
        self.end_at = time.monotonic() + (seconds or math.inf)
        self._max_episodes = episodes or math.inf
        self.collector = RealTimeCollector(Devices(device.spec, [device], 0.0), Watchdog(None))
        self.collector.reset(secrets.randbits(62))

    def train(self, connection: Connection, name: str) -> None:
        """Acts with the learner's policies, and sends it the steps."""
        device, settings = self._device, self._settings
        check_spool_folder(settings)
        with self._running() as stack:
            client = DeviceClient(connection, device, settings, name, self.collector.counts)
            stack.callback(client.close)
            pinned: Published | None = None
            was_full = False

            def hold() -> str:
                nonlocal was_full
                if client.failure:
                    raise client.failure
                if not (client.latest and client.adder):
                    return "it has no policy yet"
                full = client.adder.no_room()
                if full and not was_full:
                    device.faults["spool_full"] += 1
                was_full = bool(full)
                if full:
                    return f"{full}. The device resumes when the learner has saved those steps"
                if client.away and settings.when_away == "stop":
                    return "the learner is away"
                return ""

            def latest() -> Published:
                nonlocal pinned
                mid_episode = bool(device.age)
                if not (settings.hold_weights and mid_episode):
                    pinned = client.latest
                assert pinned is not None
                return pinned

            self._hold_while(lambda: hold() or "it has no policy yet")
            while not (client.latest and client.adder):
                device.wait(0)
                device.poll()
            self._hold_while(hold)
            self._play(latest, client.adder, client.clock)

    def deploy(
        self, policy: PolicyData | None, record: Path | None, episode_length: int | None = None
    ) -> None:
        """Runs a policy deterministically. With none, the device rests unless it is taken over."""
        device = self._device
        controller = policy.controller if policy else {}
        spec = device.set_task(controller.get("action_history", 0), episode_length)
        if policy and (problem := validate_policy(policy, spec, device.recent())):
            raise InputError(problem)
        device.settle_limits(DeviceLimits.of_controller(controller))
        policy = policy or _resting(spec, device)
        published = Published(0, policy, Guidance(deterministic=True))
        with self._running() as stack:
            spool = Spool(record, self._settings.spool_mb) if record else None
            if spool:
                stack.callback(spool.close)
            states = [state_column(policy.state_size)] if policy.state_size else []
            orders = Orders(snippet_length=_RECORDED_LENGTH, columns=states)
            adder = SpoolAdder(spool, spec, orders, self.played.append)

            def hold() -> str:
                if full := adder.no_room():
                    raise OnstageError(full)
                return ""

            self._hold_while(hold)
            self._play(lambda: published, adder, Stopwatch(ACTOR_PHASES))

    @contextlib.contextmanager
    def _running(self) -> Iterator[contextlib.ExitStack]:
        with (
            logging_aside(log),
            contextlib.ExitStack() as stack,
            contextlib.suppress(_LimitReached),
        ):
            try:
                yield stack
            finally:
                self._device.close()

    def _hold_while(self, reason: Callable[[], str]) -> None:
        """Keeps the device stopped whenever `reason` returns some text. It is called each tick."""

        def hold() -> str:
            self._check()
            if time.monotonic() >= self.end_at or self._device.episodes >= self._max_episodes:
                raise _LimitReached
            return reason()

        self._device.hold = hold

    def _play(self, latest: Latest, adder: SpoolAdder, clock: Stopwatch) -> None:
        with contextlib.closing(adder), keeping_time():
            try:
                while not adder.failure:
                    adder.add(self.collector.collect(latest, adder.length, clock))
                raise adder.failure
            finally:
                self._device.close()
                for rollout in self.collector.leftovers(adder.length):
                    adder.add(rollout)


def _resting(spec: EnvSpec, device: Hardware) -> PolicyData:
    if spec.action.kind != "box":
        raise InputError("recording with no --policy needs a Box of actions")
    seen, rest = spec.observations["policy"], device.resting_action().astype(np.float32)
    zeros = np.zeros((seen.size, rest.size), np.float32)
    weights = {"rest.weight": zeros, "rest.bias": rest, "log_std": 0 * rest}
    builder = PolicyBuilder(weights)
    x = builder.join([builder.observation(*named) for named in spec.parts("policy").items()])
    builder.output("output", builder.linear(x, "rest"), np.float32, [None, rest.size])
    policy = PolicyData(seen, spec.action, "deterministic", builder.build(), weights)
    Network(policy)  # Loads the graph, which would make the first tick late.
    return policy
