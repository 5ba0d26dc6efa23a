"""How an actor departs from plain sampling, as the learner orders."""

from typing import NamedTuple

import numpy as np

from onstage_actors.inference import Network, Weights
from onstage_protos.spaces import Array


class Decision(NamedTuple):
    """Each has a leading env axis."""

    action: Array
    log_prob: Array
    """The sampling policy's, however the action was come by."""
    greedy: Array
    out: Array
    """The network's, from which any other action's probability follows."""


class Explorer:
    """For one batch of envs. With probability `sticky` a sampled action gives way to the last."""

    def __init__(self, network: Network, random: np.random.Generator, sticky: float) -> None:
        self.network = network
        self._random = random
        self._sticky = sticky
        self._last: Array | None = None

    def decide(self, weights: Weights, obs: Array, greedy: Array, fresh: Array) -> Decision:
        """Envs that are `greedy` take their likeliest action. `fresh` ones have no last action."""
        network = self.network
        out = network.forward(np, weights, obs)
        sampled, log_prob = network.draw(np, weights, out, self._random)
        action = sampled
        if self._sticky and self._last is not None:
            sticks = (self._random.random(len(obs)) < self._sticky) & ~fresh
            action = np.where(sticks[:, None], self._last, action)
        if greedy.any():
            action = np.where(greedy[:, None], network.likeliest(out), action)
        if action is not sampled:
            log_prob = network.log_prob(weights, out, action)
        self._last = action
        return Decision(action, log_prob, greedy, out)
