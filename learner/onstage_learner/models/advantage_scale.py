"""The running scale of advantages."""

from typing import Any

import torch
from torch import Tensor, nn

_ADVANTAGE_MOMENTUM = 0.05
_JACKPOT_RATIO, _JACKPOT_BATCHES = 100, 32


class AdvantageScale(nn.Module):
    """Centres advantages, and divides by their spread in this batch or recent ones, if larger.

    Envs under one time limit keep in step, so a whole batch may come from a quiet stretch of the
    episode. Scaled by its own tiny spread, its noise would count as much as any real lesson, and
    undo what was learned about the rest.

    Likewise the batches between rare jackpots must not outweigh those that have one. So a jackpot
    counts in full for as long as others keep coming. After `_JACKPOT_BATCHES` without one it is
    forgotten, or a single event would stall learning for hundreds of updates.
    """

    variance: Tensor
    """The running average, which no one batch raises by much."""
    with_jackpots: Tensor
    since_jackpot: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("variance", torch.zeros((), dtype=torch.float64))
        self.register_buffer("with_jackpots", torch.zeros((), dtype=torch.float64))
        self.register_buffer("since_jackpot", torch.tensor(0))
        self.register_load_state_dict_pre_hook(_default_to_no_jackpot)

    def forward(self, advantage: Tensor) -> Tensor:
        usual = variance = advantage.double().var()
        self.since_jackpot += 1
        if 0 < _JACKPOT_RATIO * self.variance < variance:
            usual = _JACKPOT_RATIO * self.variance
            self.since_jackpot.zero_()
        self.variance.lerp_(usual, _ADVANTAGE_MOMENTUM)
        self.with_jackpots.lerp_(variance, _ADVANTAGE_MOMENTUM)
        if self.since_jackpot > _JACKPOT_BATCHES:
            self.with_jackpots.copy_(self.variance)
        spread = variance.maximum(self.with_jackpots).sqrt()
        return (advantage - advantage.mean()) / (spread + 1e-8)


def _default_to_no_jackpot(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """These two are optional in a checkpoint."""
    state.setdefault(f"{prefix}with_jackpots", state[f"{prefix}variance"])
    state.setdefault(f"{prefix}since_jackpot", torch.tensor(0))
