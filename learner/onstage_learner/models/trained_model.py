"""A run's policy as a torch module, to inspect or fine-tune."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.models.distributions import forbid
from onstage_learner.models.torch_state import plain_attention
from onstage_protos.data.spaces import pick


class TrainedModel(nn.Module):
    """Takes a batch of the env's own observations, and gives the outputs for the policy's head.

    Those are logits, or a Box's means: see docs/formats.md. With memory it also takes the
    state, or None as episodes begin, and gives the outputs and the next state.

    Attributes:
        policy: all of it: `normalizer`, the encoder, any `memory`, and the MLP as `body`.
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

    def forward(
        self, observation: Any, state: Tensor | None = None, action_mask: Any = None
    ) -> Any:
        spec, device = self.policy.spec, next(self.parameters()).device
        parts = {}
        leaves = spec.observations["policy"].leaves()
        for name, (path, _) in zip(spec.parts("policy"), leaves, strict=True):
            values = pick(observation, path)
            values = values if isinstance(values, Tensor) else np.array(values)
            parts[name] = torch.as_tensor(values, device=device)
        with plain_attention():  # As it was trained. Under no_grad, torch would take another way.
            out, state = self._step(self.policy.normalizer(parts), state)
        if action_mask is not None:
            shape = len(out), sum(spec.action.choices)
            out = forbid(out, torch.as_tensor(action_mask, device=device).reshape(shape) != 0)
        return out if state is None else (out, state)

    def _step(self, normalized: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        memory = getattr(self.policy, "memory", None)
        if memory is None:
            return self.policy(normalized), None
        encoded = self.policy.encode(normalized)
        if state is None:
            state = encoded.new_zeros(len(encoded), memory.state_size)
        state = memory.next_state(memory.from_input(encoded), state)
        return self.policy.outputs(torch.cat([encoded, state[:, : memory.size]], dim=1)), state
