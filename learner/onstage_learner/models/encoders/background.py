"""Takes a picture's usual background away, so that what moves stands out."""

import torch
from torch import Tensor, nn

from onstage_learner.models.encoders.images import Layout
from onstage_protos.data.graph.layers import PolicyBuilder

_PICTURES_TO_LEARN_FROM = 100_000
_LARGEST_GAIN = 10.0
"""A new scene must not swamp the network, however still the first ones were."""


class Background(nn.Module):
    """Subtracts each pixel's mean, and scales all pixels alike towards a deviation of 1.

    In a game such as Pong, all that moves is a few pixels. Beside the background, it changes a new
    network's features by under 1%, and learning is slow to start.

    The statistics are those of the first pictures that it sees in training mode.
    It takes [B, height, width, channels] in torch, and [B, channels, height, width] in a graph.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    gain: Tensor

    def __init__(self, image: Layout) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(image.height, image.width, image.channels))
        self.register_buffer("variance", torch.tensor(0.0))
        self.register_buffer("gain", torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.count < _PICTURES_TO_LEARN_FROM:
            self._update(x.detach().float())
        return (x - self.mean.to(x.dtype)).mul_(self.gain.to(x.dtype))

    def add_to(self, builder: PolicyBuilder, name: str, x: str) -> str:
        mean = builder.op("Transpose", builder.weight(f"{name}.mean"), perm=[2, 0, 1])
        return builder.op("Mul", builder.op("Sub", x, mean), builder.weight(f"{name}.gain"))

    def _update(self, x: Tensor) -> None:
        self.count += len(x)
        share, batch_mean = len(x) / self.count, x.mean(dim=0)
        shift = (batch_mean - self.mean).square().mean()
        variance = (x - batch_mean).square_().mean()
        self.variance.lerp_(variance + (1 - share) * shift, share)
        self.mean.lerp_(batch_mean, share)
        self.gain.copy_(self.variance.rsqrt().clamp(max=_LARGEST_GAIN))
