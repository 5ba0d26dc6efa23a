"""Builds ONNX graphs, one operator at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onstage_protos.data.graph import onnx_pb2
from onstage_protos.data.graph.graph import IR_VERSION, OPSET, TYPE_CODES, Graph, to_tensor, walk

Shape = Sequence[int | None]
"""None is the batch axis."""


class GraphBuilder:
    """Values are known by their names. Each method that adds a value returns its name."""

    def __init__(self) -> None:
        self._graph = onnx_pb2.Graph(name="policy")
        self._names_made = 0

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._graph.input.append(_value(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Shape) -> None:
        self._graph.node.add(op_type="Identity", input=[value], output=[name])
        self._graph.output.append(_value(name, dtype, shape))

    def constant(self, value: Any) -> str:
        name = self._new_name("constant")
        self._graph.initializer.append(to_tensor(name, np.asarray(value)))
        return name

    def op(self, kind: str, *inputs: Any, **attributes: int | Sequence[int]) -> str:
        """Each input is a value's name, or else a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        node = self._graph.node.add(op_type=kind, input=names, output=[self._new_name(kind)])
        for name, value in attributes.items():
            if isinstance(value, Sequence):
                node.attribute.add(name=name, ints=value, type=onnx_pb2.Attribute.INTS)
            else:
                node.attribute.add(name=name, i=value, type=onnx_pb2.Attribute.INT)
        return node.output[0]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=TYPE_CODES[np.dtype(dtype).name])

    def join(self, values: Sequence[str]) -> str:
        """Several [B, n] values side by side."""
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=1)

    def include(
        self, other: Graph, outputs: Sequence[str], feed: Callable[[str], str]
    ) -> list[str]:
        """Copies in as much of `other` as its `outputs` need, and returns those.

        Args:
            feed: gives the value here for each input of `other` that is needed.
        """
        needed, nodes = set(outputs), []
        for node in reversed(other.proto.node):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(name for inner in walk([node]) for name in inner.input if name)

        fed = {name: feed(name) for name in other.inputs if name in needed}
        prefix = self._new_name("part")

        def renamed(name: str) -> str:
            # The empty name stands for an optional input that is left out.
            return name and fed.get(name, f"{prefix}/{name}")

        part = onnx_pb2.Graph(
            node=reversed(nodes),
            initializer=[tensor for tensor in other.proto.initializer if tensor.name in needed],
        )
        _rename(part, renamed)
        self._graph.MergeFrom(part)
        return [renamed(name) for name in outputs]

    def to_bytes(self, metadata: Mapping[str, str] | None = None) -> bytes:
        model = onnx_pb2.Model(ir_version=IR_VERSION, producer_name="onstage", graph=self._graph)
        model.opset_import.add(version=OPSET)
        for key, value in (metadata or {}).items():
            model.metadata_props.add(key=key, value=value)
        return model.SerializeToString()

    def build(self) -> Graph:
        return Graph(self.to_bytes())

    def _new_name(self, kind: str) -> str:
        self._names_made += 1
        return f"/{kind.lower()}{self._names_made}"


def _value(name: str, dtype: DTypeLike, shape: Shape) -> onnx_pb2.Value:
    value = onnx_pb2.Value(name=name)
    tensor = value.type.tensor_type
    tensor.elem_type = TYPE_CODES[np.dtype(dtype).name]
    tensor.shape.SetInParent()  # An empty shape is a scalar's, and no shape means any.
    for size in shape:
        if size is None:
            tensor.shape.dim.add(dim_param="N")
        else:
            tensor.shape.dim.add(dim_value=size)
    return value


def _rename(graph: onnx_pb2.Graph, renamed: Callable[[str], str]) -> None:
    for tensor in graph.initializer:
        tensor.name = renamed(tensor.name)
    for value in graph.output:
        value.name = renamed(value.name)
    for node in graph.node:
        node.input[:] = map(renamed, list(node.input))
        node.output[:] = map(renamed, list(node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, renamed)
