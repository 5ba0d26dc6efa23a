"""What a user's encoder is given: observations as Stable-Baselines3 gives them, and their space."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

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


def unflatten(space: Space, flat: Tensor) -> Any:
    """[B, size], as the normalizer gives it, to a tensor, or a dict or tuple of them."""
    sizes = [leaf.size for _, leaf in space.leaves()]
    return _assemble(space, iter(flat.split(sizes, dim=1) if len(sizes) > 1 else [flat]))


def _assemble(space: Space, pieces: Iterator[Tensor]) -> Any:
    if space.kind in ("dict", "tuple"):
        parts = [_assemble(part, pieces) for part in space.parts]
        return dict(zip(space.keys, parts, strict=True)) if space.kind == "dict" else tuple(parts)
    piece = next(pieces)
    if space.kind != "discrete" and len(space.shape) != 1:
        piece = piece.reshape(piece.shape[0], *space.shape)
    if space.is_image and _is_channel_last(space):
        piece = piece.permute(0, 3, 1, 2)
    # A copy, since the encoder may write into it or call `view` on it.
    return piece.clone(memory_format=torch.contiguous_format)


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
