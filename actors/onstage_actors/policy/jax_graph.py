"""Computes a policy's graph with JAX, so that it can be jitted together with the physics.

It knows the operators of the built-in models, and so runs a user's MLP too.
"""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp

from onstage_protos.data.graph import onnx_pb2
from onstage_protos.data.graph.graph import Graph, to_array
from onstage_protos.data.spaces import Array


def _gemm(x: Array, weight: Array, bias: Array = 0.0, *, transB: float = 0) -> Array:
    return x @ (weight.T if transB else weight) + bias


_OPERATORS: dict[str, Callable[..., Array]] = {
    "Identity": lambda x: x,
    "Cast": lambda x: x.astype(jnp.float32),
    "Sub": jnp.subtract,
    "Mul": jnp.multiply,
    "Clip": jnp.clip,
    "Gemm": _gemm,
    "Tanh": jnp.tanh,
    "Relu": jax.nn.relu,
    "Elu": jax.nn.elu,
}
_ASSUMED = {"to": 1, "alpha": 1.0, "beta": 1.0, "transA": 0}
"""The operators above take these attributes to have these values. Type 1 is float32."""


def runs_in_jax(graph: Graph) -> bool:
    return len(graph.outputs) == 1 and all(
        node.op_type in _OPERATORS and all(node.input) and _attributes(node).keys() <= {"transB"}
        for node in graph.proto.node
    )


def forward(graph: Graph, inputs: Mapping[str, Array]) -> Array:
    """The output of a graph that `runs_in_jax`, from its weights and observations."""
    values = {tensor.name: to_array(tensor) for tensor in graph.proto.initializer} | dict(inputs)
    for node in graph.proto.node:
        arguments = [values[name] for name in node.input]
        values[node.output[0]] = _OPERATORS[node.op_type](*arguments, **_attributes(node))
    return values["output"]


def _attributes(node: onnx_pb2.Node) -> dict[str, float]:
    """Those that are not as assumed."""
    given = {each.name: each.f if each.HasField("f") else each.i for each in node.attribute}
    return {name: value for name, value in given.items() if _ASSUMED.get(name) != value}
