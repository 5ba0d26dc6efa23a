"""Builds SAC, TD3 or MADDPG, in the form that gets its gradients soonest."""

import torch

from onstage_learner.algorithms.off_policy.actor_critic import ActorCritic
from onstage_learner.algorithms.off_policy.fast_gradients import FastSAC, FastTD3
from onstage_learner.algorithms.off_policy.settings import SACSettings, TD3Settings
from onstage_protos.data.specs import EnvSpec


def build(
    settings: SACSettings | TD3Settings,
    spec: EnvSpec,
    generator: torch.Generator,
    device: torch.device,
) -> ActorCritic:
    if isinstance(settings, SACSettings):
        return FastSAC(settings, spec, generator, device)
    return FastTD3(settings, spec, generator, device)
