"""Setting torch up, and building a run's trainer, in whichever process trains."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.models.encoders.images import has_image
from onstage_learner.training.handover import SavedWeights, TrainingPlan
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.processes import available_cores, importing_quickly

if TYPE_CHECKING:
    import torch

    from onstage_learner.models.ranks import Ranks
    from onstage_learner.training.trainer import Trainer

_MOST_THREADS_FOR_IMAGES = 8


class Beginning(NamedTuple):
    """What a trainer is built from, besides its plan.

    Attributes:
        start: how many times the run has been started, this time included.
        algo: a population's hyperparameters, in place of the plan's.
    """

    spec: EnvSpec
    start: int
    weights: SavedWeights | None
    algo: AlgorithmSettings | None
    task_state: dict[str, Any]


@contextlib.contextmanager
def torch_device(plan: TrainingPlan, local_rank: int | None = None) -> Iterator["torch.device"]:
    """Imports torch, sets it up for training within the block, and gives the device.

    Args:
        local_rank: with several ranks, this one's number among those on its machine.
    """
    with importing_quickly():
        from onstage_learner.models.torch_state import torch_set_up
        from onstage_learner.training.torch_device import choose_device, device_of_rank

    name = plan.run.device
    device = choose_device(name) if local_rank is None else device_of_rank(name, local_rank)
    with torch_set_up(plan.threads):
        yield device


def build_trainer(
    plan: TrainingPlan, beginning: Beginning, device: "torch.device", ranks: "Ranks | None" = None
) -> "Trainer":
    import torch

    from onstage_learner.models.ranks import ALONE
    from onstage_learner.training.trainer import Trainer

    spec, start, weights, algo, task_state = beginning
    if algo:
        plan = plan._replace(algo=algo)
    observation = spec.observations["policy"]
    if not plan.run.threads and has_image(observation) and plan.algo.encodes(observation):
        # Convolutions cost the learner more than frames cost the actors, who would only wait.
        half_the_cores = available_cores() // plan.trainers_here // 2
        torch.set_num_threads(max(plan.threads, min(half_the_cores, _MOST_THREADS_FOR_IMAGES)))
    saved = weights.policy if weights else None
    trainer = Trainer(plan, spec, device, start, saved, ranks or ALONE)
    if weights:
        trainer.load(weights, task_state)
    return trainer
