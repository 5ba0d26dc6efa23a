"""What a learner saves, and when."""

import dataclasses
import logging
import time
from typing import TYPE_CHECKING

from onstage_learner.checkpoint.checkpoints import Checkpoint, Checkpoints
from onstage_learner.checkpoint.origin import Origin
from onstage_protos.runtime.atomic import write_atomically
from onstage_replay.ranking import snippets_of

if TYPE_CHECKING:
    from onstage_learner.learner import Learner

log = logging.getLogger("onstage.learner")


class Saver:
    """A resumed run's checkpoint and config.yaml are replaced only once it has gone further."""

    def __init__(self, learner: "Learner", checkpoints: Checkpoints, origin: Origin) -> None:
        self._learner = learner
        self._checkpoints = checkpoints
        self._config_is_stale = origin.resumed is not None
        self._saved = origin.resumed.progress if origin.resumed else None
        self._saved_cleared = origin.cleared
        self.put_off()

    def put_off(self) -> None:
        self._due = time.monotonic() + self._learner.plan.run.checkpoint_seconds

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.put_off()
            self.save()

    def save(self) -> bool:
        """Returns False, having said why, if the disk refused any of it."""
        with self._learner.clock.phase("checkpoint"):
            return self._save_checkpoint() & self._save_replay()

    def checkpoint(self) -> Checkpoint:
        learner = self._learner
        trainer, spec, cleared = learner.trainer, learner.service.spec, learner.trials.cleared
        assert trainer and spec
        ranked, episodes = learner.intake.store.ranked(), learner.registry.episodes
        policy = dataclasses.replace(cleared or trainer.result, controller=spec.controller)
        return Checkpoint(
            spec,
            learner.plan.algo.architecture(),
            learner.progress,
            trainer.state,
            learner.device_limits.saved_in(policy),
            episodes.state(),
            episodes.summary()["episode_return"],
            learner.plan.task(),
            cleared is not None,
            {table: snippets_of(held) for table, held in ranked.items() if held},
            learner.curriculum.state(),
            learner.member.state() if learner.member else {},
            trainer.algorithm.task_state(),
            learner.service.controller_is_current,
        )

    def _save_checkpoint(self) -> bool:
        learner = self._learner
        progress, cleared = learner.progress, learner.trials.cleared
        unchanged = progress == self._saved and cleared is self._saved_cleared
        if not (learner.trainer and progress.updates) or unchanged:
            return True
        try:
            self._checkpoints.save(self.checkpoint())
            if self._config_is_stale and learner.intake.steps():
                write_atomically(learner.folder.config, learner.plan.config_text.encode())
                self._config_is_stale = False
        except OSError as error:
            log.warning("Can't save a checkpoint: %s. The last one is kept.", error.strerror)
            return False
        self._saved, self._saved_cleared = progress, cleared
        return True

    def _save_replay(self) -> bool:
        try:
            self._learner.intake.save()
        except OSError as error:
            log.warning("Can't save replay: %s. What was saved before is kept.", error.strerror)
            return False
        return True
