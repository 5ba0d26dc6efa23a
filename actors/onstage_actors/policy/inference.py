"""Choosing actions, as array code over `xp`: NumPy, or `jax.numpy` inside a jitted rollout."""

from typing import Any

import numpy as np

from onstage_envs.physics.task import Random
from onstage_protos.data.policy import PolicyData, rounding_width
from onstage_protos.data.policy_function import (
    PolicyFunction,
    Weights,
    choice_log_prob,
    halves,
    log_slope,
    normal_log_prob,
)
from onstage_protos.data.spaces import ActionMap, Array


class Network(PolicyFunction):
    """Takes deterministic, sampled or uniformly random actions from a policy's outputs."""

    def __init__(self, policy: PolicyData) -> None:
        super().__init__(policy)
        self.to_env = ActionMap(policy.action)
        self._clips_noise = policy.clips_noise

    def act(self, xp: Any, weights: Weights, obs: Array) -> Array:
        """The deterministic action, which has no noise: [B, actions]."""
        return self.deterministic(xp, weights, self.forward(xp, weights, obs))

    def deterministic(self, xp: Any, weights: Weights, out: Array) -> Array:
        """As `act`, from what `forward` gave."""
        if self._squashed:
            return xp.tanh(halves(xp, out)[0])
        if self._clips_noise:
            width = rounding_width(xp, weights["log_std"])
            low, high = (xp.log1p(xp.exp(-xp.abs(out - edge) / width)) for edge in (-1, 1))
            return xp.clip(out, -1, 1) + width * (low - high)
        return out if self._choices is None else out.argmax(axis=-1)

    def sample(self, xp: Any, weights: Weights, obs: Array, random: Random) -> tuple[Array, Array]:
        """A sampled action, [B, actions], and its log-probability, [B]."""
        return self.draw(xp, weights, self.forward(xp, weights, obs), random)

    def draw(self, xp: Any, weights: Weights, out: Array, random: Random) -> tuple[Array, Array]:
        """As `sample`, from what `forward` gave."""
        if self._squashed:
            mean, log_std = halves(xp, out)
            noise = random.standard_normal(mean.shape)
            action = xp.tanh(mean + xp.exp(log_std) * noise)
            return action, normal_log_prob(noise, log_std) - log_slope(xp, action)
        if self._choices is None:
            noise, log_std = random.standard_normal(out.shape), weights["log_std"]
            return out + xp.exp(log_std) * noise, normal_log_prob(noise, log_std)
        gumbel = -xp.log(-xp.log(random.uniform(1e-30, 1.0, out.shape)))
        action = (out + gumbel).argmax(axis=-1)
        return action, choice_log_prob(xp, out, action)

    def anything(self, weights: Weights, out: Array, random: np.random.Generator) -> Array:
        """[B, actions], uniformly."""
        if self._choices is None:
            return random.uniform(-1, 1, (len(out), self.to_env.space.elements))
        return self.draw(np, weights, np.zeros_like(out) + self._choices[1], random)[0]
