"""Builds SAC, TD3 or MADDPG, in the form that gets its gradients soonest."""

import torch

from onstage_learner.algorithms.off_policy.algorithm import OffPolicy
from onstage_learner.algorithms.off_policy.fast_gradients import FastSAC, FastTD3
from onstage_learner.algorithms.off_policy.settings import SACSettings, TD3Settings
from onstage_protos.data.specs import EnvSpec


def build(
    settings: SACSettings | TD3Settings,
    spec: EnvSpec,
    generator: torch.Generator,
    device: torch.device,
) -> OffPolicy:
    if isinstance(settings, SACSettings):
        return FastSAC(settings, spec, generator, device)
    return FastTD3(settings, spec, generator, device)
