"""Packed snippets as runs of bytes, which is how Reverb holds them and shards send them.

A row is a snippet as it lies in memory. If it has images, each image column is replaced by its
length, and the packed frames follow. So rows can be joined, and split again.
"""

from typing import Any

import numpy as np

from onstage_protos.data.frames import packed_columns
from onstage_protos.data.snippets import MalformedError, Snippets


def _head_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The part of a row that comes before the frames."""
    packed = packed_columns(dtype)
    return np.dtype([(n, "<u4" if n in packed else dtype[n]) for n in dtype.names or ()])


def to_rows(snippets: Snippets) -> list[bytes]:
    if not (packed := packed_columns(snippets.dtype)):
        data, size = snippets.tobytes(), snippets.itemsize
        return [data[start : start + size] for start in range(0, len(data), size)]
    heads = np.zeros(len(snippets), _head_dtype(snippets.dtype))
    for name in snippets.dtype.names or ():
        heads[name] = list(map(len, snippets[name])) if name in packed else snippets[name]
    frames = [snippets[name] for name in packed]
    return [b"".join(parts) for parts in zip(to_rows(heads), *frames, strict=True)]


def join_rows(snippets: Snippets) -> bytes:
    return b"".join(to_rows(snippets)) if snippets.dtype.hasobject else snippets.tobytes()


def split_rows(data: bytes | bytearray | memoryview, dtype: np.dtype[Any]) -> Snippets:
    """Undoes `join_rows`, for a packed `dtype`. Raises MalformedError if a row is cut short."""
    if not (packed := packed_columns(dtype)):
        if len(data) % dtype.itemsize:
            raise MalformedError("a snippet is cut short")
        return np.frombuffer(data, dtype)
    head_dtype, view, end = _head_dtype(dtype), memoryview(data), 0

    def take(size: int) -> bytes:
        nonlocal end
        start, end = end, end + size
        if end > len(view):
            raise MalformedError("a snippet is cut short")
        return bytes(view[start:end])

    heads = []
    frames: dict[str, list[bytes]] = {name: [] for name in packed}
    while end < len(view):
        heads.append(take(head_dtype.itemsize))
        (head,) = np.frombuffer(heads[-1], head_dtype)
        for name in packed:
            frames[name].append(take(int(head[name])))
    columns = np.frombuffer(b"".join(heads), head_dtype)
    snippets = np.zeros(len(columns), dtype)
    for name in dtype.names or ():
        snippets[name] = frames[name] if name in packed else columns[name]
    return snippets
