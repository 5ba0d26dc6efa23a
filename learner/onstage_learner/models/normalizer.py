"""Running statistics that bring observations and advantages to unit scale."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from onstage_protos.data.policy import OBSERVATION_CLIP

_OUTLIER_DEVIATIONS = 100.0
_COMMON_SHARE, _COMMON_ROWS = 0.01, 4
"""A value is no outlier if this share of a batch, and this many rows, are as far out."""
_ADVANTAGE_MOMENTUM = 0.05
_JACKPOT_RATIO, _JACKPOT_BATCHES = 100, 32


class Normalizer(nn.Module):
    """Keeps the mean and variance of all that it has seen."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def mean_and_scale(self) -> tuple[Tensor, Tensor]:
        return self.mean.float(), (self.variance + 1e-8).rsqrt().float()

    def forward(self, x: Tensor) -> Tensor:
        mean, scale = self.mean_and_scale()
        return ((x - mean) * scale).clamp_(-OBSERVATION_CLIP, OBSERVATION_CLIP)

    def update_and_apply(self, x: Tensor) -> Tensor:
        """Takes in [..., size] observations, and returns them normalized."""
        rows = x.flatten(0, -2)
        if self.count == 0:
            # Robust first guesses, so that an outlier in the very first batch is seen as one.
            self.mean.copy_(rows.median(dim=0).values)
            self.variance.copy_((rows - self.mean).square().median(dim=0).values)
        shift, variance = self._moments(rows)
        self.count += len(rows)
        share = len(rows) / self.count
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)
        self.mean += share * shift
        return self(x)

    def _moments(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's mean, less the running one, and its variance, with outliers drawn in.

        One wild reading would otherwise flatten its feature for the rest of the run.
        """
        offsets, unit = rows - self.mean.float(), self.variance.sqrt().clamp(min=1).float()
        shift, variance = _clamped_moments(offsets, unit)
        common = max(_COMMON_ROWS, math.ceil(_COMMON_SHARE * len(rows)))
        far = variance + shift**2 >= 0.5 * common / len(rows) * _OUTLIER_DEVIATIONS**2
        if common <= len(rows) and far.any():
            unit = unit.maximum(offsets.abs().topk(common, dim=0).values[-1] * far)
            shift, variance = _clamped_moments(offsets, unit)
        return shift.double() * unit, variance * unit.double() ** 2


def _clamped_moments(offsets: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of each column, in `unit`s, in which no square overflows."""
    scaled = (offsets / unit).clamp_(-_OUTLIER_DEVIATIONS, _OUTLIER_DEVIATIONS)
    mean = scaled.mean(dim=0)
    return mean, scaled.sub_(mean).square_().mean(dim=0)


class Unscaled(nn.Module):
    """Stands in for a Normalizer, for observations that are best left as they are."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def update_and_apply(self, x: Tensor) -> Tensor:
        return x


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
