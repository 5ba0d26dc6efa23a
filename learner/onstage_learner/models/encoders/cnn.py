"""The built-in encoder for images. It is given what a user's encoder is given.

Beside each `forward` is an `add_to`, which writes the same function as ONNX, so that a run does not
wait for torch's exporter. The start-up check holds the two equal.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from onstage_learner.models.encoders.background import Background
from onstage_learner.models.encoders.images import (
    Layer,
    Layout,
    layout_of,
    looks_like_image,
    size_after,
    usual_network,
)
from onstage_protos.data.graph.layers import PolicyBuilder
from onstage_protos.data.policy import MAX_POLICY_BYTES
from onstage_protos.runtime.errors import InputError

_SHORTEST_WITHOUT_CODES = 32
_CODES_END = 31.5
"""An image with a shorter side than the first, and no value past the second, holds codes."""
_USUAL_CODE = 4


class CNN(nn.Module):
    """Convolutions and a linear layer for each image, and the other parts beside their features.

    Args:
        layers: each convolution's channels, kernel and stride. By default they follow the image.
        width: of the linear layer, or 0 for none.
    """

    channels_last = True

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        layers: Sequence[Layer] | None = None,
        width: int | None = None,
    ) -> None:
        super().__init__()
        leaves = list(_leaves(observation_space))
        images = [_looks_like_image(leaf) for leaf in leaves]
        if not any(images):  # It has been asked for by name, so a board of any kind will do.
            images = [_is_array(leaf) and layout_of(leaf.shape) is not None for leaf in leaves]
        self.parts = nn.ModuleList(
            Convolutions(leaf, layers, width) if is_image else Numbers(leaf)
            for leaf, is_image in zip(leaves, images, strict=True)
        )

    def forward(self, obs: Any) -> Tensor:
        features = [part(x) for part, x in zip(self.parts, _leaves(obs), strict=True)]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def add_to(self, builder: PolicyBuilder, name: str, leaves: Sequence[str]) -> str:
        parts: Any = self.parts
        return builder.join(
            [parts[i].add_to(builder, f"{name}.parts.{i}", x) for i, x in enumerate(leaves)]
        )


class Convolutions(nn.Module):
    """From one image to its features, with ReLU after each layer."""

    def __init__(self, space: Any, layers: Sequence[Layer] | None, width: int | None) -> None:
        super().__init__()
        image = layout_of(space.shape)
        assert image is not None
        usual_layers, usual_width = usual_network(image)
        layers, width = layers or usual_layers, usual_width if width is None else width
        self.image: Layout = image
        self.scale = Scale(space, image)
        is_picture = image.side >= _SHORTEST_WITHOUT_CODES
        self.background = Background(image) if is_picture else None
        self.convolutions, channels = nn.ModuleList(), image.channels
        for outputs, kernel, stride in layers:
            _require_small_enough(channels * outputs * kernel**2)
            self.convolutions.append(_for_relu(nn.Conv2d(channels, outputs, kernel, stride)))
            channels = outputs
        features = channels * int(np.prod(size_after(image, layers)))
        _require_small_enough(features * width)
        self.linear = _for_relu(nn.Linear(features, width)) if width else None

    def forward(self, x: Tensor) -> Tensor:
        image = self.image
        # With the channels last in memory, a CPU's convolutions are nearly twice as quick.
        *channel_axes, height_axis, width_axis = (1 + axis for axis in image.axes)
        x = self.scale(x).permute(0, height_axis, width_axis, *channel_axes)
        x = x.reshape(-1, image.height, image.width, image.channels).contiguous()
        x = (self.background(x) if self.background else x).permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            x = _convolve(convolution, x).relu_()
        x = x.permute(0, 2, 3, 1).flatten(1)
        return self.linear(x).relu_() if self.linear else x

    def add_to(self, builder: PolicyBuilder, name: str, x: str) -> str:
        image, op = self.image, builder.op

        def weights(layer: str) -> list[str]:
            return [builder.weight(f"{name}.{layer}.{kind}") for kind in ("weight", "bias")]

        x = self.scale.add_to(builder, x, len(image.axes))
        x = op("Transpose", x, perm=[0, *(1 + axis for axis in image.axes)])
        x = op("Reshape", x, [0, image.channels, image.height, image.width])
        if self.background:
            x = self.background.add_to(builder, f"{name}.background", x)
        convolutions: Any = self.convolutions
        for i, convolution in enumerate(convolutions):
            x = op("Relu", op("Conv", x, *weights(f"convolutions.{i}"), strides=convolution.stride))
        x = op("Flatten", op("Transpose", x, perm=[0, 2, 3, 1]))
        return op("Relu", op("Gemm", x, *weights("linear"), transB=1)) if self.linear else x


class Scale(nn.Module):
    """Divides an image of whole numbers by their bound, unless they are a grid's small codes.

    MiniGrid's space says 0 to 255, as a picture's does, and its codes end at 10. So a small image
    is told by its own largest value.
    """

    def __init__(self, space: Any, image: Layout) -> None:
        super().__init__()
        bound = _whole_bound(space)
        self.unit = 255 if _comes_divided(space) else 1
        """What a value of 1, as it is given, was in the env."""
        self.for_pixels = self.unit / bound
        self.for_codes = self.unit / min(bound, _USUAL_CODE)
        self.may_hold_codes = image.side < _SHORTEST_WITHOUT_CODES and bound > _USUAL_CODE

    def forward(self, x: Tensor) -> Tensor:
        if self.may_hold_codes:
            largest = x.abs().amax(list(range(1, x.ndim)), keepdim=True)
            are_codes = largest < _CODES_END / self.unit
            return x * torch.where(are_codes, self.for_codes, self.for_pixels)
        return x if self.for_pixels == 1 else x * self.for_pixels

    def add_to(self, builder: PolicyBuilder, x: str, axes: int) -> str:
        op, for_pixels = builder.op, np.float32(self.for_pixels)
        if self.may_hold_codes:
            largest = op("ReduceMax", op("Abs", x), axes=range(1, 1 + axes))
            are_codes = op("Less", largest, np.float32(_CODES_END / self.unit))
            return op("Mul", x, op("Where", are_codes, np.float32(self.for_codes), for_pixels))
        return x if self.for_pixels == 1 else op("Mul", x, for_pixels)


class Numbers(nn.Module):
    """A part that is no image, flattened.

    Whole numbers come unnormalized, so they get their signed logarithm (Hafner et al., 2023).
    """

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.logarithm = _whole_bound(space) > 1

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(x.shape[0], -1)
        return x.sign() * x.abs().log1p() if self.logarithm else x

    def add_to(self, builder: PolicyBuilder, name: str, x: str) -> str:
        op, x = builder.op, builder.op("Flatten", x)
        if not self.logarithm:
            return x
        return op("Mul", op("Sign", x), op("Log", op("Add", op("Abs", x), np.float32(1))))


def _convolve(layer: Any, x: Tensor) -> Tensor:
    """`layer(x)`, with a quicker backward pass on a CPU, where a stride along the rows is slow.

    With the channels last in memory, neighbouring pixels can be taken as one with more channels.
    """
    stride = layer.stride[1]
    if stride == 1 or not x.is_cpu or x.shape[3] % stride or layer.kernel_size[1] % stride:
        return layer(x)

    def merged(pixels: Tensor) -> Tensor:
        rows = pixels.permute(0, 2, 3, 1).unflatten(2, (-1, stride))
        return rows.flatten(3).permute(0, 3, 1, 2)

    return nn.functional.conv2d(merged(x), merged(layer.weight), layer.bias, (stride, 1))


def _leaves(tree: Any) -> Iterator[Any]:
    """Of a space, or of a batch of its observations."""
    if isinstance(tree, spaces.Dict | dict):
        tree = tuple(tree.values())
    if isinstance(tree, spaces.Tuple | tuple):
        for part in tree:
            yield from _leaves(part)
    else:
        yield tree


def _is_array(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box | spaces.MultiBinary)


def _looks_like_image(space: Any) -> bool:
    if isinstance(space, spaces.Box) and space.low.size:
        return looks_like_image(space.shape, space.low.dtype, space.low.min(), space.high.max())
    return _is_array(space) and looks_like_image(space.shape, bool, 0, 1)


def _whole_bound(space: Any) -> int:
    """How far from 0 a Box's whole numbers may lie. For any other space it is 1."""
    if not (isinstance(space, spaces.Box) and space.low.dtype.kind in "iu"):
        return 1
    return max(1, -int(space.low.min(initial=0)), int(space.high.max(initial=0)))


def _comes_divided(space: Any) -> bool:
    """Whether an encoder is given it from 0 to 1, as Stable-Baselines3 gives an image."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def _for_relu(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    """He et al., 2015: the scale of orthogonal weights, without factorizing a large matrix."""
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def _require_small_enough(weights: int) -> None:
    if 4 * weights > MAX_POLICY_BYTES // 2:
        raise InputError(
            f"a layer takes {4 * weights >> 20} MiB, and the limit is {MAX_POLICY_BYTES >> 21} "
            "MiB. Lower algo.model_kwargs.width, or give its layers larger strides"
        )
