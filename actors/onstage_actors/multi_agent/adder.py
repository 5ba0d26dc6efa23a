"""Makes snippets that have each agent's log-probability, policy and return."""

import numpy as np

from onstage_actors.adders.adder import RolloutAdder
from onstage_actors.collect.rollout import NumpyCollector, Rollout
from onstage_actors.extension import Context, Setup
from onstage_actors.multi_agent.explorer import AgentsExplorer
from onstage_protos.data.snippets import TableInsert
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance, Orders


class AgentsAdder(RolloutAdder):
    def __init__(self, spec: EnvSpec, orders: Orders, envs: int) -> None:
        super().__init__(spec, orders)
        self._returns = np.zeros((envs, len(spec.agents)))

    def add(self, rollout: Rollout, guidance: Guidance) -> list[TableInsert]:
        steps, state = rollout.steps, rollout.first_state
        returns = np.zeros(steps.reward.shape)
        for t in range(len(returns)):
            self._returns[rollout.extras["fresh"][t] & steps.valid[t]] = 0
            self._returns += steps.reward[t]
            returns[t] = self._returns
        marks = {name: rollout.extras[name] for name in ("agent_log_prob", "policy_id")}
        marks["return_so_far"] = returns
        if state is not None:
            state = state.reshape(*self._returns.shape, -1)
        return super().add(rollout._replace(marks=marks, first_state=state), guidance)


def set_up_agents(context: Context) -> Setup:
    assert isinstance(context.collector, NumpyCollector)
    context.collector.make_explorer = AgentsExplorer
    adder = AgentsAdder(context.env.spec, context.orders, context.env.count)
    return Setup(adder, counted_tables=[context.orders.table])
