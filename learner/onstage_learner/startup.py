"""What a learner does once, between serving and its first update."""

import logging
from collections.abc import Callable

from onstage_learner.checkpoint.checkpoints import usable_tables
from onstage_learner.checkpoint.origin import Origin
from onstage_learner.curriculum.accel import Accel
from onstage_learner.plan import Plan
from onstage_learner.replay_feed import ReplayFeed
from onstage_learner.run_state import RunState
from onstage_learner.server.intake import Intake
from onstage_learner.server.server import Server
from onstage_learner.server.service import LearnerService
from onstage_learner.training.building import Beginning
from onstage_learner.training.handover import SavedWeights
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import DEMOS, conform, to_columns
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.learner")


def policy_to_begin_with(plan: Plan, state: RunState) -> PolicyData | None:
    """The checkpoint's policy, if that is just what the trainer will publish once it is built."""
    resumed = state.origin.resumed
    if not resumed or resumed.task != plan.task() or plan.changes:
        return None
    if plan.run.lockstep or state.member or plan.is_finished_at(state.progress.env_steps):
        return None
    return resumed.policy if plan.algo.acts_with_saved_policy() else None


def find_beginning(state: RunState, service: LearnerService) -> Beginning:
    """The spaces, weights and hyperparameters that the trainer starts with."""
    assert service.spec is not None
    saved = state.origin.weights
    weights = SavedWeights(saved.spec, saved.state, saved.policy) if saved else None
    algo = None
    if state.member:
        state.member.tuning.begin(service.spec)
        algo = state.member.tuning.algo
    return Beginning(service.spec, state.start, weights, algo, state.origin.task_state)


def refill_tables(plan: Plan, state: RunState, service: LearnerService, intake: Intake) -> None:
    """Loads the checkpoint's ranked tables, the demonstrations and the saved replay."""
    spec, dtype = service.spec, service.dtype
    assert spec is not None
    usable = usable_tables(state.origin.ranked, dtype)
    for table in state.origin.ranked:
        if table in usable:
            intake.store.insert(table, usable[table])
        else:
            log.info("The snippet length has changed, so the table '%s' starts empty.", table)
    if plan.demos is not None:
        if (demos := conform(to_columns(plan.demos), dtype)) is None:
            raise InputError(
                f"algo.demos were not recorded with the run's {spec}. Record them again with the "
                "run's env settings"
            )
        intake.store.preload(DEMOS, demos)
    steps = intake.restore(state.folder.replay, spec, dtype, plan.task(), state.origin.former_tasks)
    if steps:
        log.info("Restored %s steps of replay.", f"{steps:,}")
    state.origin = Origin()  # Frees the checkpoint, which may be large.


def make_feed(
    plan: Plan, state: RunState, server: Server, attend: Callable[[], None]
) -> ReplayFeed:
    service = server.service
    assert service.spec is not None
    feed = ReplayFeed(
        server.intake.store,
        server.intake.shards,
        service.dtype,
        state.clock,
        attend,
        lambda: state.weights.version,
        state.registry,
        state.curriculum if isinstance(state.curriculum, Accel) else None,
        lambda: state.selector.selected is not None,
    )
    feed.largest_batch = service.memory.largest_batch(service.spec, feed.dtype.itemsize)
    return feed
