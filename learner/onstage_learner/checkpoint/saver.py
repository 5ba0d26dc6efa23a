"""What a learner saves, and when."""

import dataclasses
import logging
import time
from pathlib import Path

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
        self._resumed_progress = self._saved_progress
        self._saved_episodes = resumed.episodes["episodes"] if resumed else 0
        self._saved_evaluation = resumed.evaluation if resumed else {}
        self._final: Checkpoint | None = None
        self.restart_timer()

    def go_back_to(self, checkpoint: Checkpoint) -> None:
        """Makes that the run's result, in place of later updates. The counters do not go back."""
        episodes = self._state.registry.episodes.state()
        self._final = dataclasses.replace(
            checkpoint,
            progress=self._state.progress,
            episodes=episodes,
            episode_return=mean_return(episodes["recent"]),
        )
        self._saved_progress = None

    def save_last(self, evaluation: dict[str, float]) -> bool:
        """As `save`. An update that is saved already gets its last episodes and `evaluation`."""
        last = self._final = dataclasses.replace(self.checkpoint(), evaluation=evaluation)
        is_saved = self._is_saved()
        has_new_episodes = last.episodes["episodes"] != self._saved_episodes
        has_more_to_tell = has_new_episodes or evaluation not in ({}, self._saved_evaluation)
        # New settings that never trained must not be stamped on the checkpoint.
        settings_hold = last.progress != self._resumed_progress or not self._plan.changes
        if is_saved and has_more_to_tell and settings_hold and not self._write(last):
            return False
        return self.save()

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

    def _is_saved(self) -> bool:
        state = self._state
        is_same_selection = state.selector.selected is self._saved_selection
        return state.progress == self._saved_progress and is_same_selection

    def _save_checkpoint(self) -> bool:
        state = self._state
        selected = state.selector.selected
        if self._is_saved() or not state.has_trained:
            return True
        checkpoint = self.checkpoint()
        if not (path := self._write(checkpoint)):
            return False
        self._saved_progress, self._saved_selection = checkpoint.progress, selected
        state.send(CheckpointEvent, env_steps=checkpoint.progress.env_steps, path=path)
        return True

    def _write(self, checkpoint: Checkpoint) -> Path | None:
        """None if the disk refuses."""
        state = self._state
        try:
            path = state.checkpoints.save(checkpoint)
            if self._config_is_stale and (self._intake.steps() or not self._plan.changes):
                write_atomically(state.folder.config, self._plan.config_text.encode())
                self._config_is_stale = False
        except OSError as error:
            log.warning("Can't save a checkpoint: %s. The last one is kept.", error.strerror)
            return None
        self._saved_episodes = checkpoint.episodes["episodes"]
        self._saved_evaluation = checkpoint.evaluation
        return path

    def _save_replay(self) -> bool:
        try:
            self._intake.save()
        except OSError as error:
            log.warning("Can't save replay: %s. What was saved before is kept.", error.strerror)
            return False
        return True
