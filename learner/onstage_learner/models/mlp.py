"""A multi-layer perceptron, or a stack of them that runs as batched products.

It is ordinary torch, which can be traced, exported, compiled and differentiated twice.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from onstage_learner.models.torch_state import quickest_type
from onstage_protos.data.policy import MAX_POLICY_BYTES
from onstage_protos.runtime.errors import InputError

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": nn.functional.elu,
}
IN_PLACE_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "elu": nn.functional.elu_,
}


class MLP(nn.Module):
    """A multi-layer perceptron whose initial weights come from a seeded generator.

    It is an ordinary torch module, so it can be traced, exported and compiled. The last layer has
    no activation. The keyword-only arguments are internal, and may change.

    Args:
        sizes: The number of inputs, the size of each hidden layer, and the number of outputs.
        activation: `"tanh"`, `"relu"` or `"elu"`.
        last_gain: The gain of the last layer's orthogonal initialization. The other layers use
            sqrt(2). With None, all layers are initialized as `torch.nn.Linear` is.
        generator: The random generator that `AlgorithmSettings.build` receives.
        members: Makes the module a stack of this many networks, each with its own weights.
        inner: The dtype in which a stack multiplies between hidden layers, where nearly all its
            time goes. The weights, the inputs and the outputs stay float32.
        layer_norm: Whether a stack applies LayerNorm, with no weights, before each activation.

    Attributes:
        types: The dtype in which a stack multiplies, for each layer.

    Raises:
        InputError: If the activation is unknown, or the network is too large.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        last_gain: float | None,
        generator: torch.Generator,
        *,
        members: int | None = None,
        inner: torch.dtype = torch.float32,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        require_small_enough(sizes, members or 1)
        if activation not in _ACTIVATIONS:
            raise InputError(
                f"an MLP's activation must be one of {', '.join(_ACTIVATIONS)}, not {activation!r}"
            )
        self.activation, self.members, self.layer_norm = activation, members, layer_norm
        self.types = [inner] * (len(sizes) - 2) + [torch.float32]
        self.types[0] = torch.float32
        self._names = [(f"weight{i}", f"bias{i}") for i in range(len(sizes) - 1)]
        for i, (inputs, outputs) in enumerate(pairwise(sizes)):
            weight = torch.empty((members, inputs, outputs) if members else (outputs, inputs))
            bias = torch.zeros((members, 1, outputs) if members else (outputs,))
            if last_gain is None:
                bound = inputs**-0.5
                weight.uniform_(-bound, bound, generator=generator)
                bias.uniform_(-bound, bound, generator=generator)
            else:
                gain = last_gain if i == len(sizes) - 2 else math.sqrt(2)
                for matrix in weight if members else [weight]:
                    make_orthogonal(matrix, gain, generator)
            self.register_parameter(f"weight{i}", nn.Parameter(weight))
            self.register_parameter(f"bias{i}", nn.Parameter(bias))

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Returns each layer's `[outputs, inputs]` weight and `[outputs]` bias.

        In a stack, the shapes are `[members, inputs, outputs]` and `[members, 1, outputs]`.
        """
        return [(getattr(self, weight), getattr(self, bias)) for weight, bias in self._names]

    def forward(self, x: Tensor) -> Tensor:
        """Runs the network.

        Args:
            x: `[..., inputs]`, or `[members, B, inputs]` for a stack. If `x` is bfloat16, a single
                network computes its first hidden layer in bfloat16.

        Returns:
            `[..., outputs]`.
        """
        if self.members:
            return self.forward_parts(x)
        *hidden, last = self.layers()
        for weight, bias in hidden:
            if isinstance(x, Tensor) and x.dtype == torch.bfloat16:  # A trace has no tensors.
                x = nn.functional.linear(x, weight.bfloat16()) + bias
            else:
                x = nn.functional.linear(x, weight, bias)
            x = _ACTIVATIONS[self.activation](x)
        return nn.functional.linear(x, *last)

    def forward_parts(self, *parts: Tensor) -> Tensor:
        """Runs a stack on inputs that are given in parts, each `[members, B, some inputs]`.

        Autograd then works out the gradients of only the parts that need one. Given inputs for
        fewer members than it has, the stack runs only its first members.
        """
        layers, count = self.layers(), parts[0].shape[0]
        if count != self.members:
            layers = [(weight[:count], bias[:count]) for weight, bias in layers]
        if set(self.types) != {torch.float32}:
            parts = tuple(part.to(self.types[0]) for part in parts)
            typed = zip(layers, self.types, strict=True)
            layers = [(weight.to(dtype), bias.to(dtype)) for (weight, bias), dtype in typed]
        weight, bias = layers[0]
        weights = weight.split([part.shape[2] for part in parts], 1) if parts[1:] else [weight]
        x = torch.baddbmm(bias, parts[0], weights[0])
        for part, weight in zip(parts[1:], weights[1:], strict=True):
            x.baddbmm_(part, weight)
        for weight, bias in layers[1:]:
            if self.layer_norm:
                x = nn.functional.layer_norm(x, x.shape[-1:])
            x = IN_PLACE_ACTIVATIONS[self.activation](x)
            x = torch.baddbmm(bias, x.to(weight.dtype), weight)
        return x


def through_activation(activation: str, at_output: Tensor, output: Tensor) -> Tensor:
    """The gradient at an activation's input, for a backward pass by hand. It writes over the one
    at its output.
    """
    aten = torch.ops.aten
    if activation == "tanh":
        return aten.tanh_backward.grad_input(at_output, output, grad_input=at_output)
    if activation == "relu":
        return aten.threshold_backward.grad_input(at_output, output, 0, grad_input=at_output)
    return at_output.addcmul_(at_output, output.clamp(max=0))


def inner_type(precision: str, hidden: Sequence[int], device: torch.device) -> torch.dtype:
    """`auto` takes bfloat16 where it pays: for wide layers, on a CPU that multiplies in it."""
    is_wide = min(hidden, default=0) >= 128
    return quickest_type(precision, device) if is_wide or precision != "auto" else torch.float32


def require_small_enough(sizes: Sequence[int], members: int, setting: str = "hidden") -> None:
    size = 4 * members * sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
    if size > MAX_POLICY_BYTES // 2:
        raise InputError(
            f"a network of widths {list(sizes)} takes {size >> 20} MiB, and the limit is "
            f"{MAX_POLICY_BYTES >> 21} MiB. Lower algo.{setting}"
        )


def make_orthogonal(matrix: Tensor, gain: float, generator: torch.Generator) -> None:
    if min(matrix.shape) <= 1024:
        nn.init.orthogonal_(matrix, gain, generator)
    else:  # Factorizing would take minutes, and a random matrix this wide is as good.
        matrix.normal_(0, gain / math.sqrt(max(matrix.shape)), generator=generator)
