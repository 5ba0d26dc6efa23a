"""Builds SAC, TD3 or MADDPG, and chooses how it gets its gradients."""

import torch

from onstage_learner.algorithms.off_policy.algorithm import OffPolicy
from onstage_learner.algorithms.off_policy.fast_gradients import FastSAC, FastTD3
from onstage_learner.algorithms.off_policy.sac import SAC
from onstage_learner.algorithms.off_policy.settings import SACSettings, TD3Settings
from onstage_learner.algorithms.off_policy.td3 import TD3
from onstage_protos.data.specs import EnvSpec


def build(
    settings: SACSettings | TD3Settings,
    spec: EnvSpec,
    generator: torch.Generator,
    device: torch.device,
) -> OffPolicy:
    """Only autograd can train encoders. Plain MLPs get the same gradients sooner by hand."""
    if isinstance(settings, SACSettings):
        sac = SAC if settings.has_encoder else FastSAC
        return sac(settings, spec, generator, device)
    td3 = TD3 if settings.has_encoder else FastTD3
    return td3(settings, spec, generator, device)
