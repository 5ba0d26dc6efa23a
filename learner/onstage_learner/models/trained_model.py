"""A run's policy as a torch module, to inspect or fine-tune."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.models.torch_state import plain_attention
from onstage_protos.data.spaces import pick


class TrainedModel(nn.Module):
    """Takes a batch of the env's own observations, and gives the outputs for the policy's head.

    Those are logits, or a Box's means: see docs/formats.md.

    Attributes:
        policy: all of it: `normalizer`, the encoder, and the MLP as `body`.
    """

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        self.eval()

    @property
    def encoder(self) -> nn.Module | nn.ModuleDict | None:
        """The trained instance of `algo.model`'s class, if any. With several agents, each one's."""
        spec, modules = self.policy.spec, [encoder.module for encoder in self.policy.encoders]
        if not modules:
            return None
        if not spec.agents:
            return modules[0]
        names = map(str, spec.observations["policy"].keys)
        return nn.ModuleDict(dict(zip(names, modules, strict=True)))

    def forward(self, observation: Any) -> Tensor:
        spec, device = self.policy.spec, next(self.parameters()).device
        parts = {}
        leaves = spec.observations["policy"].leaves()
        for name, (path, _) in zip(spec.parts("policy"), leaves, strict=True):
            values = pick(observation, path)
            values = values if isinstance(values, Tensor) else np.array(values)
            parts[name] = torch.as_tensor(values, device=device)
        with plain_attention():  # As it was trained. Under no_grad, torch would take another way.
            return self.policy(self.policy.normalizer(parts))
