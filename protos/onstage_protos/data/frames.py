"""Lossless packing of the images in a snippet: each distinct frame once, and compressed.

An actor packs its snippets, and they stay packed through the gateway, Reverb and saved replay,
until the feed gives them to an algorithm. Repeats are found by their content, so it makes no
difference who stacked the frames, how many, or with what padding.

A batch of packed snippets is a structured array like any other, in which each image column holds
one `bytes` object per snippet. A run with no images has nothing to pack, and its arrays pass
through these functions untouched.
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import cramjam
import numpy as np
from numpy.typing import DTypeLike, NDArray

Shape = tuple[int, ...]

_LEAST_IMAGE_BYTES = 1024
"""A smaller observation costs less to copy than to pack."""
_LEAST_FRAME_BYTES = 64
_MOST_AXES = 64
_ZSTD_LEVEL = 1
_INDEX = np.dtype("<u4")


class _Layout(NamedTuple):
    """How a column of [T + 1, *observation] divides into frames.

    Each channel counts as a frame, unless the observation is a stack of images with channels.
    """

    stacks: int
    depth: int
    """Frames in each stack."""
    frame_bytes: int
    channels_last: bool


def _layout(shape: Shape) -> _Layout:
    stacks, *image = shape
    size = math.prod(image)
    # As in Stable-Baselines3, an image's channels are the shorter of its first and last axes.
    channels_last = len(image) == 3 and image[-1] < image[0]
    depth = image[-1] if channels_last else image[0]
    if len(image) < 3 or size // depth < _LEAST_FRAME_BYTES:
        return _Layout(stacks, 1, size, channels_last=False)
    return _Layout(stacks, depth, size // depth, channels_last)


def is_image(dtype: DTypeLike, shape: Shape) -> bool:
    """Whether an observation's column of [T + 1, *observation] is one that is packed."""
    is_large = len(shape) > 2 and math.prod(shape[1:]) >= _LEAST_IMAGE_BYTES
    return is_large and np.dtype(dtype) == np.uint8


# One snippet's column


def _header(shape: Shape) -> bytes:
    return struct.pack(f"<{1 + len(shape)}I", len(shape), *shape)


def pack_frames(column: NDArray[np.uint8]) -> bytes:
    """Packs one snippet's [T + 1, *observation] images, as docs/formats.md describes."""
    stacks, depth, frame_bytes, channels_last = _layout(column.shape)
    frames = np.moveaxis(column, -1, 1) if channels_last else column
    numbers: dict[bytes, int] = {}
    index = [
        numbers.setdefault(frame.tobytes(), len(numbers))
        for frame in frames.reshape(stacks * depth, frame_bytes)
    ]
    content = b"".join([np.array(index, _INDEX).tobytes(), *numbers])
    compressed = cramjam.zstd.compress(content, level=_ZSTD_LEVEL)
    return b"".join([_header(column.shape), struct.pack("<I", len(numbers)), compressed])


def shape_of(packed: bytes) -> Shape:
    """The shape that packed frames claim to have. Raises ValueError if they have none."""
    axes = int.from_bytes(packed[:4], "little")
    if axes > _MOST_AXES or len(packed) < 4 * (1 + axes):
        raise ValueError("its frames have no shape")
    return struct.unpack_from(f"<{axes}I", packed, 4)


def _decompress(packed: bytes, shape: Shape) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """The [stacks, depth] numbers of the frames, and the [frames, bytes] that they refer to."""
    stacks, depth, frame_bytes, _ = _layout(shape)
    header = _header(shape)
    start = len(header) + 4
    if not packed.startswith(header) or len(packed) <= start:
        raise ValueError(f"its frames are not of the shape {list(shape)}")
    (count,) = struct.unpack_from("<I", packed, len(header))
    if not 0 < count <= stacks * depth:
        raise ValueError(f"it has {count} frames, in {stacks} stacks of {depth}")
    index_bytes = stacks * depth * _INDEX.itemsize
    size = index_bytes + count * frame_bytes
    if len(packed) - start > size + size // 128 + 128:  # More than Zstandard ever adds.
        raise ValueError("its frames are larger packed than they would be whole")
    content = np.empty(size, np.uint8)
    try:
        complete = cramjam.zstd.decompress_into(packed[start:], content) == size
    except cramjam.DecompressionError:
        complete = False
    if not complete:
        raise ValueError(f"its frames do not decompress to {size} bytes")
    index = content[:index_bytes].view(_INDEX).reshape(stacks, depth)
    if index.max() >= count:
        raise ValueError("a stack has a frame that is not there")
    return index, content[index_bytes:].reshape(count, frame_bytes)


def check_frames(packed: bytes, shape: Shape) -> None:
    """Raises ValueError unless they unpack to `shape`, which also bounds what is allocated."""
    _decompress(packed, shape)


def unpack_frames(packed: bytes, out: NDArray[np.uint8]) -> None:
    """Writes one snippet's [T + 1, *observation] images to `out`, which must be contiguous."""
    stacks, depth, frame_bytes, channels_last = _layout(out.shape)
    index, frames = _decompress(packed, out.shape)
    if channels_last:
        pixels = out.reshape(stacks, frame_bytes, depth)
        for channel in range(depth):
            pixels[:, :, channel] = frames[index[:, channel]]
    else:
        # The default mode would go through a buffer. The numbers are known to be in range.
        frames.take(index, axis=0, out=out.reshape(stacks, depth, frame_bytes), mode="clip")


# Batches of snippets


def unpack_column(rows: Sequence[bytes]) -> NDArray[np.uint8]:
    """[B, T + 1, *observation], from packed frames that have been checked to be of one shape."""
    column = np.empty((len(rows), *shape_of(rows[0])), np.uint8)
    for packed, out in zip(rows, column, strict=True):
        unpack_frames(packed, out)
    return column


@functools.lru_cache(64)
def image_columns(dtype: np.dtype[Any]) -> tuple[str, ...]:
    """The names of the columns that `pack` would pack."""
    observations = [name for name in dtype.names or () if name.startswith("obs.")]
    return tuple(name for name in observations if is_image(dtype[name].base, dtype[name].shape))


def packed_columns(dtype: np.dtype[Any]) -> list[str]:
    """The names of the columns that are packed already."""
    if not dtype.hasobject:
        return []
    return [name for name in dtype.names or () if dtype[name].hasobject]


def packed_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of such snippets once they are packed."""
    if not (images := image_columns(dtype)):
        return dtype
    columns = [(name, object if name in images else dtype[name]) for name in dtype.names or ()]
    return np.dtype(columns, align=True)


def pack(snippets: NDArray[Any]) -> NDArray[Any]:
    """Packs the image columns. Snippets that are packed already are returned as they are."""
    if not (images := image_columns(snippets.dtype)):
        return snippets
    packed = np.zeros(len(snippets), packed_dtype(snippets.dtype))
    for name in snippets.dtype.names or ():
        column = snippets[name]
        packed[name] = [pack_frames(row) for row in column] if name in images else column
    return packed


def unpack(packed: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Undoes `pack` for snippets of `dtype`. If that is itself packed, so is the result."""
    if not (images := image_columns(dtype)):
        return packed
    snippets = np.empty(len(packed), dtype)
    for name in dtype.names or ():
        if name in images:
            for frames, out in zip(packed[name], snippets[name], strict=True):
                unpack_frames(frames, out)
        else:
            snippets[name] = packed[name]
    return snippets


def sizes_of(snippets: NDArray[Any]) -> NDArray[np.int64]:
    """[B]: the bytes that each snippet takes, with any packed frames."""
    sizes = np.full(len(snippets), snippets.itemsize, np.int64)
    for name in packed_columns(snippets.dtype):
        sizes += np.fromiter(map(len, snippets[name]), np.int64)
    return sizes


def size_of(snippets: NDArray[Any]) -> int:
    """The bytes that a batch takes, with any packed frames."""
    return int(sizes_of(snippets).sum()) if snippets.dtype.hasobject else snippets.nbytes
