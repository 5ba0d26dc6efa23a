"""A run in Weights & Biases. Its own variables, such as WANDB_PROJECT, say where it goes."""

import os
from collections.abc import Sequence
from pathlib import Path

import wandb

from onstage.launch.tracking.trackers import TrackedRun
from onstage_learner.monitoring.scalars import Point


class WandbRun:
    def __init__(self, run: TrackedRun) -> None:
        os.environ.pop("WANDB_SERVICE", None)  # That of a script which uses W&B itself.
        # Its folder is not put in the run's, because W&B reads the server's address from there too.
        self._run = wandb.init(
            id=run.id,
            resume="allow",
            project=os.environ.get("WANDB_PROJECT") or "onstage",
            name=os.environ.get("WANDB_NAME") or run.name,
            group=os.environ.get("WANDB_RUN_GROUP") or run.group,
            # These would describe this process, which only passes metrics on.
            settings=wandb.Settings(
                console="off",
                disable_code=True,
                disable_git=True,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )
        self._run.config.update(run.config, allow_val_change=True)
        # W&B's own step may only rise, and an evaluation's result belongs to an earlier step.
        self._run.define_metric("env_steps")
        self._run.define_metric("*", step_metric="env_steps")
        self.whereabouts = self._run.url or f"offline, in {Path(self._run.dir).parent}"

    def log(self, points: Sequence[Point]) -> None:
        for point in points:
            self._run.log({**point.values, "env_steps": point.env_steps})

    def finish(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
