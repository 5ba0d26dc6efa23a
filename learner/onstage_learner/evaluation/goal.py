"""`run.stop_at_return`: noticing that a policy has earned it."""

import logging
from collections.abc import Callable

from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_learner.monitoring.episode_statistics import RECENT_EPISODES, mean_return
from onstage_learner.run_state import RunState
from onstage_learner.settings import RunSettings

log = logging.getLogger("onstage.learner")


class Goal:
    """Goes by evaluations in a run that has them, and otherwise by training episodes.

    Args:
        end_run: called when the score is reached, from the thread that reported it.

    Attributes:
        earned_by: the first checkpoint to reach it.
        score: that checkpoint's.
    """

    def __init__(self, run: RunSettings, state: RunState, end_run: Callable[[], None]) -> None:
        self.earned_by: Checkpoint | None = None
        self.score: float | None = None
        self._run, self._registry, self._end_run = run, state.registry, end_run
        self._episodes_at_start = state.registry.episodes.state()["episodes"]
        resumed = state.origin.resumed
        self._reached_before = resumed is not None and resumed.reaches_goal_of(run)

    @property
    def is_reached(self) -> bool:
        """In this start, or by the checkpoint that it resumes."""
        return self._reached_before or self.earned_by is not None

    def check_training(self, checkpoint: Callable[[], Checkpoint]) -> None:
        """Call it while `checkpoint` still gives the policy that the actors have been playing."""
        target = self._run.stop_at_return
        if target is None or self._run.eval_steps:
            return
        episodes = self._registry.episodes.state()
        # All envs start together, so among many the first episodes to end are the shortest.
        enough = max(RECENT_EPISODES, self._registry.simulated_envs())
        if episodes["episodes"] - self._episodes_at_start < enough:
            return
        if (score := mean_return(episodes["recent"])) is not None and score >= target:
            self.check(checkpoint())

    def check(self, checkpoint: Checkpoint) -> None:
        if self.is_reached or not checkpoint.reaches_goal_of(self._run):
            return
        evaluates = bool(self._run.eval_steps)
        if not evaluates:  # The episodes that earned it stay the run's last.
            self._registry.episodes.close()
            self._registry.episodes.restore(checkpoint.episodes)
        self.earned_by, self.score = checkpoint, checkpoint.score(evaluates)
        log.info(
            "Reached run.stop_at_return=%g at %s steps, with a return of %g %s. The run ends, "
            "and saves that policy.",
            self._run.stop_at_return,
            f"{checkpoint.progress.env_steps:,}",
            self.score,
            "in evaluation" if evaluates else f"over {RECENT_EPISODES} training episodes",
        )
        self._end_run()
