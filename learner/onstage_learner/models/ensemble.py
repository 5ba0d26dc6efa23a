"""Several multi-layer perceptrons of one shape, run as batched multiplications.

The backward pass is written out. With layers this small, autograd's own work takes as long on a CPU
as the arithmetic.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn

from onstage_learner.models.mlp import back_through, require_small_enough

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "elu": nn.functional.elu_}

Trace = list[tuple[Tensor, Tensor]]
"""Each layer's input and weight, from a forward pass."""


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. A CPU's library takes several times as long for a narrow result as for a flat one."""
    members, inner, width = b.shape
    if inner == 1:
        return a * b
    if width == 1:
        return torch.bmm(b.reshape(members, 1, inner), a.mT).view(members, -1, 1)
    return torch.bmm(a, b)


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
        return self.trace(x)[0]

    def trace(self, x: Tensor) -> tuple[Tensor, Trace]:
        """[members, B, inputs] to [members, B, outputs]. With fewer in `x`, it runs the first."""
        layers, count, trace = self.layers(), x.shape[0], Trace()
        if count < layers[0][0].shape[0]:
            layers = [(weight[:count], bias[:count]) for weight, bias in layers]
        for weight, bias in layers[:-1]:
            if trace and self._inner != torch.float32:
                x, weight, bias = (tensor.to(self._inner) for tensor in (x, weight, bias))
            trace.append((x, weight))
            x = _ACTIVATIONS[self.activation](torch.baddbmm(bias, x, weight))
        x, (weight, bias) = x.float(), layers[-1]
        return _product(x, weight).add_(bias), [*trace, (x, weight)]

    def _back(self, trace: Trace, gradient: Tensor) -> list[Tensor]:
        """From the gradient at the outputs, that at each layer's product."""
        found = [gradient]
        for (x, weight), (before, _) in pairwise(reversed(trace)):
            gradient = back_through(self.activation, _product(gradient, weight.mT), x)
            gradient = gradient if gradient.dtype == before.dtype else gradient.to(before.dtype)
            found.append(gradient)
        return found[::-1]

    def weight_gradient(self, trace: Trace, gradient: Tensor) -> Tensor:
        """From the gradient at the outputs, that of all its parameters. The vector is reused."""
        for (x, _), at, (weight, bias) in zip(
            trace, self._back(trace, gradient), self._gradient[1], strict=True
        ):
            if at.dtype == weight.dtype and min(at.shape[1:]) > 1:
                torch.bmm(x.mT, at, out=weight)
            else:
                weight.copy_(_product(x.mT, at))
            torch.sum(at, dim=1, keepdim=True, dtype=bias.dtype, out=bias)
        return self._gradient[0]

    @cached_property
    def _gradient(self) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """As one vector, and as views of that by layer."""
        owned = list(self.parameters())
        flat = owned[0].new_empty(sum(tensor.numel() for tensor in owned))
        parts = flat.split([tensor.numel() for tensor in owned])
        views = [part.view_as(tensor) for part, tensor in zip(parts, owned, strict=True)]
        return flat, list(zip(views[::2], views[1::2], strict=True))

    def input_gradient(self, trace: Trace, gradient: Tensor, last: int) -> Tensor:
        """From the gradient at the outputs, that of the `last` inputs: [members, B, last]."""
        return torch.bmm(trace[0][1][:, -last:], self._back(trace, gradient)[0].mT).mT


def inner_type(precision: str, hidden: Sequence[int], device: torch.device) -> torch.dtype:
    """`auto` takes bfloat16 where it pays: for wide layers, on a CPU that multiplies in it."""
    if precision != "auto":
        return getattr(torch, precision)
    pays = device.type == "cpu" and min(hidden, default=0) >= 128
    return torch.bfloat16 if pays and torch.cpu._is_avx512_bf16_supported() else torch.float32
