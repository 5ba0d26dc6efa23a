"""An MLP stack's backward pass, written out. Autograd takes over at any encoder in front of it.

A name such as `at_outputs` is the gradient of the loss with respect to `outputs`.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onstage_learner.models.mlp import IN_PLACE_ACTIVATIONS, MLP, through_activation


class Layer(NamedTuple):
    """What the backward pass needs from one layer's forward pass."""

    inputs: Tensor
    weight: Tensor


class Backprop:
    """Runs an MLP stack forward and backward, with autograd off."""

    def __init__(self, stack: MLP, encoder_parameters: Iterable[nn.Parameter] = ()) -> None:
        self._encoder_parameters = list(encoder_parameters)
        self._layers = stack.layers()
        self._members, self._types, self._activation = stack.members, stack.types, stack.activation
        parameters = list(stack.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        self._gradient = parameters[0].new_empty(sum(sizes))
        parts = zip(self._gradient.split(sizes), parameters, strict=True)
        views = [part.view_as(parameter) for part, parameter in parts]
        self._layer_gradients = list(zip(views[::2], views[1::2], strict=True))
        self._by_parameter = dict(zip(parameters, views, strict=True))

    def forward(self, x: Tensor) -> tuple[Tensor, list[Layer]]:
        """The stack's [members, B, outputs], and the trace that the backward pass takes."""
        layers, count = self._layers, x.shape[0]
        if count != self._members:
            layers = [(weight[:count], bias[:count]) for weight, bias in layers]
        trace: list[Layer] = []
        for (weight, bias), dtype in zip(layers[:-1], self._types, strict=False):
            if dtype != torch.float32:
                x, weight, bias = x.to(dtype), weight.to(dtype), bias.to(dtype)
            trace.append(Layer(x, weight))
            x = IN_PLACE_ACTIVATIONS[self._activation](torch.baddbmm(bias, x, weight))
        x = x.float()
        weight, bias = layers[-1]
        trace.append(Layer(x, weight))
        return _product(x, weight).add_(bias), trace

    def parameter_gradient(self, trace: list[Layer], at_outputs: Tensor) -> Tensor:
        """The gradient of all parameters, as one vector, which the next call overwrites."""
        self._fill_gradient(trace, self._backward(trace, at_outputs))
        return self._gradient

    def gradients_with_encoders(
        self, trace: list[Layer], at_outputs: Tensor, features: Tensor
    ) -> dict[nn.Parameter, Tensor | None]:
        """By parameter, the stack's and the encoders'. `features` were the stack's first inputs."""
        at_products = self._backward(trace, at_outputs)
        self._fill_gradient(trace, at_products)
        gradients: dict[nn.Parameter, Tensor | None] = dict(self._by_parameter)
        trained = [parameter for parameter in self._encoder_parameters if parameter.requires_grad]
        if trained and features.requires_grad:
            weight = trace[0].weight[:, : features.shape[-1]]
            at_features = _product(at_products[0], weight.mT).float().sum_to_size(features.shape)
            found = torch.autograd.grad(features, trained, at_features, allow_unused=True)
            gradients.update(zip(trained, found, strict=True))
        return gradients

    def _fill_gradient(self, trace: list[Layer], at_products: list[Tensor]) -> None:
        for i, (at_weight, at_bias) in enumerate(self._layer_gradients):
            inputs, at_product = trace[i].inputs, at_products[i]
            if at_product.dtype == at_weight.dtype and min(at_product.shape[1:]) > 1:
                torch.bmm(inputs.mT, at_product, out=at_weight)
                torch.sum(at_product, dim=1, keepdim=True, out=at_bias)
            else:
                at_weight.copy_(_product(inputs.mT, at_product))
                at_bias.copy_(at_product.sum(dim=1, keepdim=True))

    def input_gradient(self, trace: list[Layer], at_outputs: Tensor, last: int) -> Tensor:
        """[members, B, last]: the gradient of the `last` inputs."""
        at_first_product = self._backward(trace, at_outputs)[0]
        return torch.bmm(trace[0].weight[:, -last:], at_first_product.mT).mT.float()

    def _backward(self, trace: list[Layer], gradient: Tensor) -> list[Tensor]:
        """From the gradient at the outputs, the gradient at each layer's product."""
        at_products = [gradient]
        for layer, previous in pairwise(reversed(trace)):
            gradient = _product(gradient, layer.weight.mT)
            gradient = through_activation(self._activation, gradient, layer.inputs)
            if gradient.dtype != previous.inputs.dtype:
                gradient = gradient.to(previous.inputs.dtype)
            at_products.append(gradient)
        return at_products[::-1]


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. A CPU's library takes several times as long for a narrow result as for a flat one."""
    members, inner, width = b.shape
    if inner == 1:
        return a * b
    if width == 1:
        return torch.bmm(b.reshape(members, 1, inner), a.mT).view(members, -1, 1)
    return torch.bmm(a, b)
