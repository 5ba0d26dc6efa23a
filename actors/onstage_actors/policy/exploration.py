"""Samples actions from the policy, or takes deterministic, sticky or random ones as guided."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from onstage_actors.policy.inference import Network, State, forget
from onstage_protos.data.heads import LEAST_LOG_PROB, Weights
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import ACTION_MASK
from onstage_protos.v1.learner_pb2 import Guidance

Metrics = Mapping[str, Array]
"""What the env reported with the latest observations."""

RANDOM_RATE_RANGE = 50.0
"""Episodes differ by up to this factor in how often they act at random. Some obstacles take a
small change of plan, and others a whole new one."""


class Decision(NamedTuple):
    """Every array has a leading env axis."""

    action: Array
    log_prob: Array
    """Of `action` under the sampling policy, however the action was chosen."""
    greedy: Array
    """Whether it is the deterministic action."""
    forced: Array
    """Whether it was repeated, or drawn at random, in place of the policy's sample."""
    out: Array
    """The network's output, which gives the probability of any other action."""
    state: State = None
    """What a recurrent policy remembered before this step."""


class Explorer:
    """Chooses actions for one batch of envs. An algorithm's extension may subclass it."""

    def __init__(self, network: Network, random: np.random.Generator) -> None:
        self.network = network
        self._random = random
        self._rate_scale: Array = 0.0  # Each episode's share of the guidance's `random`.
        self._steps_to_hold: Array = 0
        self._last_action: Array = 0
        self._state: State = None

    def state(self, fresh: Array) -> State:
        """What a recurrent policy will remember at its next decision."""
        return forget(self._state, fresh)

    def choose_greedy(self, guidance: Guidance, fresh: Array, metrics: Metrics) -> Array:
        """[envs]: which envs take the deterministic action."""
        return np.ones(len(fresh), bool) if guidance.deterministic else np.zeros(len(fresh), bool)

    def extras(self, guidance: Guidance, decision: Decision) -> dict[str, Array]:
        """More [envs, ...] arrays for a simulator's rollout, with the same names on every step."""
        return {}

    def decide(
        self,
        weights: Weights,
        guidance: Guidance,
        obs: Observations,
        fresh: Array,
        metrics: Metrics,
    ) -> Decision:
        """`fresh` marks the envs whose observation is the first of an episode."""
        head, random, count = self.network.head, self._random, len(fresh)
        state = self.state(fresh)
        out, self._state = self.network.step(weights, obs, state)
        greedy = self.choose_greedy(guidance, fresh, metrics)
        head.on_step(fresh, random)
        sampled, log_prob = head.sample(np, weights, out, random)
        action, forced = sampled, np.zeros(count, bool)
        if guidance.sticky or guidance.random:
            self._steps_to_hold = np.where(fresh | greedy, 0, self._steps_to_hold - 1)
            sticks = (random.random(count) < guidance.sticky) & ~fresh
            forced = sticks | (self._steps_to_hold > 0)
            action = np.where(forced[:, None], self._last_action, action)
        if guidance.random:
            begins = self._begin_random_actions(guidance, fresh)
            anything = head.uniform(out, random)
            action = np.where(begins[:, None], anything, action)
            forced = forced | begins
        if action is not sampled and ACTION_MASK in obs:  # A held action may now be forbidden.
            forbidden = head.log_prob(weights, out, action) <= LEAST_LOG_PROB
            action, forced = np.where(forbidden[:, None], sampled, action), forced & ~forbidden
        if np.count_nonzero(greedy):  # For a small array, it takes a fraction of `any`'s time.
            action = np.where(greedy[:, None], head.deterministic(np, weights, out), action)
            forced = forced & ~greedy
        if action is not sampled:
            log_prob = head.log_prob(weights, out, action)
        self._last_action = action
        return Decision(action, log_prob, greedy, forced, out, state)

    def _begin_random_actions(self, guidance: Guidance, fresh: Array) -> Array:
        """[envs]: which envs begin a random action now.

        Each is held for a random number of steps, mostly few (Dabney et al., 2021). Some
        behaviours, such as not jumping, take the same action many times in a row.
        """
        scale_draw, begin_draw, length_draw = self._random.random((3, len(fresh)))
        self._rate_scale = np.where(fresh, RANDOM_RATE_RANGE**-scale_draw, self._rate_scale)
        begins = (begin_draw < guidance.random * self._rate_scale) & (self._steps_to_hold <= 0)
        lengths = ((1 + guidance.random_hold) ** length_draw).astype(int)
        self._steps_to_hold = np.where(begins, lengths, self._steps_to_hold)
        return begins


MakeExplorer = Callable[[Network, np.random.Generator], Explorer]
