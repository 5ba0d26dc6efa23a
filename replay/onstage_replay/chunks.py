"""NumPy arrays to and from Reverb's chunks."""

from collections.abc import Mapping, Sequence
from typing import Any

import cramjam
import numpy as np
from numpy.typing import ArrayLike, NDArray

from onstage_replay import reverb_pb2

# TensorFlow's DataType enum.
_DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    9: "int64",
    10: "bool",
    17: "uint16",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
_CODES = {np.dtype(name): code for code, name in _DTYPES.items()}


def insert_request(
    table: str, first_key: int, columns: Sequence[NDArray[Any]], priority: ArrayLike
) -> reverb_pb2.InsertRequest:
    """One item per row of `columns`, which are [items, time, ...], each with a chunk of its own."""
    steps = columns[0].shape[1]
    # The items differ only in keys and contents, and copying a message is far quicker than
    # building one.
    chunk = reverb_pb2.Chunk(tensor_count=len(columns))
    chunk.range.end = steps - 1
    item = reverb_pb2.Item(table=table)
    for index, column in enumerate(columns):
        tensor = chunk.data.tensors.add(dtype=_CODES[column.dtype])
        for size in column.shape[1:]:
            tensor.shape.dim.add(size=size)
        chunk.uncompressed_size += column[0].nbytes
        item.trajectory.columns.add().slices.add(length=steps, index=index)

    count = len(columns[0])
    request = reverb_pb2.InsertRequest(chunks=[chunk] * count, items=[item] * count)
    priorities = np.broadcast_to(priority, count).tolist()
    for row, (chunk, item) in enumerate(zip(request.chunks, request.items, strict=True)):
        chunk.key = chunk.range.episode_id = item.key = key = first_key + row
        item.priority = priorities[row]
        tensors, slices = chunk.data.tensors, item.trajectory.columns
        for index, column in enumerate(columns):
            tensors[index].content = bytes(cramjam.snappy.compress_raw(column[row].tobytes()))
            slices[index].slices[0].chunk_key = key
    return request


def read_columns(
    item: reverb_pb2.Item, chunks: Mapping[int, reverb_pb2.Chunk]
) -> list[NDArray[Any]]:
    """An item's columns, each [time, ...]. Raises ValueError if the chunks do not hold them."""
    columns = []
    try:
        for column in item.trajectory.columns:
            parts = [
                _read_tensor(chunks[part.chunk_key], part.index)[part.offset :][: part.length]
                for part in column.slices
            ]
            whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
            columns.append(whole[0] if column.squeeze else whole)
    except (LookupError, cramjam.DecompressionError) as error:
        raise ValueError(f"item {item.key} can't be read: {error!r}") from None
    return columns


def _read_tensor(chunk: reverb_pb2.Chunk, index: int) -> NDArray[Any]:
    tensor = chunk.data.tensors[index]
    array = np.frombuffer(cramjam.snappy.decompress_raw(tensor.content), _DTYPES[tensor.dtype])
    array = array.reshape([dim.size for dim in tensor.shape.dim])
    if chunk.delta_encoded and array.dtype.kind in "iu" and array.ndim > 1:
        return array.cumsum(axis=0, dtype=array.dtype)
    return array
