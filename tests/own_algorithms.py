"""The manual's example algorithm, as users change it."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import onstage

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from own_algorithm import AWR, AWRSettings


class WithResidual(onstage.PolicyNetwork):
    """What it adds begins at zero, so at first it is the plain policy."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.residual = nn.Parameter(torch.zeros(self.inputs, self.inputs))

    def log_prob(self, normalized, action):
        return super().log_prob(normalized + normalized @ self.residual, action)


def build(settings, spec, generator, device, policy=onstage.PolicyNetwork, algorithm=AWR):
    built = algorithm(settings, spec, generator, device)
    built.policy = policy(spec, settings.hidden, settings.activation, 0.5, generator)
    built.optimizer = onstage.Adam(built.parameters())
    return built


class Residual(AWRSettings):
    def build(self, spec, generator, device):
        return build(self, spec, generator, device, policy=WithResidual)


class OddAWR(AWR):
    def update(self, feed, env_steps):
        return super().update(feed, env_steps) | {"single": np.float32(0.5), "nan": np.nan}


class OddMetrics(AWRSettings):
    def build(self, spec, generator, device):
        return build(self, spec, generator, device, algorithm=OddAWR)
