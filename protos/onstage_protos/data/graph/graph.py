"""An ONNX graph that has been read and checked."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from onstage_protos.data.graph import onnx_pb2
from onstage_protos.data.spaces import Array

OPSET, IR_VERSION = 17, 8
"""Old enough for the runtimes found on robots."""

TYPE_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
}
DTYPES = {code: np.dtype(name) for name, code in TYPE_CODES.items()}

_LOOPS = ("Loop", "Scan", "SequenceMap")
"""A policy must answer in bounded time."""


class Port(NamedTuple):
    """An input or an output. None in its shape is the batch axis."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


class Graph:
    """Raises ValueError unless `data` is ONNX with only standard operators and no external data.

    Attributes:
        digest: tells graphs apart.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.digest = hashlib.sha256(data).hexdigest()[:32]
        try:
            model = onnx_pb2.Model.FromString(data)
        except DecodeError:
            raise ValueError("its graph is not ONNX") from None
        size = model.ByteSize()
        model.DiscardUnknownFields()
        if model.ByteSize() != size:
            raise ValueError("its graph has external data, custom operators or unknown fields")
        if [opset.version for opset in model.opset_import] != [OPSET]:
            raise ValueError(f"its graph is not of ONNX's opset {OPSET}")
        if any(node.op_type in _LOOPS for node in walk(model.graph.node)):
            raise ValueError("its graph has a loop")
        self.proto = model.graph
        self.inputs = {value.name: _port(value) for value in model.graph.input}
        self.outputs = {value.name: _port(value) for value in model.graph.output}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def walk(nodes: Iterable[onnx_pb2.Node]) -> Iterator[onnx_pb2.Node]:
    """Every node, with those in the branches of an `If`."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk(attribute.g.node)


def to_tensor(name: str, array: Array) -> onnx_pb2.Tensor:
    return onnx_pb2.Tensor(
        name=name,
        dims=array.shape,
        data_type=TYPE_CODES[array.dtype.name],
        raw_data=array.tobytes(),
    )


def to_array(tensor: onnx_pb2.Tensor) -> Array:
    return np.frombuffer(tensor.raw_data, DTYPES[tensor.data_type]).reshape(tuple(tensor.dims))


def _port(value: onnx_pb2.Value) -> Port:
    tensor = value.type.tensor_type
    if tensor.elem_type not in DTYPES:
        raise ValueError(f"'{value.name:.100}' has a type that NumPy does not have")
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    return Port(DTYPES[tensor.elem_type], shape)
