"""Onstage trains reinforcement-learning policies with many actors and one learner.

The names in `__all__` are the whole public Python API.
"""

import importlib
import time
from typing import TYPE_CHECKING, Any

_IMPORTED_AT = time.monotonic()

if TYPE_CHECKING:
    from onstage.api.callbacks import Callback
    from onstage.api.devices import run_device
    from onstage.api.env_names import gymnasium_env, register_env
    from onstage.api.experiments.plots import plot
    from onstage.api.experiments.seeds import Seeds, train_seeds
    from onstage.api.models import load_model
    from onstage.api.mutations import register_mutation
    from onstage.api.policies import load_policy
    from onstage.api.results import evaluate, export
    from onstage.api.training import Run, train
    from onstage_actors.policy.trained_policy import Policy
    from onstage_envs.physics.task import Outcome, Task
    from onstage_envs.realtime.driver import Driver, Sample
    from onstage_envs.realtime.wire.driver import WireDriver
    from onstage_learner.algorithms.algorithm import Algorithm
    from onstage_learner.algorithms.on_policy import OnPolicySettings
    from onstage_learner.algorithms.settings import AlgorithmSettings
    from onstage_learner.models.mlp import MLP
    from onstage_learner.models.networks import PolicyNetwork
    from onstage_learner.models.optimizer import Adam
    from onstage_learner.monitoring.events import CheckpointEvent, EvaluationEvent, MetricsEvent
    from onstage_learner.ops.advantages import gae
    from onstage_protos.runtime.errors import InputError, OnstageError
    from onstage_replay.tables import Table

__all__ = [
    "MLP",
    "Adam",
    "Algorithm",
    "AlgorithmSettings",
    "Callback",
    "CheckpointEvent",
    "Driver",
    "EvaluationEvent",
    "InputError",
    "MetricsEvent",
    "OnPolicySettings",
    "OnstageError",
    "Outcome",
    "Policy",
    "PolicyNetwork",
    "Run",
    "Sample",
    "Seeds",
    "Table",
    "Task",
    "WireDriver",
    "evaluate",
    "export",
    "gae",
    "gymnasium_env",
    "load_model",
    "load_policy",
    "plot",
    "register_env",
    "register_mutation",
    "run_device",
    "train",
    "train_seeds",
]

# Loaded on first use, so that each command pays only for what it needs.
_HOMES = {
    "onstage.api.callbacks": ("Callback",),
    "onstage.api.devices": ("run_device",),
    "onstage.api.env_names": ("gymnasium_env", "register_env"),
    "onstage.api.experiments.plots": ("plot",),
    "onstage.api.experiments.seeds": ("Seeds", "train_seeds"),
    "onstage.api.models": ("load_model",),
    "onstage.api.mutations": ("register_mutation",),
    "onstage.api.policies": ("load_policy",),
    "onstage.api.results": ("evaluate", "export"),
    "onstage.api.training": ("Run", "train"),
    "onstage_actors.policy.trained_policy": ("Policy",),
    "onstage_envs.realtime.driver": ("Driver", "Sample"),
    "onstage_envs.realtime.wire.driver": ("WireDriver",),
    "onstage_envs.physics.task": ("Outcome", "Task"),
    "onstage_learner.algorithms.algorithm": ("Algorithm",),
    "onstage_learner.algorithms.on_policy": ("OnPolicySettings",),
    "onstage_learner.algorithms.settings": ("AlgorithmSettings",),
    "onstage_learner.models.mlp": ("MLP",),
    "onstage_learner.models.networks": ("PolicyNetwork",),
    "onstage_learner.models.optimizer": ("Adam",),
    "onstage_learner.monitoring.events": ("CheckpointEvent", "EvaluationEvent", "MetricsEvent"),
    "onstage_learner.ops.advantages": ("gae",),
    "onstage_protos.runtime.errors": ("InputError", "OnstageError"),
    "onstage_replay.tables": ("Table",),
}
_NOT_ON_WINDOWS = (
    *("train", "train_seeds", "Run", "Seeds", "evaluate", "export", "plot", "load_model"),
    *("run_device", "WireDriver"),
)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("onstage")
    for module, names in _HOMES.items():
        if name in names:
            if name in _NOT_ON_WINDOWS:
                from onstage_protos.runtime.errors import refuse_on_windows

                refuse_on_windows(f"onstage.{name}")
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'onstage' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
