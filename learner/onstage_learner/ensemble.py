"""Several multi-layer perceptrons of one shape, run as batched multiplications."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from onstage_learner.mlp import require_small_enough

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "elu": nn.functional.elu_}


class Ensemble(nn.Module):
    """Weights are [members, inputs, outputs].

    Args:
        inner: the type in which to multiply between hidden layers, where nearly all the time goes.
            The weights, the inputs and the outputs are float32 whatever it is.
    """

    def __init__(
        self,
        members: int,
        sizes: Sequence[int],
        activation: str,
        generator: torch.Generator,
        inner: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        require_small_enough(sizes, members)
        self.activation = activation
        self._inner = inner
        for i, (inputs, outputs) in enumerate(pairwise(sizes)):
            for name, rows in ((f"weight{i}", inputs), (f"bias{i}", 1)):
                bound, values = inputs**-0.5, torch.empty(members, rows, outputs)
                values.uniform_(-bound, bound, generator=generator)
                self.register_parameter(name, nn.Parameter(values))

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        tensors = list(self._parameters.values())
        return list(zip(tensors[::2], tensors[1::2], strict=True))  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        """[members, B, inputs] to [members, B, outputs]. With fewer in `x`, it runs the first."""
        layers = self.layers()
        for i, (weight, bias) in enumerate(layers):
            if len(x) < len(weight):
                weight, bias = weight[: len(x)], bias[: len(x)]
            last = i == len(layers) - 1
            dtype = self._inner if i and not last else torch.float32
            x = torch.baddbmm(bias.to(dtype), x.to(dtype), weight.to(dtype))
            x = x if last else _ACTIVATIONS[self.activation](x)
        return x


def inner_type(precision: str, hidden: Sequence[int], device: torch.device) -> torch.dtype:
    """`auto` takes bfloat16 where it pays: for wide layers, on a CPU that multiplies in it."""
    if precision != "auto":
        return getattr(torch, precision)
    pays = device.type == "cpu" and min(hidden, default=0) >= 128
    return torch.bfloat16 if pays and torch.cpu._is_avx512_bf16_supported() else torch.float32
