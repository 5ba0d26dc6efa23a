"""What a run starts from: nothing, its own checkpoint, or another run's."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onstage_learner.checkpoint.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.plan import Plan
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import Snippets
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.learner")


@dataclass(frozen=True)
class Origin:
    """Empty for a run that starts from nothing.

    Attributes:
        weights: the checkpoint to take the weights from.
        resumed: the same checkpoint, if it is the run's own.
        ranked, selected_policy, task_state: from `resumed`, unless the env has changed.
        former_tasks: the fingerprint that format 1 gave this same env, if that differs.
    """

    weights: Checkpoint | None = None
    resumed: Checkpoint | None = None
    ranked: dict[str, Snippets] = field(default_factory=dict)
    selected_policy: PolicyData | None = None
    task_state: dict[str, Any] = field(default_factory=dict)
    former_tasks: tuple[str, ...] = ()


def find_origin(plan: Plan, checkpoints: Checkpoints, folder: Path) -> Origin:
    """Writes nothing to the folder."""
    if not (own := checkpoints.newest()):
        kept = RunFolder(folder).starting_checkpoint
        if not (plan.start_from or kept.exists()):
            return Origin()
        source = plan.start_from or kept
        other = read_checkpoint(source)
        other.require_architecture(plan.algo.architecture(), source)
        log.info("Starting from the weights in %s.", source)
        return Origin(other)

    own.require_architecture(plan.algo.architecture(), folder)
    if plan.orders.HasField("visits") and not own.spec.levels:
        raise InputError(
            f"the env of {folder} had no levels, so the run can't resume with a curriculum. "
            "Start a new run from its weights with --checkpoint"
        )
    steps, changes = own.progress.env_steps, " ".join(plan.changes)
    if changes and plan.is_finished_at(steps):
        raise InputError(
            f"{folder} holds a finished run of {steps:,} steps, trained without {changes}. "
            "Choose another --run-dir for a new run, or a larger --steps to continue this run"
        )
    # Format 1's fingerprint covers more settings, so compare the settings themselves.
    former_tasks = (own.task,) if own.format == 1 and not plan.env_changes() else ()
    is_same_env = own.task in (plan.task(), *former_tasks)
    if changes and is_same_env and own.reaches_goal_of(plan.run):
        raise InputError(
            f"{folder} holds a run that has reached its return target, trained without {changes}. "
            "Choose another --run-dir for a new run, or a higher run.stop_at_return to continue"
        )
    log.info("Resuming from %s env steps.", f"{steps:,}")
    if changes:
        log.info("From here on, the run has %s.", changes)
    if plan.start_from:
        log.info("%s is not used: --checkpoint applies only to a new run.", plan.start_from)
    if is_same_env:
        return Origin(own, own, own.tables, own.selected_policy, own.task_state, former_tasks)
    log.info("The env has changed, so earlier returns and rankings no longer count.")
    return Origin(own, replace(own, episodes=own.episodes | {"recent": []}, evaluation={}))
