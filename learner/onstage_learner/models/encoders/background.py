"""Takes a picture's usual background away, so that what moves stands out."""

import torch
from torch import Tensor, nn

from onstage_learner.models.encoders.images import Layout
from onstage_learner.models.ranks import ALONE, Ranks
from onstage_protos.data.graph.layers import PolicyBuilder

_PICTURES_REMEMBERED = 500_000
_LARGEST_GAIN = 50.0
"""A new scene must not swamp the network, however still the earlier ones were."""


class Background(nn.Module):
    """Subtracts each pixel's running mean, and magnifies most the pixels that change least often.

    In a game such as Pong, the ball is a few pixels beside a still background, two paddles and a
    score. As the frames come, it changes a new network's features by under 1%.

    A pixel is divided by the root of its own variance plus the picture's mean variance. The second
    term keeps the noise of a still pixel small. The statistics change only in training mode.
    It takes [B, height, width, channels] in torch, and [B, channels, height, width] in a graph.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    gain: Tensor
    ranks: Ranks = ALONE

    def __init__(self, image: Layout) -> None:
        super().__init__()
        shape = image.height, image.width, image.channels
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.zeros(shape))
        self.register_buffer("gain", torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self._update(x.detach().float())
        return (x - self.mean.to(x.dtype)).mul_(self.gain.to(x.dtype))

    def add_to(self, builder: PolicyBuilder, name: str, x: str) -> str:
        mean, gain = (
            builder.op("Transpose", builder.weight(f"{name}.{part}"), perm=[2, 0, 1])
            for part in ("mean", "gain")
        )
        return builder.op("Mul", builder.op("Sub", x, mean), gain)

    def _update(self, x: Tensor) -> None:
        pictures = round(len(x) / self.ranks.weight)
        self.count.clamp_(max=_PICTURES_REMEMBERED).add_(pictures)
        share, batch_mean = pictures / self.count, self.ranks.mean(x.mean(dim=0))
        shift = (batch_mean - self.mean).square()
        variance = self.ranks.mean((x - batch_mean).square_().mean(dim=0))
        self.variance.lerp_(variance + (1 - share) * shift, share)
        self.mean.lerp_(batch_mean, share)
        self.gain.copy_((self.variance + self.variance.mean()).rsqrt().clamp(max=_LARGEST_GAIN))
