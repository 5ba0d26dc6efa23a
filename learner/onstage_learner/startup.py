"""What a learner does once, between serving and its first update."""

import contextlib
import gc
import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from onstage_learner.checkpoint.checkpoints import usable_tables
from onstage_learner.checkpoint.origin import Origin
from onstage_learner.feed import Feed
from onstage_learner.models.encoders.images import has_image
from onstage_learner.plan import Plan
from onstage_learner.run_state import RunState
from onstage_learner.server.intake import Intake
from onstage_learner.server.server import Server
from onstage_learner.server.service import LearnerService
from onstage_protos.data.snippets import DEMOS, conform, to_columns
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.processes import available_cores

if TYPE_CHECKING:
    import torch

    from onstage_learner.training.trainer import Trainer

log = logging.getLogger("onstage.learner")

_MOST_THREADS_FOR_IMAGES = 8


@contextlib.contextmanager
def torch_device(plan: Plan) -> Iterator["torch.device"]:
    """Imports torch, sets it up for training within the block, and gives the run's device."""
    collecting = gc.isenabled()
    gc.disable()  # Otherwise a quarter of torch's import goes to looking for garbage.
    try:
        from onstage_learner.models.torch_state import torch_set_up
        from onstage_learner.training.torch_device import choose_device
    finally:
        if collecting:
            gc.freeze()  # With the next line, this makes all objects old without a look at them.
            gc.unfreeze()
            gc.enable()

    device = choose_device(plan.run.device)
    with torch_set_up(plan.threads):
        yield device


def make_trainer(
    plan: Plan, state: RunState, service: LearnerService, device: "torch.device"
) -> "Trainer":
    """Builds the algorithm, with the weights that the run starts from."""
    import torch

    from onstage_learner.training.trainer import Trainer

    assert service.spec is not None
    observation = service.spec.observations["policy"]
    if not plan.run.threads and has_image(observation) and plan.algo.encodes(observation):
        # Convolutions cost the learner more than frames cost the actors, who would only wait.
        half_the_cores = available_cores() // plan.learners_here // 2
        torch.set_num_threads(max(plan.threads, min(half_the_cores, _MOST_THREADS_FOR_IMAGES)))
    checkpoint = state.origin.weights
    saved = checkpoint.policy if checkpoint else None
    trainer = Trainer(plan, service.spec, device, state.start, saved)
    if checkpoint:
        trainer.load(checkpoint)
    if state.member:
        trainer.rebuild(state.member.algo)
    if state.origin.task_state:
        trainer.algorithm.restore_task_state(state.origin.task_state)
    return trainer


def refill_tables(plan: Plan, state: RunState, service: LearnerService, intake: Intake) -> None:
    """Loads the checkpoint's ranked tables, the demonstrations and the saved replay."""
    spec, dtype = service.spec, service.dtype
    assert spec is not None
    usable = usable_tables(state.origin.ranked, dtype)
    for table in state.origin.ranked:
        if table in usable:
            intake.store.insert(table, usable[table])
        else:
            log.info("Snippets have another length now, so '%s' starts empty.", table)
    if plan.demos is not None:
        if (demos := conform(to_columns(plan.demos), dtype)) is None:
            raise InputError(f"algo.demos were not recorded with the run's {spec}")
        intake.store.preload(DEMOS, demos)
    steps = intake.restore(state.folder.replay, spec, dtype, plan.task(), state.origin.former_tasks)
    if steps:
        log.info("Restored %s steps of replay.", f"{steps:,}")
    state.origin = Origin()  # Frees the checkpoint, which may be large.


def make_feed(plan: Plan, state: RunState, server: Server, attend: Callable[[], None]) -> Feed:
    service = server.service
    assert service.spec is not None
    feed = Feed(
        server.intake.store,
        server.intake.shards,
        service.dtype,
        state.clock,
        attend,
        lambda: state.weights.version,
        state.registry,
        state.curriculum if plan.orders.HasField("visits") else None,
        lambda: state.selector.selected is not None,
    )
    feed.largest_batch = service.memory.largest_batch(service.spec, feed.dtype.itemsize)
    return feed
