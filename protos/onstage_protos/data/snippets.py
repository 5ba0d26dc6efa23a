"""Snippets: T steps of one env, as columns.

A batch of them is a NumPy structured array, so `snippets["reward"]` is [B, T] and one snippet is
one run of bytes. Step t leads from observation t to observation t + 1, always the true one: when
an episode ends, the next step is the reset, which is marked not `valid`.

The schema is declared here alone, from the env's spec and the algorithm's orders. The adder, the
wire, the gateway, Reverb and the files on disk take whatever columns it has. They hold its images
packed: see frames.py.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onstage_protos.data import frames
from onstage_protos.data.levels import level_columns
from onstage_protos.data.observations import unflatten
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1 import learner_pb2, replay_pb2

Snippets = NDArray[Any]

MAX_REQUEST_BYTES = 32 << 20
"""The most snippet data in one request, and so the size limit of a snippet."""

_IDENTITY = ("actor", "sequence")  # Sent once per request, not as columns.
_NUMBERS = {np.dtype(code).name for code in "?bBhHiIqQefd"}
_PACKED, _SIZES = "packed.", "packed_sizes."

REAL = "real"
"""The table for devices' snippets."""
DEMOS = "demos"
"""The table for demonstrations."""
DEVICE_COLUMNS = ("applied_at", "late", "taken_over", "spool", "spool_number")
"""Zero in a simulator's snippets, and then not sent."""


class MalformedError(ValueError):
    """Columns that are not what the run's spec calls for."""


class TableInsert(NamedTuple):
    table: str
    snippets: Snippets


def snippet_dtype(spec: EnvSpec, orders: learner_pb2.Orders) -> np.dtype[Any]:
    """The columns of the snippets that `orders` call for."""
    length = orders.snippet_length
    action = "<i4" if spec.action.kind in ("discrete", "binary") else "<f4"
    names_levels = orders.visits.are_scored
    parts = spec.parts().items()
    columns: list[tuple[str, str, tuple[int, ...]]] = [
        ("actor", "<u8", ()),
        ("sequence", "<u8", ()),
        ("version", "<i8", (length,)),
        *[(f"obs.{name}", part.dtype, (length + 1, *part.shape)) for name, part in parts],
        ("action", action, (length, spec.action.elements)),  # As sampled: neither scaled nor cut.
        ("log_prob", "<f4", (length,)),
        ("reward", "<f4", (length, len(spec.agents)) if spec.agents else (length,)),
        ("terminated", "?", (length,)),
        ("truncated", "?", (length,)),
        ("valid", "?", (length,)),
        *_device_columns(length),
        *(level_columns(spec.levels) if spec.levels and names_levels else ()),
        *(_agent_columns(length, len(spec.agents)) if spec.agents and orders.on_policy else ()),
        *(_declared_column(column, len(spec.agents)) for column in orders.columns),
    ]
    size = sum(np.dtype(kind).itemsize * math.prod(shape) for _, kind, shape in columns)
    if size > MAX_REQUEST_BYTES:
        raise MalformedError(
            f"a snippet of {length} steps would take {size >> 20} MiB, and the limit is "
            f"{MAX_REQUEST_BYTES >> 20} MiB. Lower algo.snippet_length"
        )
    return np.dtype(columns, align=True)


def _agent_columns(length: int, agents: int) -> list[tuple[str, str, tuple[int, ...]]]:
    kinds = {"agent_log_prob": "<f4", "policy_id": "<i4", "return_so_far": "<f4"}
    return [(name, kind, (length, agents)) for name, kind in kinds.items()]


def _declared_column(
    column: learner_pb2.ColumnSpec, agents: int
) -> tuple[str, str, tuple[int, ...]]:
    if column.dtype not in _NUMBERS:
        raise MalformedError(f"the column '{column.name:.100}' has no numeric dtype")
    is_for_each_agent = agents and column.name == "state"
    return (
        column.name,
        column.dtype,
        (agents, *column.shape) if is_for_each_agent else (*column.shape,),
    )


def state_column(size: int) -> learner_pb2.ColumnSpec:
    """For an algorithm's orders: a recurrent policy's state at the snippet's first step."""
    return learner_pb2.ColumnSpec(name="state", dtype="float32", shape=(size,))


def to_columns(snippets: Snippets) -> dict[str, Array]:
    return {name: snippets[name] for name in snippets.dtype.names or ()}


def from_columns(columns: Mapping[str, Array]) -> Snippets:
    dtype = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    snippets = np.zeros(len(columns["valid"]), np.dtype(dtype, align=True))
    for name, column in columns.items():
        snippets[name] = column
    return snippets


def to_tensors(columns: Mapping[str, Array]) -> dict[str, Array]:
    """For a file. A packed column becomes two tensors: all its bytes, and each snippet's share."""
    tensors: dict[str, Array] = {}
    for name, column in columns.items():
        if column.dtype.hasobject:
            tensors[_PACKED + name] = np.frombuffer(b"".join(column), np.uint8)
            tensors[_SIZES + name] = np.fromiter(map(len, column), np.uint32)
        else:
            tensors[name] = column
    return tensors


def from_tensors(tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Undoes `to_tensors`. Raises one of `UNREADABLE` if any packed frames are malformed."""
    columns = {n: tensor for n, tensor in tensors.items() if not n.startswith((_PACKED, _SIZES))}
    for name in [n.removeprefix(_PACKED) for n in tensors if n.startswith(_PACKED)]:
        ends = np.cumsum(tensors[_SIZES + name])
        rows = [part.tobytes() for part in np.split(tensors[_PACKED + name], ends[:-1])]
        shape = frames.shape_of(rows[0])
        if not (frames.is_image(np.uint8, shape) and 0 < math.prod(shape) <= MAX_REQUEST_BYTES):
            raise ValueError("its frames have an impossible shape")
        for row in rows:
            frames.check_frames(row, shape)
        columns[name] = np.array(rows, object)
    return columns


def conform(columns: Mapping[str, Array], dtype: np.dtype[Any]) -> Snippets | None:
    """Stored columns as a run's snippets, or None if they lack one or have it in another shape."""
    snippets = np.zeros(len(columns["valid"]), dtype)
    for name in dtype.names or ():
        if name in DEVICE_COLUMNS and name not in columns:
            continue
        if name not in columns or columns[name].shape != snippets[name].shape:
            return None
        snippets[name] = columns[name]
    return snippets


def upgrade_format_1(columns: Mapping[str, Array], spec: EnvSpec) -> dict[str, Array]:
    """Every file of format 1 has each observation group as one flat float32 column."""
    upgraded = dict(columns)
    for group, space in spec.observations.items():
        if f"obs.{group}" in columns and columns[f"obs.{group}"].shape[2:] == (space.size,):
            parts = unflatten(spec.parts(group), upgraded.pop(f"obs.{group}"))
            upgraded |= {f"obs.{name}": values for name, values in parts.items()}
    return upgraded


def _device_columns(length: int) -> list[tuple[str, str, tuple[int, ...]]]:
    kinds, shapes = ("<i8", "?", "?", "<u8", "<u8"), [(length,)] * 3 + [()] * 2
    return list(zip(DEVICE_COLUMNS, kinds, shapes, strict=True))


def from_devices(snippets: Snippets) -> NDArray[np.bool_]:
    """[B]."""
    has_column = "spool" in (snippets.dtype.names or ())
    return snippets["spool"] != 0 if has_column else np.zeros(len(snippets), bool)


def note_spools(snippets: Snippets, ends: dict[int, int]) -> None:
    """Raises each spool's entry to the number after its last among `snippets`."""
    if (spooled := from_devices(snippets)).any():
        for spool, number in snippets[["spool", "spool_number"]][spooled].tolist():
            ends[spool] = max(ends.get(spool, 0), number + 1)


def _column_names(dtype: np.dtype[Any], device: bool) -> list[str]:
    unsent = _IDENTITY if device else _IDENTITY + DEVICE_COLUMNS
    return [name for name in dtype.names or () if name not in unsent]


def in_requests(snippets: Snippets, most_bytes: int = MAX_REQUEST_BYTES) -> list[slice]:
    """Parts that each fit in one request."""
    largest = snippets.itemsize
    if snippets.dtype.hasobject:
        largest = int(frames.sizes_of(snippets).max(initial=largest))
    size = max(1, most_bytes // largest)
    return [slice(start, start + size) for start in range(0, len(snippets), size)]


def encode(snippets: Snippets) -> list[replay_pb2.Column]:
    """The columns for the wire. Any images that are not packed yet are packed here."""
    snippets = frames.pack(snippets)
    names = _column_names(snippets.dtype, bool(from_devices(snippets).any()))
    return [_encode_column(name, snippets[name]) for name in names]


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a dtype's name out anew each time, which costs more than a small column does."""
    return dtype.name


def _encode_column(name: str, data: Array) -> replay_pb2.Column:
    if data.dtype.hasobject:
        shape = (len(data), *frames.shape_of(data[0]))
        return replay_pb2.Column(name=name, dtype="uint8", shape=shape, packed=data.tolist())
    return replay_pb2.Column(
        name=name, dtype=_name_of(data.dtype), shape=data.shape, data=data.tobytes()
    )


def decode(columns: Sequence[replay_pb2.Column], dtype: np.dtype[Any]) -> Snippets:
    """Reads columns from the wire, as snippets of `dtype` with their images packed.

    Nothing is allocated until the sizes are known to be within the limit of a request.
    """
    sent = sorted(column.name for column in columns)
    if sent != (wanted := sorted(_column_names(dtype, "spool" in sent))):
        raise MalformedError(f"got the columns {sent!s:.300}; the run has {wanted}")
    count = columns[0].shape[0] if columns[0].shape else 0
    if not 0 < count * dtype.itemsize <= MAX_REQUEST_BYTES + dtype.itemsize:
        raise MalformedError(f"a request must hold 1 snippet to {MAX_REQUEST_BYTES >> 20} MiB")
    arrays, packed = {}, {}
    for column in columns:
        field, data = dtype[column.name], column.data
        shape = (count, *field.shape)
        # An actor's env may have narrower or wider observations than the run's: see `EnvSpec.fits`.
        may_differ = column.name.startswith("obs.") and column.dtype in _NUMBERS
        if not (column.dtype == _name_of(field.base) or may_differ) or tuple(column.shape) != shape:
            raise MalformedError(
                f"column '{column.name}' is {column.dtype:.20}{list(column.shape[:8])}; "
                f"the run has {field.base.name}{list(shape)}"
            )
        if column.packed:
            packed[column.name] = _checked_frames(column)
            continue
        raw = np.dtype(np.uint8 if column.dtype == "bool" else column.dtype)
        if len(data) != (size := math.prod(shape) * raw.itemsize):
            raise MalformedError(f"column '{column.name}' has {len(data)} bytes, not {size}")
        arrays[column.name] = np.frombuffer(data, raw).reshape(shape)
    images = frames.image_columns(dtype)
    snippets = np.zeros(count, frames.packed_dtype(dtype))
    for name, rows in packed.items():
        if name in images:
            snippets[name] = rows
        else:  # The run has wider numbers than this actor's uint8.
            arrays[name] = frames.unpack_column(rows)
    with np.errstate(over="ignore", invalid="ignore"):  # The gateway drops what is not finite.
        for name, array in arrays.items():
            if name in images:  # The sender left them whole.
                snippets[name] = [frames.pack_frames(row.astype(np.uint8)) for row in array]
            else:
                snippets[name] = array
    return snippets


def _checked_frames(column: replay_pb2.Column) -> list[bytes]:
    """Each snippet's packed frames, in a column whose shape is known to be the run's."""
    count, shape = column.shape[0], tuple(column.shape[1:])
    is_image = column.name.startswith("obs.") and frames.is_image(column.dtype, shape)
    if not is_image or column.data or len(column.packed) != count:
        raise MalformedError(f"column '{column.name}' is not one packed image for each snippet")
    rows = list(column.packed)
    try:
        for row in rows:
            frames.check_frames(row, shape)
    except ValueError as error:
        raise MalformedError(f"column '{column.name}' is malformed: {error}") from None
    return rows
