"""Chooses the actions of one real-time device."""

from typing import NamedTuple

import numpy as np

from onstage_actors.collect.rollout import Published
from onstage_actors.policy.exploration import Decision, Explorer, MakeExplorer
from onstage_actors.policy.inference import Network
from onstage_envs.realtime.contract import Reading
from onstage_protos.data.spaces import Array


class Answer(NamedTuple):
    """The reply to one reading. Its decisions have an env axis of length one."""

    published: Published
    """The policy that acted."""
    sampled: Decision
    applied: Decision
    """The same as `sampled`, unless the device has said that another action took effect."""


class Player:
    def __init__(self, random: np.random.Generator, make_explorer: MakeExplorer = Explorer) -> None:
        self._random = random
        self._make_explorer = make_explorer
        self._explorer: Explorer | None = None

    @property
    def network(self) -> Network:
        """There is one after the first answer."""
        assert self._explorer is not None
        return self._explorer.network

    def answer(self, reading: Reading, published: Published) -> Answer:
        if self._explorer is None or self.network.graph != published.policy.graph:
            self._explorer = self._make_explorer(Network(published.policy), self._random)
        decision = self._explorer.decide(
            published.policy.weights,
            published.guidance,
            {name: part[None] for name, part in reading.obs.items()},
            fresh=np.array([not reading.valid]),
            metrics=reading.metrics,
        )
        return Answer(published, sampled=decision, applied=decision)

    def correct(self, answer: Answer, applied: Array) -> Answer:
        """Called when the device reports that `applied` took effect, and not the action sent."""
        return answer._replace(applied=self.replace_action(answer, applied[None]))

    def replace_action(self, answer: Answer, action: Array) -> Decision:
        """The decision to record when `action` is forced in place of the answer's own."""
        decision = answer.applied
        if (decision.action == action).all():
            return decision
        log_prob = self.network.head.log_prob(answer.published.policy.weights, decision.out, action)
        return decision._replace(
            action=action, log_prob=log_prob, greedy=np.array([False]), forced=np.array([True])
        )
