"""How an algorithm changes what its actors do.

Most algorithms change nothing. An extension is a function from a `Context` to a `Setup`, which is
listed in registry.py. It may also give the collector its own way to choose actions: see
`NumpyCollector.make_explorer` and `RealTimeCollector.make_player`.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from onstage_actors.adders.adder import Adder, RolloutAdder
from onstage_actors.client.membership import Membership
from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.rollout import Collector
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import Env
from onstage_envs.realtime.contract import Devices
from onstage_protos.v1.learner_pb2 import Orders


class Context(NamedTuple):
    """An actor that has joined a run, and has just reset its env."""

    orders: Orders
    member: Membership
    env: Env | Devices
    collector: Collector
    seed: int
    watchdog: Watchdog
    build_evaluation_env: Callable[[], Env]
    """Builds a single env as `onstage eval` would. The actor closes it."""


class Setup(NamedTuple):
    adder: Adder
    counted_tables: Collection[str]
    """The tables whose snippets count towards the quota in lockstep."""
    periodic_tasks: Sequence[PeriodicTask] = ()


def default_setup(context: Context) -> Setup:
    adder = RolloutAdder(context.env.spec, context.orders)
    return Setup(adder, counted_tables=[context.orders.table])
