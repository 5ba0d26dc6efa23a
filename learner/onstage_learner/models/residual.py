"""A stack of residual networks with batch norm, whose weights keep their length.

With features and weights of a fixed size, a gradient step changes the function by about as much
late in a run as early, so a critic can take many steps on little data (Lee et al., 2025; Palenicek
et al., 2025).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from onstage_learner.models.mlp import make_orthogonal, require_small_enough
from onstage_learner.models.ranks import ALONE, Ranks

_MOMENTUM, _EPSILON = 0.01, 1e-5


def _unit_rows(members: int, inputs: int, outputs: int, generator: torch.Generator) -> nn.Parameter:
    weight = torch.empty(members, outputs, inputs)
    for matrix in weight:
        make_orthogonal(matrix, 1, generator)
    return nn.Parameter(nn.functional.normalize(weight, dim=2))


class _Layer(nn.Module):
    """A product for each member, batch norm, and ReLU. It takes [members, inputs, B]."""

    mean: Tensor
    variance: Tensor
    ranks: Ranks = ALONE

    def __init__(self, members: int, inputs: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight = _unit_rows(members, inputs, outputs, generator)
        self.scale = nn.Parameter(torch.ones(members * outputs))
        self.shift = nn.Parameter(torch.zeros(members * outputs))
        self.register_buffer("mean", torch.zeros(members * outputs))
        self.register_buffer("variance", torch.ones(members * outputs))

    def forward(self, x: Tensor, by_batch: bool) -> Tensor:
        x = torch.bmm(self.weight, x)
        statistics = self.mean, self.variance, self.scale, self.shift
        channels = x.view(1, -1, x.shape[2])
        if by_batch and self.ranks.count > 1:
            normalized = self._by_all_shares(channels[0])
        else:
            normalized = nn.functional.batch_norm(
                channels, *statistics, by_batch, _MOMENTUM, _EPSILON
            )
        return normalized.relu_().view_as(x)

    def _by_all_shares(self, x: Tensor) -> Tensor:
        """Batch norm of [channels, B], by the statistics of every rank's rows together."""
        mean = self.ranks.mean(x.mean(dim=1))
        centred = x - mean[:, None]
        variance = self.ranks.mean(centred.square().mean(dim=1))
        rows = round(x.shape[1] / self.ranks.weight)
        self.mean.lerp_(mean.detach(), _MOMENTUM)
        self.variance.lerp_(variance.detach() * rows / (rows - 1), _MOMENTUM)
        gain = self.scale * (variance + _EPSILON).rsqrt()
        return torch.addcmul(self.shift[:, None], centred, gain[:, None])


class ResidualStack(nn.Module):
    """`members` networks, each with weights of its own.

    Args:
        sizes: the inputs, the features, the width within each block, and the outputs.
    """

    def __init__(self, sizes: Sequence[int], members: int, generator: torch.Generator) -> None:
        super().__init__()
        inputs, width, *inner_widths, outputs = sizes
        within_blocks = [size for inner in inner_widths for size in (inner, width)]
        require_small_enough([inputs, width, *within_blocks, outputs], members, "critic_hidden")
        self.embedding = _unit_rows(members, inputs, width, generator)
        self.ups = nn.ModuleList(_Layer(members, width, w, generator) for w in inner_widths)
        self.downs = nn.ModuleList(_Layer(members, w, width, generator) for w in inner_widths)
        self.head = _unit_rows(members, width, outputs, generator)
        self.bias = nn.Parameter(torch.zeros(members, outputs, 1))

    def forward(self, inputs: Tensor, by_batch: bool = False, rows: slice = slice(None)) -> Tensor:
        """[B, inputs] to [members, outputs, B].

        Args:
            by_batch: normalize by this batch's statistics, and move the running ones towards them.
            rows: those whose outputs are wanted. The others only count towards the statistics.
        """
        x = torch.bmm(self.embedding, inputs.T.expand(len(self.embedding), -1, -1))
        for up, down in zip(self.ups, self.downs, strict=True):
            x = x + down(up(x, by_batch), by_batch)
        x = x[..., rows]
        to_unit_size = (x * x).mean(dim=1, keepdim=True).add(1e-6).rsqrt()
        return torch.addcmul(self.bias, torch.bmm(self.head, x), to_unit_size)

    @torch.no_grad()
    def keep_lengths(self) -> None:
        """Call it after each gradient step."""
        in_blocks = (layer.get_parameter("weight") for layer in (*self.ups, *self.downs))
        for weight in (self.embedding, *in_blocks, self.head):
            weight.div_(torch.linalg.vector_norm(weight, dim=2, keepdim=True))
