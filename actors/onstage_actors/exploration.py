"""How an actor departs from plain sampling, as the learner orders."""

from typing import NamedTuple

import numpy as np

from onstage_actors.inference import Network, Weights
from onstage_protos.spaces import Array
from onstage_protos.v1.learner_pb2 import Noise

_WILDNESS_RANGE = 50.0
"""Some obstacles take one small change of plan, and others a whole new one (Horgan et al., 2018)."""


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

    def __init__(self, network: Network, random: np.random.Generator, noise: Noise) -> None:
        self.network = network
        self._random = random
        self._sticky, self._wildest = noise.sticky, noise.random
        self._wildness: Array = 0.0
        self._last: Array | None = None

    def decide(self, weights: Weights, obs: Array, greedy: Array, fresh: Array) -> Decision:
        """Envs that are `greedy` take their likeliest action. `fresh` ones have no last action."""
        network = self.network
        out = network.forward(np, weights, obs)
        sampled, log_prob = network.draw(np, weights, out, self._random)
        action, forced = sampled, np.zeros(len(obs), bool)
        if self._sticky and self._last is not None:
            forced = (self._random.random(len(obs)) < self._sticky) & ~fresh
            action = np.where(forced[:, None], self._last, action)
        if self._wildest:
            if fresh.any():
                drawn = self._wildest * _WILDNESS_RANGE ** -self._random.random(len(obs))
                self._wildness = np.where(fresh, drawn, self._wildness)
            wild = self._random.random(len(obs)) < self._wildness
            anything = network.draw(np, weights, np.zeros_like(out), self._random)[0]
            action, forced = np.where(wild[:, None], anything, action), forced | wild
        if greedy.any():
            action = np.where(greedy[:, None], network.likeliest(out), action)
        if action is not sampled:
            log_prob = network.log_prob(weights, out, action)
        self._last = action
        return Decision(action, log_prob, greedy, forced & ~greedy, out)
