"""How an actor departs from plain sampling, as the learner orders."""

from typing import NamedTuple

import numpy as np

from onstage_actors.policy.inference import Network
from onstage_protos.data.heads import Weights
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.v1.learner_pb2 import Guidance

_WILDNESS_RANGE = 50.0
"""Some obstacles take a small change of plan, and others a whole new one."""


class Decision(NamedTuple):
    """Each has a leading env axis."""

    action: Array
    log_prob: Array
    """The sampling policy's, however the action was come by."""
    greedy: Array
    forced: Array
    out: Array
    """The network's, from which any other action's probability follows."""


class Explorer:
    """For one batch of envs."""

    def __init__(self, network: Network, random: np.random.Generator) -> None:
        self.network = network
        self._random = random
        self._wildness: Array = 0.0
        self._setback: Array = 0.0
        self._holding: Array = 0
        self._last: Array = 0

    def decide(
        self, weights: Weights, guidance: Guidance, obs: Observations, progress: Array, fresh: Array
    ) -> Decision:
        """Envs behind their frontier act deterministically. `fresh` ones begin an episode."""
        head, random, count = self.network.head, self._random, len(fresh)
        out = self.network.forward(weights, obs)
        if guidance.setback:
            self._setback = np.where(fresh, random.exponential(size=count), self._setback)
        greedy = progress < np.maximum(0, guidance.frontier - guidance.setback * self._setback)
        sampled, log_prob = head.sample(np, weights, out, random)
        action, forced = sampled, np.zeros(count, bool)
        if guidance.sticky or guidance.random:
            self._holding = np.where(fresh | greedy, 0, self._holding - 1)
            forced = ((random.random(count) < guidance.sticky) & ~fresh) | (self._holding > 0)
            action = np.where(forced[:, None], self._last, action)
        if guidance.random:
            wild = self._go_wild(guidance, fresh)
            anything = head.uniform(count, random)
            action, forced = np.where(wild[:, None], anything, action), forced | wild
        if greedy.any():
            action = np.where(greedy[:, None], head.deterministic(np, weights, out), action)
        if action is not sampled:
            log_prob = head.log_prob(weights, out, action)
        self._last = action
        return Decision(action, log_prob, greedy, forced & ~greedy, out)

    def _go_wild(self, guidance: Guidance, fresh: Array) -> Array:
        """Which envs begin a random action now.

        Each is kept for a while, mostly a short one (Dabney et al., 2021): undoing a jump takes
        many steps in a row with no press.
        """
        rate, chance, length = self._random.random((3, len(fresh)))
        self._wildness = np.where(fresh, _WILDNESS_RANGE**-rate, self._wildness)
        wild = (chance < guidance.random * self._wildness) & (self._holding <= 0)
        steps = ((1 + guidance.random_hold) ** length).astype(int)
        self._holding = np.where(wild, steps, self._holding)
        return wild
