"""A member's score: from its evaluations if the run has them, and otherwise from training."""

from collections.abc import Sequence
from statistics import fmean

from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_learner.monitoring.episode_statistics import EpisodeStatistics
from onstage_learner.plan import Plan


class Scoring:
    """Nothing from before the member's last change counts.

    Attributes:
        by_evaluation: an evaluation has only returns, so an objective is read from training.
        evaluated: the checkpoint that was evaluated last.
    """

    def __init__(self, plan: Plan, episodes: EpisodeStatistics) -> None:
        self.by_evaluation = bool(plan.run.eval_steps) and not plan.orders.objective
        self.evaluated: Checkpoint | None = None
        self._episodes, self._least = episodes, plan.pbt.min_episodes
        self._counted = self._counted_before = 0

    def now(self) -> float | None:
        """For people to see."""
        evaluated = self._evaluated_return()
        return self._episodes.score() if evaluated is None else evaluated

    def _evaluated_return(self) -> float | None:
        evaluated = self.evaluated  # Read once, since another thread may replace it.
        return evaluated.evaluation["return_mean"] if self.by_evaluation and evaluated else None

    def of_interval(self) -> float | None:
        """The mean of the episodes since the last call, or of `pbt.min_episodes` if that is more.

        So a member that has just changed, and has only new episodes, is not favoured.
        """
        scores, count = self._episodes.scores()
        new = count - self._counted
        self._counted_before, self._counted = self._counted, count
        return _mean_of_last(scores, new, self._least)

    def at_end(self, has_changed: bool) -> float | None:
        """The last interval may have only just begun, so the one before it counts too.

        Args:
            has_changed: if so, the member has an earlier entry with a score that can be trusted.
        """
        if self.by_evaluation:  # A training return can't be compared with the others' scores.
            return self._evaluated_return()
        scores, count = self._episodes.scores()
        least = self._least if has_changed else 1
        return _mean_of_last(scores, max(count - self._counted_before, self._least), least)


def _mean_of_last(scores: Sequence[float], count: int, least: int) -> float | None:
    return fmean(scores[-max(count, least) :]) if len(scores) >= least else None
