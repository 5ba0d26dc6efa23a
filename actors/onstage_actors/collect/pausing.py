"""Collects from an env that has to pause all its copies to show the resets of some."""

from typing import Any

import numpy as np

from onstage_actors.collect.rollout import Latest, NumpyCollector, Rollout, Row, join_rows
from onstage_envs.env import Step
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.stopwatch import Stopwatch


class PausingCollector(NumpyCollector):
    """Keeps a pause only in the snippets of the envs that it reset.

    The envs with the most resets fill their snippets first. The others' snippets then end early.
    """

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._ending: Row | None = None

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        first_obs, first_state = self._obs, self._state()
        rows, kept = [], []
        lengths = np.zeros(self._env.count, int)
        while lengths.max() < length:
            if self._ending and self._env.is_paused:
                row, keep = self._pause(self._ending)
            else:
                row, keep = self._act(latest, clock), np.ones(self._env.count, bool)
                self._ending = row
            rows.append(row)
            kept.append(keep)
            lengths += keep
        clock.switch("transport")
        # Each env's kept steps in order, and then pauses, which are not valid.
        order = np.argsort(~np.array(kept), axis=0, kind="stable")[:length]
        return _in_order(join_rows(first_obs, first_state, rows), order)._replace(lengths=lengths)

    def _pause(self, ending: Row) -> tuple[Row, Array]:
        """The pause ignores its action, so the policy need not run."""
        assert self._explorer is not None
        step = self._env.step(self._explorer.network.to_env(np, ending.decision.action))
        reset = ending.step.terminated | ending.step.truncated | ~ending.step.valid
        self._obs, self._fresh, self._metrics = step.obs, self._fresh | reset, step.metrics
        return ending._replace(step=step), reset


def _in_order(rollout: Rollout, order: Array) -> Rollout:
    """Takes each env's steps at the times in its column of the [time, envs] `order`."""
    envs = np.arange(order.shape[1])

    def take(column: Any) -> Any:
        if isinstance(column, dict):
            return {name: take(part) for name, part in column.items()}
        return column[order, envs]

    return rollout._replace(
        version=rollout.version[order, 0],
        action=take(rollout.action),
        log_prob=take(rollout.log_prob),
        steps=Step(*map(take, rollout.steps)),
        greedy=take(rollout.greedy),
        forced=take(rollout.forced),
        extras=take(rollout.extras),
    )
