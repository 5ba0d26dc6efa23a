"""Running statistics that bring observations and advantages to unit scale."""

import torch
from torch import Tensor, nn

from onstage_protos.policy import OBSERVATION_CLIP

_OUTLIER_DEVIATIONS = 100.0
_ADVANTAGE_MOMENTUM = 0.05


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
        # One wild reading would otherwise flatten its feature for the rest of the run.
        reach = _OUTLIER_DEVIATIONS * self.variance.sqrt().clamp(min=1).float()
        offsets = (rows - self.mean.float()).clamp_(-reach, reach)
        shift = offsets.mean(dim=0)
        variance = offsets.sub_(shift).square_().mean(dim=0)
        self.count += len(rows)
        share = len(rows) / self.count
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)
        self.mean += share * shift
        return self(x)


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
    """

    variance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("variance", torch.tensor(0.0))

    def forward(self, advantage: Tensor) -> Tensor:
        variance = advantage.var()
        # One freak batch may raise the average only so far, or learning would stall for long.
        seen = variance.minimum(100 * self.variance) if self.variance > 0 else variance
        self.variance.lerp_(seen, _ADVANTAGE_MOMENTUM)
        return (advantage - advantage.mean()) / (variance.maximum(self.variance).sqrt() + 1e-8)
