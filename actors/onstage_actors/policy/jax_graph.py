"""Computes a policy's graph with JAX, so that it can be jitted together with the env.

It knows the operators of the built-in models, and so runs many users' models too. Each operator's
keyword arguments are named as ONNX names its attributes.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from onstage_protos.data.graph import onnx_pb2
from onstage_protos.data.graph.graph import DTYPES, Graph, to_array
from onstage_protos.data.spaces import Array

Sizes = Sequence[int]


def _cast(x: Array, *, to: int) -> Array:
    return jnp.asarray(x, jax.dtypes.canonicalize_dtype(DTYPES[to]))


def _divide(x: Array, y: Array) -> Array:
    """Whole numbers round toward zero, as in ONNX."""
    return jax.lax.div(*jnp.broadcast_arrays(x, y))


def _gemm(x: Array, weight: Array, bias: Array = 0.0, *, transB: int = 0) -> Array:
    return x @ (weight.T if transB else weight) + bias


def _conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    kernel_shape: Sizes = (),
    strides: Sizes = (),
    pads: Sizes = (),
    dilations: Sizes = (),
    group: int = 1,
) -> Array:
    """Channels come first. `pads` has every axis's start, and then every axis's end."""
    axes = x.ndim - 2
    pads = pads or [0] * 2 * axes
    y = jax.lax.conv_general_dilated(
        x,
        weight,
        window_strides=strides or [1] * axes,
        padding=list(zip(pads[:axes], pads[axes:], strict=True)),
        rhs_dilation=dilations or None,
        feature_group_count=group,
    )
    return y if bias is None else y + bias.reshape(-1, *[1] * axes)


def _layer_norm(x: Array, scale: Array, bias: Array = 0.0, *, epsilon: float = 1e-5) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(x.var(axis=-1, keepdims=True) + epsilon) * scale + bias


def _reshape(x: Array, shape: Array) -> Array:
    """A 0 keeps that axis's size."""
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), -1)


def _split(x: Array, sizes: Array, *, axis: int = 0) -> list[Array]:
    return jnp.split(x, np.cumsum(sizes)[:-1], axis=axis)


def _slice(x: Array, starts: Array, ends: Array, axes: Array = None, steps: Array = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
    return x[tuple(index)]


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Cast": _cast,
    "Add": jnp.add,
    "Sub": jnp.subtract,
    "Mul": jnp.multiply,
    "Div": _divide,
    "Log": jnp.log,
    "Abs": jnp.abs,
    "Sign": jnp.sign,
    "Clip": jnp.clip,
    "Equal": jnp.equal,
    "Less": jnp.less,
    "ReduceMax": lambda x, *, axes, keepdims=1: x.max(axes, keepdims=bool(keepdims)),
    "Where": jnp.where,
    "Gemm": _gemm,
    "MatMul": jnp.matmul,
    "Conv": _conv,
    "LayerNormalization": _layer_norm,
    "Tanh": jnp.tanh,
    "Sigmoid": jax.nn.sigmoid,
    "Relu": jax.nn.relu,
    "Elu": jax.nn.elu,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Transpose": lambda x, *, perm=None: jnp.transpose(x, perm),
    "Concat": lambda *parts, axis: jnp.concatenate(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Gather": lambda x, indices, *, axis=0: jnp.take(x, indices, axis),
}

_ASSUMED: dict[str, dict[str, float]] = {
    "Gemm": {"alpha": 1, "beta": 1, "transA": 0},
    "Elu": {"alpha": 1},
    "Reshape": {"allowzero": 0},
    "LayerNormalization": {"axis": -1, "stash_type": 1},
}
"""The operators above take these attributes to have these values."""

_TAKE_SHAPES = ("Reshape", "Split", "Slice")
"""Their inputs after the first set the output's shape, so JAX needs those to be constants."""


def runs_in_jax(graph: Graph) -> bool:
    constants = {tensor.name for tensor in graph.proto.initializer}
    return all(_is_known(node, constants) for node in graph.proto.node)


def _is_known(node: onnx_pb2.Node, constants: set[str]) -> bool:
    kind = node.op_type
    if kind not in _OPERATORS or not all(node.input) or (len(node.output) > 1 and kind != "Split"):
        return False
    if kind in _TAKE_SHAPES and not constants.issuperset(node.input[1:]):
        return False
    try:
        inspect.signature(_OPERATORS[kind]).bind(*node.input, **_attributes(node))
    except TypeError:
        return False
    return True


def forward(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs of a graph that `runs_in_jax`, from its weights and its other inputs."""
    values = {tensor.name: to_array(tensor) for tensor in graph.proto.initializer}
    for name, port in graph.inputs.items():
        values[name] = jnp.asarray(inputs[name], jax.dtypes.canonicalize_dtype(port.dtype))
    for node in graph.proto.node:
        arguments = [values[name] for name in node.input]
        result = _OPERATORS[node.op_type](*arguments, **_attributes(node))
        values.update(
            zip(node.output, result if node.op_type == "Split" else [result], strict=True)
        )
    return {name: values[name] for name in graph.outputs}


def _attributes(node: onnx_pb2.Node) -> dict[str, Any]:
    """Those that are not as assumed."""
    assumed = _ASSUMED.get(node.op_type, {})
    given = {attribute.name: _value(attribute) for attribute in node.attribute}
    return {name: value for name, value in given.items() if assumed.get(name) != value}


def _value(attribute: onnx_pb2.Attribute) -> Any:
    if attribute.type == onnx_pb2.Attribute.INTS:
        return tuple(attribute.ints)
    return attribute.f if attribute.HasField("f") else attribute.i
