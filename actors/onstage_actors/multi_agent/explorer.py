"""Samples each agent's action, from the newest policy or in self-play from a past one."""

from typing import NamedTuple

import numpy as np

from onstage_actors.policy.exploration import Decision, Explorer, Metrics
from onstage_actors.policy.inference import Network
from onstage_protos.data.agents import Opponent, slices_of
from onstage_protos.data.heads import Weights, make_head
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.v1.learner_pb2 import Guidance


class _PastPolicy(NamedTuple):
    network: Network
    weights: Weights


class AgentsExplorer(Explorer):
    """A game keeps the opponent that it began with, whatever the guidance says later."""

    def __init__(self, network: Network, random: np.random.Generator) -> None:
        super().__init__(network, random)
        actions = network.policy.agents
        self._heads = [make_head(network.policy.head, action) for action in actions]
        self._output_places = slices_of(head.size for head in self._heads)
        self._action_places = slices_of(action.elements for action in actions)
        self._owners = np.repeat(np.arange(len(actions)), [each.elements for each in actions])
        self._guidance: Guidance | None = None
        self._offered: Opponent | None = None
        self._opponents: dict[int, _PastPolicy] = {}
        self._policy_ids: Array = 0
        self._log_probs: Array = 0
        self._fresh: Array = True

    def decide(
        self,
        weights: Weights,
        guidance: Guidance,
        obs: Observations,
        fresh: Array,
        metrics: Metrics,
    ) -> Decision:
        if np.count_nonzero(fresh):
            self._choose_opponents(guidance, fresh)
        self._fresh, state = fresh, self.state(fresh)
        out, self._state = self.network.step(weights, obs, state)
        action, self._log_probs = self._sample(weights, out)
        for number, past in self._opponents.items():
            sides = self._policy_ids == number
            its_out, its_state = past.network.step(past.weights, obs, state)
            its_action, _ = self._sample(past.weights, its_out)
            action = np.where(sides[:, self._owners], its_action, action)
            if self._state is not None and its_state is not None:
                is_its = np.repeat(sides, self.network.state_size, axis=1)
                self._state = np.where(is_its, its_state, self._state)
        never = np.zeros(len(fresh), bool)
        return Decision(action, self._log_probs.sum(axis=1), never, never, out, state)

    def extras(self, guidance: Guidance, decision: Decision) -> dict[str, Array]:
        return {
            "agent_log_prob": self._log_probs,
            "policy_id": self._policy_ids,
            "fresh": self._fresh,
        }

    def _sample(self, weights: Weights, out: Array) -> tuple[Array, Array]:
        """The joined action, and the [envs, agents] log-probabilities."""
        samples = []
        places = zip(self._heads, self._output_places, self._action_places, strict=True)
        for head, outputs, elements in places:
            own = {"log_std": weights["log_std"][elements]} if head.has_log_std else {}
            samples.append(head.sample(np, own, out[:, outputs], self._random))
        actions, log_probs = zip(*samples, strict=True)
        return np.concatenate(actions, axis=1), np.array(log_probs).T

    def _choose_opponents(self, guidance: Guidance, fresh: Array) -> None:
        """Of the games that begin, a share get the offered opponent, on a random side."""
        if guidance is not self._guidance:
            self._guidance = guidance
            self._offered = Opponent.from_bytes(guidance.algorithm) if guidance.algorithm else None
        ids = self._policy_ids * ~fresh[:, None] + np.zeros(len(self._heads), np.int32)
        if offered := self._offered:
            (games,) = np.nonzero(fresh & (self._random.random(len(fresh)) < offered.share))
            ids[games, self._random.integers(len(self._heads), size=len(games))] = offered.number
            if len(games) and offered.number not in self._opponents:
                network = Network(self.network.policy)
                self._opponents[offered.number] = _PastPolicy(network, offered.weights)
        self._opponents = {n: past for n, past in self._opponents.items() if n in ids}
        self._policy_ids = ids
