"""The actor's loop: take orders, build the env, join, then act and send until told otherwise."""

import contextlib
import itertools
import json
import logging
import secrets
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from onstage_actors.adders.adder import Adder, make_adder
from onstage_actors.client.connection import Connection, Dismissed
from onstage_actors.client.membership import Membership
from onstage_actors.collect.episodes import EpisodeTally
from onstage_actors.collect.level_assignments import LevelAssignments
from onstage_actors.collect.pacing import FreeRunning, Lockstep
from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.real_time import RealTimeCollector
from onstage_actors.collect.real_time_priority import keeping_time
from onstage_actors.collect.replays import Replays
from onstage_actors.collect.rollout import Collector, NumpyCollector
from onstage_actors.collect.rollout_length import RolloutLength, pad
from onstage_actors.collect.trail import Trail
from onstage_actors.collect.trials import Trials
from onstage_actors.process.watchdog import Watchdog
from onstage_actors.settings import ActorSettings
from onstage_envs.env import Env, EnvSettings, JaxEnv
from onstage_envs.realtime.contract import Devices
from onstage_envs.registry import named_code, overlay_env
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2

log = logging.getLogger("onstage.actor")

# An env that fails before either of these has not really been working.
_STEADY_ROLLOUTS = 50
_STEADY_SECONDS = 10.0


class Actor:
    """Follows the learner at `address`, through its restarts too.

    Args:
        overrides: this process's own `env` and `actor` settings, which win over the learner's.
        index: tells apart the actors that one command starts.
        on_working: called after each rollout, once the env has shown that it works.
    """

    def __init__(
        self,
        address: Address,
        token: Token | None,
        overrides: Mapping[str, Mapping[str, Any]],
        index: int = 0,
        watchdog: Watchdog | None = None,
        on_working: Callable[[], None] = lambda: None,
    ) -> None:
        self._connection = Connection(address, token)
        self._overrides = overrides
        self._index = index
        self._watchdog = watchdog or Watchdog(None)
        self._on_working = on_working
        self._member: Membership | None = None
        self._built: tuple[Any, Env | Devices, Collector] | None = None

    def run(self) -> None:
        """Returns after `stop`. Raises InputError if refused, and whatever the env raises."""
        try:
            while not self._connection.closed.is_set():
                with contextlib.suppress(Dismissed):
                    self._serve_one_learner()
        finally:
            self._connection.close()
            self._close_env()

    def stop(self) -> None:
        self._connection.close()

    def _wait(self, wait: Callable[[], Any]) -> Any:
        """Devices do not stop for a learner that restarts."""
        self._watchdog.rest()
        collector = self._built and self._built[2]
        return collector.play_through(wait) if isinstance(collector, RealTimeCollector) else wait()

    def _serve_one_learner(self) -> None:
        orders = self._wait(self._connection.get_orders)
        env_settings, settings = self._settings(orders)
        self._watchdog.timeout = settings.step_timeout
        env, collector = self._build(env_settings, settings)
        name = f"{settings.name or socket.gethostname()}-{self._index}"
        join = partial(
            self._connection.join,
            env.spec,
            name=name,
            env_json=env_settings.model_dump_json(),
            backend=env.backend,
            envs=env.count,
            abandoned=self._member.held if self._member else 0,
            last=self._member.ticket if self._member else None,
        )
        joined = self._wait(join)
        log.info(
            "%s joined with %d envs of %s on %s.", name, env.count, env_settings.id, env.backend
        )
        counts = None
        if isinstance(collector, RealTimeCollector):
            collector.zero_counts()  # Or the first heartbeat would have the last join's ticks.
            counts = collector.counts
        member = self._member = Membership(self._connection, joined, counts, orders.objective)
        try:
            told = ""
            for seed in itertools.count(joined.seed):
                # Only once heartbeats have begun, since a first reset may compile for minutes.
                self._build(env_settings, settings)[1].reset(seed)
                told = self._play(env_settings, settings, member, orders, seed, told)
                env_settings = self._settings(orders, told)[0]
        except SystemExit:
            member.say_goodbye()
            raise
        finally:
            member.leave()

    def _play(
        self,
        env_settings: EnvSettings,
        settings: ActorSettings,
        member: Membership,
        orders: learner_pb2.Orders,
        seed: int,
        told: str,
    ) -> str:
        """Until the guidance has other env settings than `told`. Returns those."""
        env, collector = self._build(env_settings, settings)
        with contextlib.ExitStack() as stack:
            periodic_tasks: list[PeriodicTask] = []
            if isinstance(collector, RealTimeCollector):
                self._wait(partial(member.wait_for_weights, newer_than=0))
                collector.report_trial = member.report_trial if orders.attempts.trials else None
                collector.trail = Trail() if orders.attempts.route and env.repeatable else None
                stack.enter_context(keeping_time())
            elif isinstance(env, Env) and (orders.attempts.trials or orders.attempts.route):
                spare = env_settings.for_evaluation().build(1, settings.threads)
                stack.callback(spare.close)
                if orders.attempts.trials:
                    periodic_tasks.append(Trials(spare, self._watchdog, seed, member.report_trial))
                if orders.attempts.route:
                    periodic_tasks.append(Replays(env, spare, orders, lambda p: member.send(p, [])))
            adder, visits = make_adder(env, orders, seed), None
            if isinstance(env, Env) and orders.HasField("visits"):
                visits = LevelAssignments(env, orders, seed, partial(self._ask_for_levels, member))
            return self._act(env, collector, adder, visits, periodic_tasks, member, orders, told)

    def _ask_for_levels(self, member: Membership, count: int) -> Sequence[learner_pb2.Level]:
        request = learner_pb2.LevelsRequest(ticket=member.ticket, count=count)
        ask = partial(self._connection.call, self._connection.learner.GetLevels, request)
        return self._wait(ask).levels

    def _act(
        self,
        env: Env | Devices,
        collector: Collector,
        adder: Adder,
        visits: LevelAssignments | None,
        periodic_tasks: list[PeriodicTask],
        member: Membership,
        orders: learner_pb2.Orders,
        told: str,
    ) -> str:
        tally, copies = EpisodeTally(env.count), None
        self._watchdog.rest()
        started = time.monotonic()
        lockstep = orders.snippets_per_version
        pacing = (
            Lockstep(member, periodic_tasks, orders)
            if lockstep
            else FreeRunning(member, periodic_tasks)
        )
        length = RolloutLength(orders.snippet_length)
        for made in itertools.count():
            latest = pacing.begin()
            if latest().guidance.env_json != told:
                break  # A population's member may have moved on from the orders long ago.
            if isinstance(env, Env) and orders.objective and latest().guidance.copies != copies:
                copies = latest().guidance.copies  # It forgets what the last policy scored.
                member.addresses = env.watch(orders.objective)
            if visits and visits.over:
                member.clock.switch("levels")
                visits.begin(collector)
                tally = EpisodeTally(env.count)
            rollout = collector.collect(latest, length.steps, member.clock)
            length.adapt(rollout, latest())
            if latest().guidance.env_json != told:
                break
            inserts = adder.cut(pad(rollout, orders.snippet_length), latest().guidance)
            member.steps += int(rollout.steps.valid.sum())
            episodes = tally.add(rollout.steps, rollout.envs, rollout.version)
            if visits:
                episodes = visits.mark(inserts, episodes, len(rollout.action))
            if made >= _STEADY_ROLLOUTS or time.monotonic() - started >= _STEADY_SECONDS:
                self._on_working()
            member.clock.switch("waiting")
            self._watchdog.rest()
            pacing.hand_over(inserts, episodes)
        return member.latest().guidance.env_json

    def _settings(
        self, orders: learner_pb2.Orders, told: str = ""
    ) -> tuple[EnvSettings, ActorSettings]:
        ordered, own = json.loads(told or orders.env_json), self._overrides.get("env", {})
        for key, code in named_code(ordered).items():
            if key not in own:
                raise InputError(
                    f"the run's env.{key} is '{code}', and an actor imports only code that its own "
                    f"command names. Add env.{key}={code}"
                )
        env = overlay_env(ordered, own)
        known = ActorSettings.model_fields  # A newer learner may have more.
        actor = {k: v for k, v in json.loads(orders.actor_json).items() if k in known}
        return env, ActorSettings.parse("actor", {**actor, **self._overrides.get("actor", {})})

    def _build(
        self, env_settings: EnvSettings, settings: ActorSettings
    ) -> tuple[Env | Devices, Collector]:
        """Keeps the env that it has if the orders allow: building one may take a long time."""
        recipe = (env_settings, settings.envs, settings.threads)
        if self._built is None or self._built[0] != recipe:
            self._close_env()
            self._watchdog.feed(times=10)
            env: Env | Devices
            if env_settings.real_time:
                env = env_settings.connect(settings.envs, secrets.randbits(62))
            else:
                env = env_settings.build(settings.envs, settings.threads)
            self._built = (recipe, env, collector_for(env, self._watchdog))
        return self._built[1:]

    def _close_env(self) -> None:
        built, self._built = self._built, None
        if built:
            built[1].close()


def collector_for(env: Env | Devices, watchdog: Watchdog) -> Collector:
    if isinstance(env, Devices):
        return RealTimeCollector(env, watchdog)
    if isinstance(env, JaxEnv):
        from onstage_actors.collect.jax_rollout import JaxCollector

        return JaxCollector(env, watchdog)
    return NumpyCollector(env, watchdog)
