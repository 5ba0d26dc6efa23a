"""A member's score: from its evaluations if the run has them, and otherwise from training."""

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
        self._counted = 0

    def now(self) -> float | None:
        """For people to see."""
        if self.by_evaluation and (evaluated := self.evaluated):
            return evaluated.evaluation["return_mean"]
        return self._episodes.score()

    def of_interval(self, least: int | None = None) -> float | None:
        """The mean of the episodes since the last call, or of the last `least` if that is more.

        So a member that has just changed, and has only new episodes, is not favoured.
        """
        least = least or self._least
        scores, count = self._episodes.scores()
        new, self._counted = count - self._counted, count
        return fmean(scores[-max(new, least) :]) if len(scores) >= least else None
