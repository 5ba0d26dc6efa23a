"""Explores only beyond the frontier, and asks the env's teacher what it would have done."""

from collections.abc import Callable

import numpy as np

from onstage_actors.policy.exploration import Decision, Explorer, Metrics
from onstage_actors.policy.inference import Network
from onstage_protos.data.attempts import attempt_guidance
from onstage_protos.data.spaces import Array
from onstage_protos.v1.learner_pb2 import Guidance

TAUGHT = "taught"
"""In a rollout's `extras`: the teacher's action, or -1 where it has none or was not asked."""


class FrontierExplorer(Explorer):
    """Takes the deterministic action while an attempt is behind its frontier.

    Args:
        teacher: gives an expert's actions for the envs' next step.
    """

    def __init__(
        self,
        network: Network,
        random: np.random.Generator,
        teacher: Callable[[], Array] | None = None,
    ) -> None:
        super().__init__(network, random)
        self._teacher = teacher
        self._setback: Array = 0.0  # Each attempt's own, in units of the guidance's mean.
        self._no_answers: Array | None = None

    def choose_greedy(self, guidance: Guidance, fresh: Array, metrics: Metrics) -> Array:
        if guidance.deterministic:
            return super().choose_greedy(guidance, fresh, metrics)
        attempts = attempt_guidance(guidance)
        if attempts.setback:
            drawn = self._random.exponential(size=len(fresh))
            self._setback = np.where(fresh, drawn, self._setback)
        frontier = np.maximum(0, attempts.frontier - attempts.setback * self._setback)
        # Practice is for exploring, so it counts as beyond any frontier.
        progress = metrics.get("progress", 0) + metrics.get("practice", 0)
        return np.less(progress, frontier, out=np.empty(len(fresh), bool))

    def extras(self, guidance: Guidance, decision: Decision) -> dict[str, Array]:
        if self._teacher and attempt_guidance(guidance).teach:
            return {TAUGHT: self._teacher()}
        if self._no_answers is None:
            self._no_answers = np.full(decision.action.shape, -1)
        return {TAUGHT: self._no_answers}
