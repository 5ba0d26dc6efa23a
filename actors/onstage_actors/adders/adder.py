"""Turns rollouts into snippets, and chooses the table for each."""

from typing import Protocol

from onstage_actors.collect.rollout import Rollout
from onstage_protos.data.snippets import TableInsert, snippet_dtype
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance, Orders


class Adder(Protocol):
    def add(self, rollout: Rollout, guidance: Guidance) -> list[TableInsert]:
        """Takes the actor's next rollout, and returns the snippets that are ready to be sent."""


class RolloutAdder:
    """Makes one snippet per env from each rollout. A snippet runs on through episode ends."""

    def __init__(self, spec: EnvSpec, orders: Orders) -> None:
        self._dtype = snippet_dtype(spec, orders)
        self._table = orders.table
        self._on_policy = orders.on_policy

    def add(self, rollout: Rollout, guidance: Guidance) -> list[TableInsert]:
        if self._on_policy and rollout.sampled:
            # An on-policy algorithm needs the policy's sample, even if a device did something else.
            action, log_prob = rollout.sampled
            rollout = rollout._replace(action=action, log_prob=log_prob)
        return [TableInsert(self._table, rollout.to_snippets(self._dtype))]
