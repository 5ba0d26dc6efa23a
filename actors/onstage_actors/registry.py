"""The built-in extensions, by the name in the learner's orders. No other code can be named."""

from collections.abc import Callable

from onstage_actors.adders.hindsight import set_up_hindsight
from onstage_actors.extension import Context, Setup, default_setup
from onstage_actors.multi_agent.adder import set_up_agents
from onstage_actors.snippet_ppo.extension import set_up_snippet_ppo
from onstage_protos.data import attempts, hindsight
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Orders

Extension = Callable[[Context], Setup]


def _set_up_plainly(context: Context) -> Setup:
    needs_each_agents_columns = context.env.spec.agents and context.orders.on_policy
    return set_up_agents(context) if needs_each_agents_columns else default_setup(context)


EXTENSIONS: dict[str, Extension] = {
    "": _set_up_plainly,
    attempts.EXTENSION: set_up_snippet_ppo,
    hindsight.EXTENSION: set_up_hindsight,
}


def find_extension(orders: Orders) -> Extension:
    name = orders.algorithm.name
    if name not in EXTENSIONS:
        raise InputError(
            f"the run's algorithm needs the extension {name!r:.100}, which this actor does not "
            "have. Install the learner's version of Onstage on this machine"
        )
    return EXTENSIONS[name]
