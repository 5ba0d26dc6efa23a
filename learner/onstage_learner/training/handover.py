"""What a trainer is given, and what it gives back. None of it needs torch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.settings import RunSettings
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import Tensors


class TrainingPlan(NamedTuple):
    """A trainer's part of the learner's plan.

    Attributes:
        trainers_here: how many ranks, or members of a population, share this machine's cores.
    """

    run: RunSettings
    algo: AlgorithmSettings
    threads: int
    trainers_here: int


class SavedWeights(NamedTuple):
    """A trainer's part of a checkpoint."""

    spec: EnvSpec
    state: Tensors
    policy: PolicyData


@dataclass(frozen=True)
class TrainerSnapshot:
    """The algorithm's part of a checkpoint, as it stood after an update."""

    state: Tensors
    result: PolicyData
    task_state: dict[str, Any]
