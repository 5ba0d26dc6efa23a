"""The unit in which action-value critics count rewards."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from onstage_learner.models.mlp import MLP

_MOMENTUM = 0.05
_SMALLEST, _LARGEST = 0.1, 30.0
"""The unit changes once the mean size of a reward is below or above this many units."""


class RewardUnit(nn.Module):
    """1 for ordinary rewards, and about their mean size for large ones.

    Adam moves a weight by about `lr` a step, so a critic would never reach values in the millions.
    Dividing every reward by one number leaves the best policy as it is.
    """

    unit: Tensor
    mean_size: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unit", torch.ones((), dtype=torch.float64))
        self.register_buffer("mean_size", torch.zeros((), dtype=torch.float64))
        self.register_load_state_dict_pre_hook(_default_to_one)

    @torch.no_grad()
    def forward(self, rewards: Tensor, critics: Iterable[MLP]) -> Tensor:
        """Returns `rewards` in the unit. A new unit rescales `critics`, to keep their values."""
        size = rewards.double().abs().mean()
        self.mean_size.lerp_(size, _MOMENTUM if self.mean_size else 1.0)
        unit, mean_size = self.unit.item(), self.mean_size.item()
        too_large = mean_size > _LARGEST * unit
        too_small = unit > 1 and mean_size < _SMALLEST * unit
        if too_large or too_small:
            new_unit = max(1.0, mean_size)
            for critic in critics:
                for tensor in critic.layers()[-1]:
                    tensor.mul_(unit / new_unit)
            self.unit.fill_(new_unit)
        return rewards / self.unit

    @torch.no_grad()
    def at_least(self, rewards: Tensor, least: Tensor) -> Tensor:
        """For critics whose values have a fixed range: the unit is the largest `least` so far."""
        if self.mean_size:
            self.unit.copy_(torch.maximum(self.unit, least))
        elif least:
            self.unit.copy_(least)
            self.mean_size.copy_(rewards.abs().mean())
        return rewards / self.unit


def _default_to_one(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """The unit is optional in a checkpoint."""
    state.setdefault(f"{prefix}unit", torch.ones(()))
    state.setdefault(f"{prefix}mean_size", torch.zeros(()))
