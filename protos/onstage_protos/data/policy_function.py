"""What a policy computes, as array code over `xp`: NumPy, or `jax.numpy` in a jitted rollout.

Actors act with it, and the learner checks against it the network that it trains.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onstage_protos.data.policy import LOG_STD_RANGE, OBSERVATION_CLIP, PolicyData, output_size
from onstage_protos.data.spaces import Array, choice_table, padded_rows

Weights = Mapping[str, Array]

_EDGE = 1 - 1e-6
LEAST_LOG_PROB = -1e6
"""Keeps importance weights finite for an action that is far from a narrow policy's."""


class PolicyFunction:
    """A policy's structure. Weights are arguments, so that new ones need no new compilation."""

    def __init__(self, policy: PolicyData) -> None:
        self.layers = policy.layers
        self._choices = choice_table(policy.action.choices) if policy.action.choices else None
        self._squashed = policy.layers[-1:] == ("squash",)
        if policy.agents:
            self._split = padded_rows([part.size for part in policy.observation.parts])[0]
            self._join = padded_rows(list(map(output_size, policy.agents)))[1].nonzero()

    def forward(self, xp: Any, weights: Weights, x: Array) -> Array:
        """[B, size] observations to [B, choices, values] logits, or a Box's outputs."""
        for i, layer in enumerate(self.layers):
            if layer == "linear":
                x = x @ weights[f"{i}.weight"] + weights[f"{i}.bias"][..., None, :]
            elif layer == "normalize":
                x = (x - weights[f"{i}.mean"]) * weights[f"{i}.scale"]
                x = xp.minimum(xp.maximum(x, -OBSERVATION_CLIP), OBSERVATION_CLIP)
            elif layer == "tanh":
                x = xp.tanh(x)
            elif layer == "relu":
                x = xp.maximum(x, 0)
            elif layer == "elu":
                x = xp.maximum(x, 0) + xp.expm1(xp.minimum(x, 0))
            elif layer == "split":
                x = x[:, self._split].swapaxes(0, 1)
            elif layer == "join":
                x = x[self._join[0], :, self._join[1]].T
        if self._choices is None:
            return x
        index, padding = self._choices
        return x[:, index] + padding

    def log_prob(self, weights: Weights, out: Array, action: Array) -> Array:
        """[B], of any action, from what `forward` gave in NumPy."""
        if self._squashed:
            (mean, log_std), action = halves(np, out), action.clip(-_EDGE, _EDGE)
            noise = (np.arctanh(action) - mean) / np.exp(log_std)
            found = normal_log_prob(noise, log_std) - log_slope(np, action)
        elif self._choices is None:
            log_std = weights["log_std"]
            found = normal_log_prob((action - out) / np.exp(log_std), log_std)
        else:
            found = choice_log_prob(np, out, action)
        return np.maximum(found, LEAST_LOG_PROB)


def halves(xp: Any, out: Array) -> tuple[Array, Array]:
    mean, log_std = xp.split(out, 2, axis=1)
    return mean, xp.clip(log_std, *LOG_STD_RANGE)


def log_slope(xp: Any, action: Array) -> Array:
    return xp.log(1 - xp.minimum(action * action, _EDGE)).sum(axis=1)


def normal_log_prob(noise: Array, log_std: Array) -> Array:
    constant = log_std.sum(axis=-1) + 0.5 * math.log(2 * math.pi) * noise.shape[1]
    return -0.5 * (noise * noise).sum(axis=1) - constant


def choice_log_prob(xp: Any, out: Array, action: Array) -> Array:
    logits = out - out.max(axis=-1, keepdims=True)
    chosen = (logits * (xp.arange(out.shape[-1]) == action[..., None])).sum(axis=-1)
    return (chosen - xp.log(xp.exp(logits).sum(axis=-1))).sum(axis=1)
