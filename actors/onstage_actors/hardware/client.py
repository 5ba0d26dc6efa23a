"""A device's link to its learner: snippets out, policies in. It runs beside the control loop."""

import contextlib
import json
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from onstage_actors.client.connection import Connection, Dismissed
from onstage_actors.client.membership import Membership
from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.rollout import Published
from onstage_actors.hardware.spool import Spool
from onstage_actors.hardware.spool_adder import SpoolAdder
from onstage_actors.hardware.spool_files import for_learner
from onstage_actors.hardware.spool_folders import open_spool
from onstage_actors.hardware.validation import validate_policy
from onstage_envs.realtime.device import Hardware
from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.snippets import TableInsert
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.processes import raise_thread_priority
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1 import learner_pb2

log = logging.getLogger("onstage.device")

_AWAY_SECONDS = 5.0
"""The learner counts as away after this silence, which is longer than any heartbeat interval."""
_PAUSE_SECONDS = 0.05
_INSERT_SNIPPETS = 64
_CLOSE_SECONDS = 1.0
_MAX_UNREPORTED_EPISODES = 10_000


class _Membership(Membership):
    def __init__(
        self, client: "DeviceClient", joined: learner_pb2.JoinReply, objective: str
    ) -> None:
        self._client = client
        super().__init__(client.connection, joined, client.counts_since_now(), objective)
        self.clock = client.clock

    def _take_up(self, newer: Published) -> None:
        super()._take_up(newer)
        self._client.offer(newer)

    def _exchange(self, request: learner_pb2.HeartbeatRequest) -> learner_pb2.HeartbeatReply:
        self._client.fill_report(request.device)
        reply = super()._exchange(request)
        self._client.on_heartbeat(reply)
        return reply


class DeviceClient:
    """Joins the learner, again after each of its restarts, and sends it all that the spool holds.

    Attributes:
        spec, adder: set when the first orders arrive, which is before `latest` is set.
        latest: the newest policy that has passed validation.
        failure: an error that the control loop should raise.
    """

    spec: EnvSpec
    _spool: Spool

    def __init__(
        self,
        connection: Connection,
        device: Hardware,
        settings: DeviceSettings,
        name: str,
        counts: Callable[[], dict[str, int]],
    ) -> None:
        self.connection, self.counts = connection, counts
        self.clock = Stopwatch(ACTOR_PHASES)
        self.latest: Published | None = None
        self.adder: SpoolAdder | None = None
        self.failure: Exception | None = None
        self._device, self._settings, self._name = device, settings, name
        self._cleanup = contextlib.ExitStack()
        self._task: tuple[Any, ...] = ()
        self._member: Membership | None = None
        self._episodes: deque[Episode] = deque(maxlen=_MAX_UNREPORTED_EPISODES)
        self._last_heartbeat = -math.inf
        self._delivered = 0  # The spool number of the next snippet to send.
        self._last_problem = ""
        self._reported_counts: Counter[str] = Counter()
        threading.Thread(target=self._serve_learners, daemon=True).start()

    @property
    def away(self) -> bool:
        return time.monotonic() - self._last_heartbeat > _AWAY_SECONDS

    def counts_since_now(self) -> Callable[[], dict[str, int]]:
        """A function that gives the counts not yet reported, since a learner counts from zero."""
        before = self._reported_counts

        def since() -> dict[str, int]:
            return {name: count - before[name] for name, count in self.counts().items()}

        return since

    def offer(self, newer: Published) -> None:
        """Makes a new policy the `latest`, if it passes validation."""
        copied = self.latest and newer.guidance.copies != self.latest.guidance.copies
        if copied and not self._settings.allow_swaps:
            # Every later policy descends from the copy, so the device can't continue.
            self.failure = InputError(
                "the learner has copied another member's policy, and device.allow_swaps is off. "
                "Start this actor again to accept the copied policy"
            )
            return
        problem = validate_policy(newer.policy, self.spec, self._device.recent())
        if not problem:
            self.latest = newer
        elif problem != self._last_problem:
            log.warning("Policy version %d is not used: %s.", newer.version, problem)
        self._last_problem = problem

    def fill_report(self, report: learner_pb2.DeviceReport) -> None:
        report.state, report.spool = self._device.state, self._spool.identity
        report.figures.update(self._device.timings() | {"spool_bytes": self._spool.size})

    def on_heartbeat(self, reply: learner_pb2.HeartbeatReply) -> None:
        self._last_heartbeat = time.monotonic()
        self._reported_counts = Counter(self.counts())
        self._spool.release(reply.spool_kept)

    def _serve_learners(self) -> None:
        try:
            while not self.connection.closed.is_set():
                with contextlib.suppress(Dismissed):
                    self._serve_one_learner()
        except Exception as error:
            self.failure = error

    def _serve_one_learner(self) -> None:
        orders = self.connection.get_orders()
        adder = self._prepare(orders)
        steps_before = adder.steps
        self._delivered = 0
        joined = self.connection.join(
            self.spec,
            name=self._name,
            env_json=orders.env_json,
            backend="device",
            envs=1,
            device=True,
            pinned=not self._settings.allow_swaps,
            limits_json=json.dumps(self._settings.stated()),
        )
        if self._member is None:  # Only once, so that no learner changes a moving device's limits.
            self._device.settle_limits(DeviceLimits.model_validate_json(joined.limits_json or "{}"))
        member = self._member = _Membership(self, joined, orders.objective)
        with contextlib.suppress(OSError):
            raise_thread_priority()  # Or a new thread could be preempted while it holds the GIL.
        log.info("%s joined the learner at %s.", self._name, self.connection.address)
        try:
            # By then the learner has restored its replay, and knows which snippets it has.
            member.wait_for_weights(newer_than=0)
            while True:
                member.steps = adder.steps - steps_before
                episodes = [self._episodes.popleft() for _ in range(len(self._episodes))]
                member.report_episodes(episodes)
                if not self._deliver(member, orders, adder.run_dtype):
                    time.sleep(_PAUSE_SECONDS)
        finally:
            member.leave()

    def _prepare(self, orders: learner_pb2.Orders) -> SpoolAdder:
        env = json.loads(orders.env_json)
        task = env.get("action_history", 0), env.get("episode_length"), orders.snippet_length
        if self.adder is None:
            self._task, self.spec = task, self._device.set_task(*task[:2])
            self._spool = open_spool(self._settings, orders.run_id)
            self._cleanup.callback(self._spool.close)
            self.adder = SpoolAdder(self._spool, self.spec, orders, self._episodes.append)
        elif task != self._task:
            raise InputError(
                "the learner's env.action_history, env.episode_length or algo.snippet_length has "
                "changed. Start this actor again"
            )
        return self.adder

    def _deliver(
        self, member: Membership, orders: learner_pb2.Orders, dtype: np.dtype[Any]
    ) -> bool:
        """Sends the next snippets in the spool. Returns False if there are none."""
        end = self._spool.end
        if self._delivered >= end:
            return False
        parts = []
        for spooled in self._spool.read(self._delivered):
            parts.append(for_learner(spooled.snippets, dtype, orders))
            if sum(map(len, parts)) >= _INSERT_SNIPPETS:
                break
        if parts:
            snippets = np.concatenate(parts, dtype=dtype)
            member.writer.write([TableInsert(orders.device_table, snippets)])
            member.writer.flush()
        self._delivered = int(parts[-1]["spool_number"][-1]) + 1 if parts else end
        return True

    def close(self) -> None:
        """Tries briefly to deliver the rest. What is not saved yet stays in the spool."""
        deadline = time.monotonic() + _CLOSE_SECONDS
        while not self.away and self._delivered < self._spool.end and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
        if self._member and not self.away:
            self._member.say_goodbye()
        self.connection.close()
        self._cleanup.close()
