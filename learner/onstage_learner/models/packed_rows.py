"""Observations whose frames are still bytes, as one tensor that algorithms can index and shuffle.

Packed rows are uint8, [..., bytes]. They hold the parts in turn: a frame as it came from the env,
and any other part as the bytes of its normalized float32 numbers. Only an `Encoder` reads them.
"""

import torch
from torch import Tensor

from onstage_protos.data.spaces import Space

FLOAT_BYTES = 4


def is_frame(part: Space) -> bool:
    """Whether the part stays bytes in packed rows."""
    return part.kind == "box" and part.dtype in ("uint8", "bool") and len(part.shape) >= 2


def packed_size(part: Space) -> int:
    return part.size if is_frame(part) else FLOAT_BYTES * part.size


def is_packed(rows: Tensor) -> bool:
    return rows.dtype == torch.uint8


def as_bytes(floats: Tensor) -> Tensor:
    return floats.float().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def as_floats(packed: Tensor) -> Tensor:
    # The copy is aligned, which a slice of bytes need not be.
    return packed.clone(memory_format=torch.contiguous_format).view(torch.float32)


def join_floats(floats: Tensor, rows: Tensor) -> Tensor:
    """Puts more numbers at the start of rows, which may be packed or floats."""
    return torch.cat([as_bytes(floats) if is_packed(rows) else floats, rows], dim=-1)


def split_floats(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The first `count` numbers of rows that may be packed or floats, and the rest of the rows."""
    if not is_packed(rows):
        return rows[..., :count], rows[..., count:]
    return as_floats(rows[..., : FLOAT_BYTES * count]), rows[..., FLOAT_BYTES * count :]
