"""Puts snippet-PPO's parts together, for a simulator or for a real-time env."""

import logging
from functools import partial

from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.real_time import RealTimeCollector
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.extension import Context, Setup
from onstage_actors.snippet_ppo.frontier import FrontierExplorer
from onstage_actors.snippet_ppo.offers import BestOffers, Offers, RouteOffers
from onstage_actors.snippet_ppo.player import AttemptPlayer
from onstage_actors.snippet_ppo.replays import Replays
from onstage_actors.snippet_ppo.trail import Trail
from onstage_actors.snippet_ppo.trials import Trials
from onstage_actors.snippet_ppo.windows import AttemptAdder
from onstage_envs.env import Env
from onstage_protos.data.attempts import ALIVE, DEATH, attempt_guidance
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.v1.snippet_ppo_pb2 import AttemptOrders

log = logging.getLogger("onstage.actor")


def set_up_snippet_ppo(context: Context) -> Setup:
    env, collector = context.env, context.collector
    attempts = AttemptOrders.FromString(context.orders.algorithm.data)
    offers: list[Offers] = []
    if attempts.offers_per_attempt:
        offers.append(BestOffers(env.count, attempts.offers_per_attempt, context.seed))

    tasks: list[PeriodicTask] = []
    if isinstance(env, Env):
        tasks = _set_up_simulator(context, env, attempts)
    elif isinstance(collector, RealTimeCollector):
        trail = None
        if attempts.route and env.repeatable:
            trail = Trail()
            offers.append(RouteOffers(env.count))
        report = context.member.report_to_algorithm if attempts.trials else None
        collector.make_player = partial(
            AttemptPlayer, trail=trail, report=report, repeatable=env.repeatable
        )

    dtype = snippet_dtype(env.spec, context.orders)
    adder = AttemptAdder(dtype, env.count, attempts.look_ahead, offers)
    return Setup(adder, counted_tables=[ALIVE, DEATH], periodic_tasks=tasks)


def _set_up_simulator(context: Context, env: Env, attempts: AttemptOrders) -> list[PeriodicTask]:
    """A simulator plays its trials and its route between rollouts, in a second env."""
    member = context.member
    tasks: list[PeriodicTask] = []
    if isinstance(context.collector, NumpyCollector):
        context.collector.make_explorer = partial(FrontierExplorer, teacher=env.teach)
    else:
        tasks.append(_SamplingOnlyWarning(env.backend))
    if attempts.trials or attempts.route:
        spare = context.build_evaluation_env()
        if attempts.trials:
            tasks.append(Trials(spare, context.watchdog, context.seed, member.report_to_algorithm))
        if attempts.route:
            dtype = snippet_dtype(env.spec, context.orders)
            tasks.append(Replays(env, spare, dtype, attempts.look_ahead, member.writer.write))
    return tasks


class _SamplingOnlyWarning(PeriodicTask):
    """Warns once if the guidance asks for exploration that a jitted rollout does not have."""

    share_of_cpu = 0.01

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._warned = False

    def do(self, latest: Published) -> None:
        guidance = attempt_guidance(latest.guidance)
        if (guidance.frontier or guidance.teach or latest.guidance.sticky) and not self._warned:
            self._warned = True
            log.warning(
                "The back end %s does not support snippet-PPO's frontier, sticky actions or "
                "DAgger, so this actor only samples from the policy. Set env.backend=cpu to use "
                "them.",
                self._backend,
            )
