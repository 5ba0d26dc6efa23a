"""What a learner saves, and when."""

import dataclasses
import logging
import time

from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_learner.monitoring.episode_statistics import mean_return
from onstage_learner.monitoring.events import CheckpointEvent
from onstage_learner.plan import Plan
from onstage_learner.run_state import RunState
from onstage_learner.server.intake import Intake
from onstage_learner.server.service import LearnerService
from onstage_protos.runtime.atomic import write_atomically
from onstage_replay.ranking import snippets_of

log = logging.getLogger("onstage.learner")


class Saver:
    """Saves the last committed update, and never reads the algorithm, which may be mid-update.

    A resumed run's checkpoint and config.yaml are replaced only once the run has gone further.
    """

    def __init__(
        self, plan: Plan, state: RunState, service: LearnerService, intake: Intake
    ) -> None:
        self._plan = plan
        self._state = state
        self._service = service
        self._intake = intake
        resumed = state.origin.resumed
        self._config_is_stale = resumed is not None
        self._saved_progress = resumed.progress if resumed else None
        self._saved_selection = state.selector.selected
        self._final: Checkpoint | None = None
        self.restart_timer()

    def go_back_to(self, checkpoint: Checkpoint) -> None:
        """Makes that the run's result, in place of later updates. The counters do not go back."""
        self._final = dataclasses.replace(checkpoint, progress=self._state.progress)
        self._saved_progress = None

    def restart_timer(self) -> None:
        self._due = time.monotonic() + self._plan.run.checkpoint_seconds

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.restart_timer()
            self.save()

    def save(self) -> bool:
        """Saves a checkpoint and replay. Logs why, and returns False, if the disk refuses."""
        with self._state.saving_clock.phase("checkpoint"):
            checkpoint_saved = self._save_checkpoint()
            replay_saved = self._save_replay()
        return checkpoint_saved and replay_saved

    def checkpoint(self) -> Checkpoint:
        if self._final:
            return self._final
        state, spec = self._state, self._service.spec
        selected = state.selector.selected
        progress, snapshot = state.committed
        assert snapshot and spec
        policy = dataclasses.replace(selected or snapshot.result, controller=spec.controller)
        ranked = self._intake.store.ranked()
        episodes = state.registry.episodes.state()
        return Checkpoint(
            spec=spec,
            architecture=self._plan.algo.architecture(),
            progress=progress,
            state=snapshot.state,
            policy=state.device_limits.saved_in(policy),
            episodes=episodes,
            episode_return=mean_return(episodes["recent"]),
            task=self._plan.task(),
            policy_is_selected=selected is not None,
            tables={table: snippets_of(entries) for table, entries in ranked.items() if entries},
            levels=state.curriculum.state(),
            member=state.member.state() if state.member else {},
            task_state=snapshot.task_state,
            controller_is_current=self._service.controller_is_current,
        )

    def _save_checkpoint(self) -> bool:
        state = self._state
        selected = state.selector.selected
        unchanged = state.progress == self._saved_progress and selected is self._saved_selection
        if unchanged or not state.has_trained:
            return True
        checkpoint = self.checkpoint()
        try:
            path = state.checkpoints.save(checkpoint)
            if self._config_is_stale and self._intake.steps():
                write_atomically(state.folder.config, self._plan.config_text.encode())
                self._config_is_stale = False
        except OSError as error:
            log.warning("Can't save a checkpoint: %s. The last one is kept.", error.strerror)
            return False
        self._saved_progress, self._saved_selection = checkpoint.progress, selected
        state.send(CheckpointEvent, env_steps=checkpoint.progress.env_steps, path=path)
        return True

    def _save_replay(self) -> bool:
        try:
            self._intake.save()
        except OSError as error:
            log.warning("Can't save replay: %s. What was saved before is kept.", error.strerror)
            return False
        return True
