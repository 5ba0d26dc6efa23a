"""Which arrays of an observation are images, and which layers suit each. It needs no torch."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field

from onstage_protos.data.spaces import Space
from onstage_protos.runtime.settings import Settings, elsewhere

_SHORTEST_GRID, _SHORTEST_PICTURE = 5, 16
_MOST_OBLONG = 4
"""A longer array of two axes is more likely a table, such as a stack of vectors."""
_MOST_POSITIONS = 128
"""In the last feature map of a large image, to which the linear layer's size is proportional."""

Layer = tuple[int, int, int]
"""A convolution's channels, kernel and stride."""

_Size = Annotated[int, Field(gt=0, le=4096, strict=True)]


class CNNSettings(Settings):
    """`algo.model_kwargs` for the built-in encoder. What is not given follows each image's size."""

    layers: tuple[tuple[_Size, _Size, _Size], ...] | None = Field(
        None,
        min_length=1,
        max_length=16,
        description="The convolutions, each as `[channels, kernel, stride]`, with no padding. "
        "`null` chooses them from the image's size.",
    )
    width: int | None = Field(
        None,
        ge=0,
        le=16384,
        description="Size of the linear layer after the convolutions. 0 leaves the layer out. "
        "`null` chooses the size from the image's size.",
        json_schema_extra=elsewhere("features_dim", "cnn_output_dim"),
    )


class Layout(NamedTuple):
    """An array as an image. Stacked frames count as more channels.

    Attributes:
        axes: the array's axes, in the order: those of channels, the height's, the width's.
    """

    channels: int
    height: int
    width: int
    axes: tuple[int, ...]

    @property
    def side(self) -> int:
        return min(self.height, self.width)


def layout_of(shape: Sequence[int]) -> Layout | None:
    """For [H, W], for [H, W, C] and [C, H, W], and for a stack of either of those two."""
    if not 2 <= len(shape) <= 4:
        return None
    axes = list(range(len(shape)))
    if len(shape) > 2 and _is_channel_last(*shape[-3:]):
        axes.insert(-2, axes.pop())
    *channels, height, width = (shape[axis] for axis in axes)
    return Layout(math.prod(channels), height, width, tuple(axes))


def _is_channel_last(first: int, second: int, third: int) -> bool:
    """A grid may have more channels than rows, so a square goes before the smallest axis."""
    if first == second or second == third:
        return first == second
    return first > min(second, third)


def looks_like_image(shape: Sequence[int], dtype: DTypeLike, low: float, high: float) -> bool:
    """Whether an array with those bounds is a picture or a grid, and not just a table."""
    if (layout := layout_of(shape)) is None:
        return False
    is_float = np.dtype(dtype).kind == "f"
    in_unit_range = low >= 0 and high <= 1
    if len(shape) > 2:
        has_cells = in_unit_range or not is_float
        return layout.side >= (_SHORTEST_GRID if has_cells else _SHORTEST_PICTURE)
    has_pixels = in_unit_range or np.dtype(dtype) == np.uint8
    return has_pixels and layout.side >= max(_SHORTEST_PICTURE, max(shape) / _MOST_OBLONG)


def has_image(space: Space) -> bool:
    for _, part in space.leaves():
        if part.kind == "binary" and looks_like_image(part.shape, bool, 0, 1):
            return True
        if part.kind == "box" and looks_like_image(part.shape, part.dtype, *_range(part)):
            return True
    return False


def _range(box: Space) -> tuple[float, float]:
    if box.dtype == "bool":
        return 0, 1
    lows = [-math.inf if bound is None else bound for bound in box.least]
    highs = [math.inf if bound is None else bound for bound in box.greatest]
    return min(lows, default=-math.inf), max(highs, default=math.inf)


def usual_network(image: Layout) -> tuple[list[Layer], int]:
    """The convolutions for an image of that size, and the width of the linear layer after them."""
    if image.side < 16:  # MinAtar's (Young and Tian, 2019).
        return [(16, min(3, image.side), 1)], 128
    if image.side < 32:
        return [(16, 4, 2), (32, 3, 1)], 128
    if image.side < 60:  # The next one, at half the resolution and half the width.
        return [(16, 4, 2), (32, 4, 2), (32, 3, 1)], 256
    layers = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # Mnih et al., 2015.
    while math.prod(size := size_after(image, layers)) > _MOST_POSITIONS and min(size) >= 3:
        layers.append((64, 3, 2))
    return layers, 512


def size_after(image: Layout, layers: Sequence[Layer]) -> tuple[int, int]:
    """The height and the width of the last feature map. Raises ValueError if there is none."""
    height, width = image.height, image.width
    for number, (_, kernel, stride) in enumerate(layers, 1):
        if kernel > min(height, width):
            raise ValueError(
                f"convolution {number} of algo.model_kwargs.layers has a kernel of {kernel}, and "
                f"its input is only {height} x {width}. Use smaller kernels or strides"
            )
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return height, width
