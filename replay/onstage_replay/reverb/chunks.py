"""NumPy arrays to and from Reverb's chunks."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import cramjam
import numpy as np
from numpy.typing import ArrayLike, NDArray

from onstage_replay.reverb import reverb_pb2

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

Reader = Callable[[reverb_pb2.Item, Mapping[int, reverb_pb2.Chunk]], list[Any]]

LEAST_KEY = 1 << 56
"""Keys from here to 2^63 are nine-byte varints, so items of one shape serialize to one size."""

_WORTH_COMPRESSING = 0.7
# Placeholders, to be found in a serialized request. A table's name is UTF-8, so can't hold them.
_MARK_KEY = (1 << 63) - 1
_MARK_PRIORITY = b"\xfe" * 8
_MARK_CONTENT = b"\xfd"


class _Template(NamedTuple):
    """A serialized request for one item, and the offsets of the fields that vary."""

    data: NDArray[np.uint8]
    keys: list[int]
    priority: int
    contents: list[slice]


def insert_request(
    table: str, first_key: int, columns: Sequence[NDArray[Any]], priority: ArrayLike
) -> bytes:
    """One item per row of `columns`, which are [items, time, ...], each with a chunk of its own."""
    first = b"".join(column[0].tobytes() for column in columns)
    if len(_compressed(first)) > _WORTH_COMPRESSING * len(first):
        return _from_template(table, first_key, columns, priority)
    return _from_messages(table, first_key, columns, priority, _compressed)


def insert_request_of_bytes(
    table: str, first_key: int, rows: Sequence[bytes], priority: ArrayLike
) -> bytes:
    """One item per row, as one tensor of bytes. The rows may differ in length."""
    priorities = np.broadcast_to(priority, len(rows))
    requests = []
    for i, row in enumerate(rows):
        column = np.frombuffer(row, np.uint8).reshape(1, 1, -1)
        requests.append(_from_messages(table, first_key + i, [column], priorities[i], _compressed))
    return b"".join(requests)  # Protobuf reads them as one request.


def _compressed(data: bytes) -> bytes:
    return bytes(cramjam.snappy.compress_raw(data))


def _varints(numbers: ArrayLike, size: int) -> NDArray[np.uint8]:
    """[..., size]: seven bits to a byte, with the top bit set on all but the last."""
    places = np.arange(size)
    digits = np.asarray(numbers)[..., None] >> 7 * places & 0x7F
    return (digits | 0x80 * (places < size - 1)).astype(np.uint8)


def _placeholder_literal(data: bytes) -> bytes:
    """An uncompressed Snappy block of `len(data)` placeholder bytes."""
    size = len(data)
    header = _varints(size, -(-size.bit_length() // 7)).tobytes()
    return header + b"\xfc" + (size - 1).to_bytes(4, "little") + _MARK_CONTENT * size


@functools.lru_cache(32)
def _template(table: str, *kinds: tuple[np.dtype[Any], tuple[int, ...]]) -> _Template:
    row = [np.zeros((1, *shape), dtype) for dtype, shape in kinds]
    data = _from_messages(
        table, _MARK_KEY, row, np.frombuffer(_MARK_PRIORITY, "<f8"), _placeholder_literal
    )
    keys = [match.start() for match in re.finditer(_varints(_MARK_KEY, 9).tobytes(), data)]
    contents, end = [], 0
    for column in row:
        literal = _placeholder_literal(column.tobytes())
        end = data.index(literal, end) + len(literal)
        contents.append(slice(end - column.nbytes, end))
    return _Template(np.frombuffer(data, np.uint8), keys, data.index(_MARK_PRIORITY), contents)


def _from_template(
    table: str, first_key: int, columns: Sequence[NDArray[Any]], priority: ArrayLike
) -> bytes:
    """Fills in one copy of the template per item. Protobuf reads the copies as one request.

    With no loop over the items, this is some twenty times quicker than `_from_messages`.
    """
    count = len(columns[0])
    template = _template(table, *((column.dtype, column.shape[1:]) for column in columns))
    rows = np.tile(template.data, (count, 1))
    keys = _varints(first_key + np.arange(count), 9)
    for start in template.keys:
        rows[:, start : start + 9] = keys
    priorities = np.full(count, priority, "<f8").view(np.uint8).reshape(count, 8)
    rows[:, template.priority : template.priority + 8] = priorities
    for place, column in zip(template.contents, columns, strict=True):
        rows[:, place] = np.ascontiguousarray(column).reshape(count, -1).view(np.uint8)
    return rows.tobytes()


def _from_messages(
    table: str,
    first_key: int,
    columns: Sequence[NDArray[Any]],
    priority: ArrayLike,
    pack: Callable[[bytes], bytes],
) -> bytes:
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
            tensors[index].content = pack(column[row].tobytes())
            slices[index].slices[0].chunk_key = key
    return request.SerializeToString()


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


def read_bytes(item: reverb_pb2.Item, chunks: Mapping[int, reverb_pb2.Chunk]) -> list[Any]:
    """As `read_columns`, several times quicker, for an item that is one whole tensor of bytes."""
    return [cramjam.snappy.decompress_raw(chunks[item.key].data.tensors[0].content)]


def _read_tensor(chunk: reverb_pb2.Chunk, index: int) -> NDArray[Any]:
    tensor = chunk.data.tensors[index]
    array = np.frombuffer(cramjam.snappy.decompress_raw(tensor.content), _DTYPES[tensor.dtype])
    array = array.reshape([dim.size for dim in tensor.shape.dim])
    if chunk.delta_encoded and array.dtype.kind in "iu" and array.ndim > 1:
        return array.cumsum(axis=0, dtype=array.dtype)
    return array
