"""What a policy's outputs mean: how actions are drawn from them, and how likely each one is.

This is array code over `xp`: NumPy, or `jax.numpy` in a jitted rollout. Outputs are [B, size], and
actions [B, elements], where [-1, 1] spans a bounded Box and choices count from zero.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from onstage_protos.data.spaces import ActionMap, Array, Space, choice_table

Weights = Mapping[str, Array]

LOG_STD_RANGE = (-10.0, 2.0)
LEAST_LOG_PROB = -1e6
"""Keeps importance weights finite for an action that is far from a narrow policy's."""
FORBIDDEN = -1e9
"""The output for a value that an action mask forbids."""

_EDGE = 1 - 1e-6
_STEPS_AT_ONE_RATE = 1000
"""About how long an env keeps its exploration rate, if its episode does not end first."""
_LOGISTIC_WIDTH = 0.5756
"""Logistic noise this wide has the mean size of a unit Gaussian, and a clipped mean with no erf."""


class Head(ABC):
    """`random` has `standard_normal(shape)` and `uniform(low, high, shape)`.

    Attributes:
        weight_shapes: the policy's weights that the head reads, and the graph does not.
    """

    def __init__(self, action: Space) -> None:
        self.elements = self.size = action.elements
        self.weight_shapes: dict[str, tuple[int, ...]] = {}

    @property
    def has_log_std(self) -> bool:
        """Whether it takes the width of its noise from the weight `log_std`."""
        return "log_std" in self.weight_shapes

    def on_step(self, fresh: Array, random: np.random.Generator) -> None:  # noqa: B027
        """Called before `sample`, except in a jitted rollout. `fresh` envs begin an episode."""

    @abstractmethod
    def deterministic(self, xp: Any, weights: Weights, out: Array) -> Array:
        """The action that has no noise."""

    @abstractmethod
    def sample(self, xp: Any, weights: Weights, out: Array, random: Any) -> tuple[Array, Array]:
        """A sampled action, and its [B] log-probability."""

    @abstractmethod
    def _log_prob(self, weights: Weights, out: Array, action: Array) -> Array: ...

    def log_prob(self, weights: Weights, out: Array, action: Array) -> Array:
        """[B], of any action, in NumPy."""
        return np.maximum(self._log_prob(weights, out, action), LEAST_LOG_PROB)

    def uniform(self, out: Array, random: Any) -> Array:
        """An action for each row of `out`. All that are not forbidden are equally likely."""
        return random.uniform(-1.0, 1.0, (len(out), self.elements))


class Deterministic(Head):
    """The outputs are the action. Actors explore by adding Gaussian noise."""

    def __init__(self, action: Space) -> None:
        super().__init__(action)
        self.weight_shapes = {"log_std": (action.elements,)}

    def deterministic(self, xp: Any, weights: Weights, out: Array) -> Array:
        return out

    def sample(self, xp: Any, weights: Weights, out: Array, random: Any) -> tuple[Array, Array]:
        noise, log_std = random.standard_normal(out.shape), weights["log_std"]
        return out + xp.exp(log_std) * noise, _normal_log_prob(xp, noise, log_std)

    def _log_prob(self, weights: Weights, out: Array, action: Array) -> Array:
        log_std = weights["log_std"]
        return _normal_log_prob(np, (action - out) / np.exp(log_std), log_std)


class Gaussian(Deterministic):
    """The outputs are the means of a Gaussian, whose samples the policy has learned from.

    The env's bounds clip those samples. Near a bound their mean is well short of the Gaussian's,
    and a gait may depend on that. So the deterministic action is the mean of the clipped samples.
    """

    def __init__(self, action: Space) -> None:
        super().__init__(action)
        to_env = ActionMap(action)
        self.clips_noise = to_env.bounded and not to_env.rounds

    def deterministic(self, xp: Any, weights: Weights, out: Array) -> Array:
        if not self.clips_noise:
            return out
        width = rounding_width(xp, weights["log_std"])
        low, high = (xp.log1p(xp.exp(-xp.abs(out - edge) / width)) for edge in (-1, 1))
        return xp.clip(out, -1, 1) + width * (low - high)


class Squashed(Head):
    """The outputs are the means and then log-deviations of a Gaussian, whose tanh is the action."""

    def __init__(self, action: Space) -> None:
        super().__init__(action)
        self.size = 2 * action.elements

    def _mean_and_log_std(self, xp: Any, out: Array) -> tuple[Array, Array]:
        return out[:, : self.elements], xp.clip(out[:, self.elements :], *LOG_STD_RANGE)

    def deterministic(self, xp: Any, weights: Weights, out: Array) -> Array:
        return xp.tanh(out[:, : self.elements])

    def sample(self, xp: Any, weights: Weights, out: Array, random: Any) -> tuple[Array, Array]:
        mean, log_std = self._mean_and_log_std(xp, out)
        noise = random.standard_normal(mean.shape)
        action = xp.tanh(mean + xp.exp(log_std) * noise)
        return action, _normal_log_prob(xp, noise, log_std) - _log_slope_of_tanh(xp, action)

    def _log_prob(self, weights: Weights, out: Array, action: Array) -> Array:
        mean, log_std = self._mean_and_log_std(np, out)
        action = action.clip(-_EDGE, _EDGE)
        noise = (np.arctanh(action) - mean) / np.exp(log_std)
        return _normal_log_prob(np, noise, log_std) - _log_slope_of_tanh(np, action)


class Categorical(Head):
    """The outputs are the logits of each element of the action in turn."""

    def __init__(self, action: Space) -> None:
        super().__init__(action)
        self.size = sum(action.choices)
        self._index, self._padding = choice_table(action.choices)

    def _logits(self, out: Array) -> Array:
        """[B, elements, values]."""
        return out[:, self._index] + self._padding

    def deterministic(self, xp: Any, weights: Weights, out: Array) -> Array:
        return self._logits(out).argmax(axis=-1)

    def sample(self, xp: Any, weights: Weights, out: Array, random: Any) -> tuple[Array, Array]:
        logits = self._logits(out)
        gumbel = -xp.log(-xp.log(random.uniform(1e-30, 1.0, logits.shape)))
        action = (logits + gumbel).argmax(axis=-1)
        return action, _choice_log_prob(xp, logits, action)

    def _log_prob(self, weights: Weights, out: Array, action: Array) -> Array:
        return _choice_log_prob(np, self._logits(out), action)

    def uniform(self, out: Array, random: Any) -> Array:
        return _any_allowed(self._logits(out), random)


class Mixed(Head):
    """The outputs and the action's elements are a `Categorical`'s, and then a `Gaussian`'s."""

    def __init__(self, action: Space) -> None:
        super().__init__(action)
        discrete, box = action.halves()
        self._choices, self._gaussian = Categorical(discrete), Gaussian(box)
        self.size = self._choices.size + self._gaussian.size
        self.weight_shapes = self._gaussian.weight_shapes

    def _halves(self, out: Array) -> list[tuple[Head, Array]]:
        logits = self._choices.size
        return [(self._choices, out[:, :logits]), (self._gaussian, out[:, logits:])]

    def deterministic(self, xp: Any, weights: Weights, out: Array) -> Array:
        actions = [head.deterministic(xp, weights, own) for head, own in self._halves(out)]
        return xp.concatenate(actions, axis=1)

    def sample(self, xp: Any, weights: Weights, out: Array, random: Any) -> tuple[Array, Array]:
        samples = [head.sample(xp, weights, own, random) for head, own in self._halves(out)]
        actions, log_probs = zip(*samples, strict=True)
        return xp.concatenate(actions, axis=1), log_probs[0] + log_probs[1]

    def _log_prob(self, weights: Weights, out: Array, action: Array) -> Array:
        halves = zip(self._halves(out), np.hsplit(action, [self._choices.elements]), strict=True)
        return sum(head._log_prob(weights, own, taken) for (head, own), taken in halves)

    def uniform(self, out: Array, random: Any) -> Array:
        return np.hstack([head.uniform(own, random) for head, own in self._halves(out)])


class EpsilonGreedy(Head):
    """The outputs are the values of one Discrete action. Actors take the best, or else any.

    As in Ape-X (Horgan et al., 2018), the chance of a random action differs from env to env. The
    weight `epsilon` holds the highest and the lowest. Each env of a batch has an equal stretch of
    that range, on a log scale, and draws its rate from its stretch for each episode. So a single
    env covers the whole range in time. Without `on_step`, each env keeps to its stretch's middle.
    """

    def __init__(self, action: Space) -> None:
        super().__init__(action)
        (self.size,) = action.choices
        self.weight_shapes = {"epsilon": (2,)}
        self._within_stretch: Array = 0.5

    def on_step(self, fresh: Array, random: np.random.Generator) -> None:
        draw, luck = random.random((2, len(fresh)))
        draws_anew = fresh | (luck < 1 / _STEPS_AT_ONE_RATE)
        self._within_stretch = np.where(draws_anew, draw, self._within_stretch)

    def rates(self, weights: Weights, envs: int) -> Array:
        """[envs]: each one's chance of a random action."""
        highest, lowest = weights["epsilon"]
        return highest * (lowest / highest) ** ((np.arange(envs) + self._within_stretch) / envs)

    def deterministic(self, xp: Any, weights: Weights, out: Array) -> Array:
        return out.argmax(axis=1, keepdims=True)

    def sample(self, xp: Any, weights: Weights, out: Array, random: Any) -> tuple[Array, Array]:
        rates = self.rates(weights, len(out))
        explores = random.uniform(0.0, 1.0, rates.shape) < rates
        best = self.deterministic(xp, weights, out)
        action = xp.where(explores[:, None], self.uniform(out, random), best)
        chance = rates / _is_allowed(out).sum(axis=1).clip(1) + (1 - rates) * (action == best)[:, 0]
        return action, xp.log(chance)

    def _log_prob(self, weights: Weights, out: Array, action: Array) -> Array:
        rates, allowed = self.rates(weights, len(out)), _is_allowed(out)
        is_allowed = np.take_along_axis(allowed, action.astype(int), axis=1)[:, 0]
        is_best = (action == self.deterministic(np, weights, out))[:, 0]
        with np.errstate(divide="ignore"):
            return np.log(rates * is_allowed / allowed.sum(axis=1).clip(1) + (1 - rates) * is_best)

    def uniform(self, out: Array, random: Any) -> Array:
        return _any_allowed(out, random)[:, None]


_BOX_HEADS = {"gaussian": Gaussian, "squashed": Squashed, "deterministic": Deterministic}


def make_head(name: str, action: Space) -> Head:
    """Raises ValueError if there is no such head for the action space."""
    heads: Mapping[str, type[Head]] = _BOX_HEADS
    if action.kind == "mixed":
        heads = {"mixed": Mixed}
    elif len(action.choices) == 1:
        heads = {"categorical": Categorical, "epsilon_greedy": EpsilonGreedy}
    elif action.choices:
        heads = {"categorical": Categorical}
    if name not in heads:
        raise ValueError(f"the action space {action} has no head '{name!s:.100}'")
    return heads[name](action)


def rounding_width(xp: Any, log_std: Array) -> Array:
    """The w with which clip(x) + w (f(x + 1) - f(x - 1)) is the mean of x + noise, clipped to
    [-1, 1], where f(d) = softplus(-|d| / w). It is right to within 0.02 of the deviation."""
    return _LOGISTIC_WIDTH * xp.exp(xp.clip(log_std, *LOG_STD_RANGE))


def _is_allowed(out: Array) -> Array:
    return out > FORBIDDEN / 2


def _any_allowed(out: Array, random: Any) -> Array:
    """An index along the last axis."""
    return (_is_allowed(out) * random.uniform(1.0, 2.0, out.shape)).argmax(axis=-1)


def _log_slope_of_tanh(xp: Any, action: Array) -> Array:
    return xp.log(1 - xp.minimum(action * action, _EDGE)).sum(axis=1)


def _normal_log_prob(xp: Any, noise: Array, log_std: Array) -> Array:
    constant = log_std.sum(axis=-1) + 0.5 * math.log(2 * math.pi) * noise.shape[1]
    return -0.5 * xp.vecdot(noise, noise) - constant


def _choice_log_prob(xp: Any, logits: Array, action: Array) -> Array:
    logits = logits - logits.max(axis=-1, keepdims=True)
    chosen = (logits * (xp.arange(logits.shape[-1]) == action[..., None])).sum(axis=-1)
    return (chosen - xp.log(xp.exp(logits).sum(axis=-1))).sum(axis=1)
