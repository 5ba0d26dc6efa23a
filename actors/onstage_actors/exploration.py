"""How an actor departs from plain sampling, as the learner orders."""

from typing import NamedTuple

import numpy as np

from onstage_actors.inference import Network, Weights
from onstage_protos.spaces import Array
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
        self._last: Array | None = None

    def decide(
        self, weights: Weights, guidance: Guidance, obs: Array, greedy: Array, fresh: Array
    ) -> Decision:
        """Envs that are `greedy` take their likeliest action. `fresh` ones begin an episode."""
        network, random, count = self.network, self._random, len(obs)
        out = network.forward(np, weights, obs)
        sampled, log_prob = network.draw(np, weights, out, random)
        action, forced = sampled, np.zeros(count, bool)
        if guidance.sticky and self._last is not None:
            forced = (random.random(count) < guidance.sticky) & ~fresh
            action = np.where(forced[:, None], self._last, action)
        if guidance.random:
            drawn = _WILDNESS_RANGE ** -random.random(count)
            self._wildness = np.where(fresh, drawn, self._wildness)
            wild = random.random(count) < guidance.random * self._wildness
            anything = network.draw(np, weights, np.zeros_like(out), random)[0]
            action, forced = np.where(wild[:, None], anything, action), forced | wild
        if greedy.any():
            action = np.where(greedy[:, None], network.likeliest(out), action)
        if action is not sampled:
            log_prob = network.log_prob(weights, out, action)
        self._last = action
        return Decision(action, log_prob, greedy, forced & ~greedy, out)
