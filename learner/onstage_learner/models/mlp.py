"""A multi-layer perceptron.

`forward` is ordinary torch, which can be traced, exported, compiled and differentiated twice.
`trace` is the same function with its backward pass written out, for PPO's speed on a CPU.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from onstage_protos.data.policy import MAX_POLICY_BYTES
from onstage_protos.runtime.errors import InputError

_aten = torch.ops.aten
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": nn.functional.elu,
}


def _activate(activation: str, z: Tensor) -> Tensor:
    """It may write over `z`.

    Torch's own elu, and on some CPUs its tanh, cost several times the matrix product before them.
    """
    if activation == "relu":
        return z.relu_()
    if activation == "elu":
        return torch.maximum(z, z.clamp(max=0).exp_().sub_(1))
    if not z.is_cpu:
        return z.tanh_()
    np.tanh(array := z.numpy(), out=array)
    return z


def back_through(activation: str, gradient: Tensor, output: Tensor) -> Tensor:
    """The gradient at an activation's input. It writes over the one at its output."""
    if activation == "tanh":
        return _aten.tanh_backward.grad_input(gradient, output, grad_input=gradient)
    if activation == "relu":
        return _aten.threshold_backward.grad_input(gradient, output, 0, grad_input=gradient)
    return gradient.addcmul_(gradient, output.clamp(max=0))


def _trace(activation: str, x: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The output, and each layer's input. `tensors` is each one's weight and then its bias."""
    inputs = [x]
    for weight, bias in zip(tensors[:-2:2], tensors[1::2], strict=False):
        inputs.append(_activate(activation, nn.functional.linear(inputs[-1], weight, bias)))
    # A CPU's library takes several times as long for a narrow result as for a flat one.
    return torch.addmm(tensors[-1][:, None], tensors[-2], inputs[-1].T).T, inputs


def _back(
    activation: str, inputs: Sequence[Tensor], weights: Sequence[Tensor], gradient: Tensor
) -> list[Tensor]:
    """The gradient of each weight and bias."""
    found = []
    for i in reversed(range(len(inputs))):
        found += [gradient.sum(dim=0), gradient.T @ inputs[i]]
        if i:
            gradient = back_through(activation, gradient @ weights[i], inputs[i])
    return found[::-1]


def require_small_enough(sizes: Sequence[int], copies: int = 1) -> None:
    size = 4 * copies * sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
    if size > MAX_POLICY_BYTES // 2:
        raise InputError(
            f"a network of widths {list(sizes)} takes {size >> 20} MiB, and the limit is "
            f"{MAX_POLICY_BYTES >> 21} MiB. Lower algo.hidden"
        )


class MLP(nn.Module):
    def __init__(
        self, sizes: Sequence[int], activation: str, last_gain: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        require_small_enough(sizes)
        if activation not in _ACTIVATIONS:
            raise InputError(
                f"an MLP's activation is one of {', '.join(_ACTIVATIONS)}, and not {activation!r}"
            )
        self.activation = activation
        self._names = [(f"weight{i}", f"bias{i}") for i in range(len(sizes) - 1)]
        for i, (inputs, outputs) in enumerate(pairwise(sizes)):
            gain = last_gain if i == len(sizes) - 2 else math.sqrt(2)
            weight = _initial_weight(outputs, inputs, gain, generator)
            self.register_parameter(f"weight{i}", nn.Parameter(weight))
            self.register_parameter(f"bias{i}", nn.Parameter(torch.zeros(outputs)))

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's [outputs, inputs] weight and its bias."""
        return [(getattr(self, weight), getattr(self, bias)) for weight, bias in self._names]

    def forward(self, x: Tensor) -> Tensor:
        """[..., inputs] to [..., outputs]."""
        *hidden, last = self.layers()
        for weight, bias in hidden:
            x = _ACTIVATIONS[self.activation](nn.functional.linear(x, weight, bias))
        return nn.functional.linear(x, *last)

    def trace(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """With autograd off: the outputs, and the way from a gradient there to its parameters'."""
        tensors = cast(list[Tensor], list(self._parameters.values()))
        out, inputs = _trace(self.activation, x, tensors)
        return out, lambda gradient: _back(self.activation, inputs, tensors[::2], gradient)


def _initial_weight(outputs: int, inputs: int, gain: float, generator: torch.Generator) -> Tensor:
    weight = torch.empty(outputs, inputs)
    if min(inputs, outputs) <= 1024:
        return nn.init.orthogonal_(weight, gain, generator)
    # Factorizing would take minutes, and a random matrix this wide is as good.
    return weight.normal_(0, gain / math.sqrt(max(inputs, outputs)), generator=generator)
