"""Shorter rollouts for an actor so slow that whole snippets would be too old to train on."""

from typing import Any

import numpy as np

from onstage_actors.collect.rollout import Published, Rollout
from onstage_envs.env import Step
from onstage_protos.data.spaces import Array


class RolloutLength:
    """The snippet length, halved as often as this actor's pace calls for.

    A rollout may span half of the lag that the learner allows. The rest is for its wait in the
    queue. Halving keeps the lengths few, since a JAX actor compiles once for each.

    Args:
        least: the fewest steps that the learner can train on.
    """

    def __init__(self, snippet_length: int, least: int = 1) -> None:
        self._snippet_length, self._least = snippet_length, least
        self._halvings = 0

    @property
    def steps(self) -> int:
        return self._snippet_length >> self._halvings

    def adapt(self, rollout: Rollout, latest: Published) -> None:
        """Call it as soon as `rollout` is collected."""
        if not latest.guidance.max_lag:
            self._halvings = 0
            return
        allowed = max(1, latest.guidance.max_lag // 2)
        spanned = latest.version - int(rollout.version.min())
        if self._halvings and 2 * (spanned + 1) <= allowed:
            self._halvings -= 1
        while spanned > allowed and self.steps // 2 >= self._least:
            self._halvings += 1
            spanned //= 2


def pad(rollout: Rollout, length: int) -> Rollout:
    """Fills a short rollout up to `length` with steps that are not valid.

    Each env's last step is marked as truncated, so that the learner bootstraps from there.
    """
    rows = len(rollout.action)
    missing = length - rows
    if not missing and rollout.lengths is None:
        return rollout

    def repeat_last(column: Any) -> Any:
        if np.ndim(column) == 0:  # One value for all steps, or none.
            return column
        return np.concatenate([column, np.repeat(column[-1:], missing, axis=0)])

    def add_zeros(column: Array) -> Array:
        return np.concatenate([column, np.zeros((missing, *column.shape[1:]), column.dtype)])

    steps, sampled = rollout.steps, rollout.sampled
    lengths = rows if rollout.lengths is None else rollout.lengths
    ends_early = (np.arange(rows)[:, None] == lengths - 1) & (lengths < length)
    truncated = steps.truncated | (ends_early & steps.valid & ~steps.terminated)
    padded = Step(
        obs={group: repeat_last(obs) for group, obs in steps.obs.items()},
        reward=add_zeros(steps.reward),
        terminated=add_zeros(steps.terminated),
        truncated=add_zeros(truncated),
        valid=add_zeros(steps.valid),
        diverged=add_zeros(steps.diverged),
        metrics={name: repeat_last(values) for name, values in steps.metrics.items()},
    )
    return rollout._replace(
        version=repeat_last(rollout.version),
        action=repeat_last(rollout.action),
        log_prob=repeat_last(rollout.log_prob),
        steps=padded,
        greedy=repeat_last(rollout.greedy),
        forced=repeat_last(rollout.forced),
        extras={name: repeat_last(column) for name, column in rollout.extras.items()},
        marks={name: add_zeros(column) for name, column in rollout.marks.items()},
        sampled=sampled and (repeat_last(sampled[0]), repeat_last(sampled[1])),
    )
