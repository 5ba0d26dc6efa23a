"""The actor's loop: take orders, build the env, join, then act and send until told otherwise."""

import contextlib
import itertools
import logging
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from onstage_actors.client.connection import Connection, Dismissed
from onstage_actors.client.membership import Membership
from onstage_actors.collect.env_cache import EnvCache
from onstage_actors.collect.episodes import EpisodeTally
from onstage_actors.collect.levels.by_episode import LevelsByEpisode
from onstage_actors.collect.levels.requests import LevelRequests
from onstage_actors.collect.levels.together import LevelAssignments
from onstage_actors.collect.pacing import make_pacing
from onstage_actors.collect.real_time import RealTimeCollector
from onstage_actors.collect.real_time_priority import keeping_time
from onstage_actors.collect.rollout_length import RolloutLength, pad
from onstage_actors.extension import Context
from onstage_actors.process.notices import Notice
from onstage_actors.process.supervisor_link import SupervisorLink
from onstage_actors.process.watchdog import Watchdog
from onstage_actors.registry import find_extension
from onstage_actors.settings import ActorSettings, Overrides, actor_settings_from, env_settings_from
from onstage_envs.env import Env, EnvSettings
from onstage_envs.realtime.contract import Devices
from onstage_protos.data.graph.session import import_runtime
from onstage_protos.data.snippets import TableInsert, snippet_dtype
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Orders

log = logging.getLogger("onstage.actor")

# An env counts as working once it has lasted for either of these.
_STEADY_ROLLOUTS = 50
_STEADY_SECONDS = 10.0
_SNIPPETS_TO_STAGGER = 4
"""A shorter episode has no phases that a batch would miss."""
_EPISODES_ARE_CUT = Notice(
    logging.WARNING,
    "Most episodes are cut off by a change of levels. The policy never trains on their endings, "
    "and the reported returns cover only the short episodes. Raise curriculum.visit_steps.",
)


def _require_usable(env: Env | Devices, orders: Orders, settings: ActorSettings) -> None:
    if not (isinstance(env, Env) and env.is_vector):
        return
    if orders.snippets_per_version and env.count != settings.envs:
        raise InputError(
            f"run.lockstep needs actor.envs to match the size of the vector env, so give "
            f"actor.envs={env.count}"
        )
    if orders.variable_snippet_count:
        raise InputError(
            "this algorithm runs single episodes of its own, so it can't use a vector env. Set "
            "env.id to a function that makes one env"
        )


def _notice_of_count(env: Env | Devices, settings: ActorSettings) -> Notice | None:
    was_given = settings.envs != ActorSettings.model_fields["envs"].default
    if not (isinstance(env, Env) and env.is_vector and was_given and env.count != settings.envs):
        return None
    return Notice(
        logging.WARNING,
        f"actor.envs={settings.envs} has no effect, since the vector env has {env.count} copies. "
        "To use it, give the function that makes the env a num_envs parameter with no default.",
    )


def _notice_of_masks(env: Env | Devices) -> Notice | None:
    if not (isinstance(env, Env) and env.spec.masked):
        return None
    if env.mask_origin:
        return Notice(logging.INFO, f"The env has action masks, in {env.mask_origin}.")
    return Notice(
        logging.WARNING,
        "The env was expected to give action masks, but none has come so far, so every action is "
        "allowed. If the env has no masks, give env.action_mask=false. Otherwise the trained "
        "policy will require a mask.",
    )


def _take_up_levels(context: Context) -> LevelsByEpisode | LevelAssignments | None:
    env, orders = context.env, context.orders
    if not (isinstance(env, Env) and env.spec.levels and orders.HasField("visits")):
        return None
    requests = LevelRequests(env.spec.levels, context.member.get_levels)
    # The env outlasts a learner that dies before it answers, and must then have levels to reset to.
    interim = env.spec.levels.draw(np.random.default_rng(0), 1, scale=0.0)
    if orders.visits.are_scored or orders.visits.steps or not env.follow_levels(interim.of_env):
        return LevelAssignments(env, orders, context.seed, requests)
    levels = LevelsByEpisode(requests, env.count)
    context.watchdog.rest()
    levels.refill()
    env.follow_levels(levels.next_level)
    context.collector.reset(context.seed)
    return levels


def _stagger(env: Env | Devices, orders: Orders) -> bool:
    """Staggers the envs if the algorithm sees only the latest snippets. Returns whether it did."""
    if not (isinstance(env, Env) and orders.on_policy) or orders.variable_snippet_count:
        return False
    if (env.episode_length or 0) <= _SNIPPETS_TO_STAGGER * orders.snippet_length:
        return False
    env.stagger()
    return True


def _without_waiting(insert: TableInsert) -> TableInsert:
    """Leaves out the snippets of envs that have not begun, so that batches are full of steps."""
    has_begun = insert.snippets["valid"].any(axis=1)
    if has_begun.all() or not has_begun.any():
        return insert
    return insert._replace(snippets=insert.snippets[has_begun])


class Actor:
    """Follows the learner at `address`, through its restarts too.

    Args:
        overrides: this process's own `env` and `actor` settings, which win over the learner's.
        index: tells apart the actors that one command starts.
        on_working: called after each rollout, once the env has shown that it works.
        on_notice: shows the user a notice.
        supervisor: the process that started this one, if any.
    """

    def __init__(
        self,
        address: Address,
        token: Token | None,
        overrides: Overrides,
        index: int = 0,
        watchdog: Watchdog | None = None,
        on_working: Callable[[], None] = lambda: None,
        on_notice: Callable[[Notice], None] = lambda notice: log.log(*notice),
        supervisor: SupervisorLink | None = None,
    ) -> None:
        self._supervisor = supervisor
        self._connection = Connection(address, token)
        self._overrides = overrides
        self._index = index
        self._watchdog = watchdog or Watchdog(None)
        self._on_working, self._on_notice = on_working, on_notice
        self._told: set[Notice] = set()
        self._envs = EnvCache(self._watchdog)
        self._member: Membership | None = None

    def run(self) -> None:
        """Returns after `stop`. Raises InputError if refused, and whatever the env raises."""
        try:
            while not self._connection.closed.is_set():
                with contextlib.suppress(Dismissed):
                    self._serve_one_learner()
        finally:
            self._connection.close()
            self._envs.close()

    def stop(self) -> None:
        self._connection.close()

    def _tell(self, notice: Notice | None) -> None:
        if notice and notice not in self._told:
            self._told.add(notice)
            self._on_notice(notice)

    def _serve_one_learner(self) -> None:
        orders = self._envs.wait_for(self._connection.get_orders)
        env_settings = env_settings_from(orders.env_json, self._overrides)
        settings = actor_settings_from(orders.actor_json, self._overrides)
        self._watchdog.timeout = settings.step_timeout
        member = self._member = self._join(orders, env_settings, settings)
        try:
            # In a population, the guidance may replace the orders' env settings at any time.
            guided_env = ""
            for seed in itertools.count(member.seed):
                with self._reset(orders, member, env_settings, settings, seed) as context:
                    self._act(context, guided_env)
                guided_env = member.latest().guidance.env_json
                env_settings = env_settings_from(guided_env or orders.env_json, self._overrides)
        except SystemExit:
            member.say_goodbye()
            raise
        finally:
            member.leave()

    def _act(self, context: Context, guided_env: str) -> None:
        """Collects rollouts and writes them to replay, until the guidance changes the env."""
        orders, member = context.orders, context.member
        env, collector = context.env, context.collector
        setup = find_extension(orders)(context)
        if hasattr(collector, "snippet_dtype") and not orders.algorithm.name:
            collector.snippet_dtype = snippet_dtype(env.spec, orders)
        levels = _take_up_levels(context)
        is_staggered = not isinstance(levels, LevelAssignments) and _stagger(env, orders)
        # In lockstep a batch is one whole rollout of each actor, waiting envs included.
        skips_waiting = is_staggered and not orders.snippets_per_version
        tally = EpisodeTally(env.count)
        length = RolloutLength(orders.snippet_length, env.spec.shortest_snippet)
        watched_copies = None
        self._watchdog.rest()
        started = time.monotonic()
        pacing = make_pacing(member, orders, setup.periodic_tasks, setup.counted_tables)

        for rollouts in itertools.count():
            latest = pacing.begin_rollout()
            guidance = latest().guidance
            if guidance.env_json != guided_env:
                return
            if isinstance(env, Env) and orders.objective and guidance.copies != watched_copies:
                # The policy is now another member's, so the env must forget the old scores.
                watched_copies = guidance.copies
                member.addresses = env.watch(orders.objective)
            if levels:
                member.clock.switch("levels")
                self._watchdog.rest()
            if isinstance(levels, LevelsByEpisode):
                levels.refill()
            elif levels and levels.over:
                self._tell(_EPISODES_ARE_CUT if levels.cuts_most_episodes else None)
                levels.begin(collector)
                tally = EpisodeTally(env.count)

            rollout = collector.collect(latest, length.steps, member.clock)
            length.adapt(rollout, latest())
            self._tell(_notice_of_masks(env))
            if latest().guidance.env_json != guided_env:
                return
            inserts = setup.adder.add(pad(rollout, orders.snippet_length), latest().guidance)
            if skips_waiting:
                inserts = list(map(_without_waiting, inserts))
            member.steps += int(rollout.steps.valid.sum())
            episodes = tally.add(rollout.steps, rollout.envs, rollout.version)
            if levels:
                episodes = levels.mark(inserts, episodes, len(rollout.action))
            if rollouts >= _STEADY_ROLLOUTS or time.monotonic() - started >= _STEADY_SECONDS:
                self._on_working()

            member.clock.switch("waiting")
            self._watchdog.rest()
            member.writer.write(inserts)
            pacing.end_rollout(inserts, episodes)

    def _join(
        self, orders: Orders, env_settings: EnvSettings, settings: ActorSettings
    ) -> Membership:
        if self._supervisor and not self._member:
            self._supervisor.take_place(self._index, orders, env_settings, settings)
        env, collector = self._envs.get(env_settings, settings, orders)
        _require_usable(env, orders, settings)
        self._tell(_notice_of_count(env, settings))
        name = f"{settings.name or socket.gethostname()}-{self._index}"
        join = partial(
            self._connection.join,
            env.spec,
            name=name,
            env_json=env_settings.model_dump_json(),
            backend=env.backend,
            envs=env.count,
            abandoned=self._member.writer.pending if self._member else 0,
            last=self._member.ticket if self._member else None,
        )
        joined = self._envs.wait_for(join)
        log.info(
            "%s joined with %d envs of %s on %s.", name, env.count, env_settings.id, env.backend
        )
        counts = None
        if isinstance(collector, RealTimeCollector):
            collector.zero_counts()  # Or the first heartbeat would have the last join's ticks.
            counts = collector.counts
        relay = self._supervisor.open_relay() if self._supervisor else None
        return Membership(self._connection, joined, counts, orders.objective, relay)

    @contextlib.contextmanager
    def _reset(
        self,
        orders: Orders,
        member: Membership,
        env_settings: EnvSettings,
        settings: ActorSettings,
        seed: int,
    ) -> Iterator[Context]:
        """Gets the env ready to act. It comes after the join, since a first reset may compile for
        minutes, and heartbeats show the learner that the actor is alive.
        """
        env, collector = self._envs.get(env_settings, settings, orders)
        import_runtime()  # Now, while the learner is still loading torch.
        collector.reset(seed)
        with contextlib.ExitStack() as stack:

            def evaluation_env() -> Env:
                built = env_settings.for_evaluation().build(1, settings.threads)
                stack.callback(built.close)
                return built

            if isinstance(collector, RealTimeCollector):
                self._envs.wait_for(partial(member.wait_for_weights, newer_than=0))
                stack.enter_context(keeping_time())
            yield Context(orders, member, env, collector, seed, self._watchdog, evaluation_env)
