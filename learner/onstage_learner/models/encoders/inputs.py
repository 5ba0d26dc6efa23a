"""What an encoder is given: observations as Stable-Baselines3 gives them, and their space."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from onstage_learner.models.packed_rows import as_floats, is_frame, is_packed, packed_size
from onstage_protos.data.graph.builder import GraphBuilder
from onstage_protos.data.graph.layers import OBSERVATION_CLIP
from onstage_protos.data.spaces import Array, Space

_EXACT_IN_FLOAT32 = 1 << 24


def needs_standardizing(part: Space) -> bool:
    """Whether an encoder gets the part scaled by running statistics, and not as it is.

    Whole numbers may be indices, and floats within [-1, 1] have been scaled already.
    """
    if part.kind != "box" or part.is_image:
        return False
    largest = np.abs(_bounds(part)).max(initial=0)
    if np.dtype(part.dtype).kind != "f":
        return bool(largest > _EXACT_IN_FLOAT32)
    is_picture = len(part.shape) >= 3
    return bool(largest > 1) or (part.is_wide and not is_picture)


def gymnasium_space(space: Space, normalize: bool) -> spaces.Space[Any]:
    """The space of what the encoder gets, before images are scaled and choices made one-hot."""
    if space.kind in ("dict", "tuple"):
        parts = [gymnasium_space(part, normalize) for part in space.parts]
        keyed: Any = list(zip(space.keys, parts, strict=True))
        return spaces.Dict(keyed) if space.kind == "dict" else spaces.Tuple(parts)
    if space.kind == "binary":
        return spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
    if space.kind == "discrete" and not space.shape:
        return spaces.Discrete(space.counts[0], start=space.starts[0])
    if space.kind == "discrete":
        counts, starts = (
            np.reshape(space.counts, space.shape),
            np.reshape(space.starts, space.shape),
        )
        return spaces.MultiDiscrete(counts, start=starts)
    if space.is_image:
        height, width, channels = space.shape
        shape = (channels, height, width) if _is_channel_last(space) else space.shape
        return spaces.Box(0, 255, shape, np.uint8)
    if normalize and needs_standardizing(space):
        return spaces.Box(-OBSERVATION_CLIP, OBSERVATION_CLIP, space.shape, np.float32)
    dtype: Any = np.float32 if needs_standardizing(space) else space.dtype
    with np.errstate(over="ignore"):
        low, high = _bounds(space).reshape(2, *space.shape).astype(dtype)
    return spaces.Box(np.asarray(low), np.asarray(high), space.shape, dtype)


def unflatten(
    space: Space, rows: Tensor, channels_last: bool = False, frames_as: torch.dtype = torch.float32
) -> Any:
    """[B, size] floats or packed rows, from the normalizer, to a tensor or a dict or tuple of them.

    Args:
        channels_last: whether images have that memory format. Their axes are the same either way.
        frames_as: the type that the frames in packed rows get.
    """
    leaves, packed = [leaf for _, leaf in space.leaves()], is_packed(rows)
    sizes = [packed_size(leaf) if packed else leaf.size for leaf in leaves]
    pieces = rows.split(sizes, dim=1) if len(sizes) > 1 else [rows]
    tensors = []
    for leaf, x in zip(leaves, pieces, strict=True):
        if packed and not is_frame(leaf):
            x = as_floats(x)
        if _has_other_axes(leaf):
            x = x.reshape(x.shape[0], *leaf.shape)
        if leaf.is_image and _is_channel_last(leaf):
            x = x.permute(0, 3, 1, 2)
        layout = torch.channels_last if channels_last and leaf.is_image else torch.contiguous_format
        if is_packed(x):
            x = x.contiguous(memory_format=layout).to(frames_as)
            tensors.append(x.div_(255) if leaf.is_image else x)
        else:  # A copy, since the encoder may write into it or call `view` on it.
            tensors.append(x.clone(memory_format=layout))
    return _assemble(space, iter(tensors))


def _assemble(space: Space, tensors: Iterator[Tensor]) -> Any:
    if space.kind not in ("dict", "tuple"):
        return next(tensors)
    parts = [_assemble(part, tensors) for part in space.parts]
    return dict(zip(space.keys, parts, strict=True)) if space.kind == "dict" else tuple(parts)


def add_unflatten(builder: GraphBuilder, space: Space, rows: str) -> list[str]:
    """As `unflatten`, in a graph. It gives the leaves in order."""
    values, start = [], 0
    for _, leaf in space.leaves():
        x = rows
        if leaf.size < space.size:
            x = builder.op("Slice", rows, [start], [start + leaf.size], [1])
        if _has_other_axes(leaf):
            x = builder.op("Reshape", x, [0, *leaf.shape])
        if leaf.is_image and _is_channel_last(leaf):
            x = builder.op("Transpose", x, perm=[0, 3, 1, 2])
        values.append(x)
        start += leaf.size
    return values


def _has_other_axes(part: Space) -> bool:
    """Whether an encoder gets it in another shape than [B, size]."""
    return part.kind != "discrete" and len(part.shape) != 1


def some_values(part: Space, normal: Array, random: np.random.Generator) -> Array:
    """[rows, size] that the part can have, as `flatten` gives them, from as many normal numbers."""
    if part.kind == "discrete":
        hot = [random.integers(n, size=(len(normal), 1)) == np.arange(n) for n in part.counts]
        return np.concatenate(hot, axis=1)
    if part.kind == "binary":
        return normal > 0
    low, high = _bounds(part).clip(-_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT32)
    if np.dtype(part.dtype).kind == "f":
        return normal.clip(low, high)
    return (low + (high - low) * (np.tanh(normal) + 1) / 2).round()


def _is_channel_last(image: Space) -> bool:
    """As Stable-Baselines3 has it: unless the first axis is the smallest."""
    return int(np.argmin(image.shape)) != 0


def _bounds(box: Space) -> Array:
    """[2, elements]: the least and the greatest of each."""
    dtype = np.dtype(box.dtype)
    if dtype.kind == "f":
        widest = (-np.inf, np.inf)
    else:
        widest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rows = [
        np.resize(
            [otherwise if bound is None else bound for bound in given or [None]], box.elements
        )
        for given, otherwise in zip((box.least, box.greatest), widest, strict=True)
    ]
    return np.array(rows, np.float64)
