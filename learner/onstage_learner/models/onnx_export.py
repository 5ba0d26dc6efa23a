"""A policy as an ONNX graph, from the env's own observation to the env's own action."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.policy import OBSERVATION_CLIP, PolicyData, rounding_width
from onstage_protos.data.spaces import ActionMap, Space, choice_table

_OPSET, _IR_VERSION = 17, 8  # Old enough for the runtimes found on robots.
_ACTIVATIONS = {"tanh": "Tanh", "relu": "Relu", "elu": "Elu"}


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. Inputs are names, or else constants."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _observation(graph: _Graph, space: Space, suffix: str) -> str:
    flat = []
    for path, leaf in space.leaves():
        name = ".".join(map(str, (f"observation{suffix}", *path)))
        dtype = np.int64 if leaf.kind == "discrete" else np.float32
        graph.inputs.append(helper.make_tensor_value_info(name, _type(dtype), ["N", *leaf.shape]))
        x = graph.op("Reshape", name, [0, leaf.elements])
        if leaf.kind == "discrete":
            element = np.repeat(np.arange(leaf.elements), leaf.counts)
            ranges = zip(leaf.starts, leaf.counts, strict=True)
            values = np.concatenate([start + np.arange(count) for start, count in ranges])
            hot = graph.op("Equal", graph.op("Gather", x, element, axis=1), values)
            x = graph.op("Cast", hot, to=_type(np.float32))
        flat.append(x)
    return graph.op("Concat", *flat, axis=1)


def _layers(graph: _Graph, policy: PolicyData, x: str) -> str:
    weights, clip = policy.tensors, np.float32(OBSERVATION_CLIP)
    for i, layer in enumerate(policy.layers):
        if layer == "linear":
            x = graph.op("Gemm", x, weights[f"{i}.weight"], weights[f"{i}.bias"])
        elif layer == "normalize":
            x = graph.op("Mul", graph.op("Sub", x, weights[f"{i}.mean"]), weights[f"{i}.scale"])
            x = graph.op("Clip", x, -clip, clip)
        elif layer == "squash":
            x = graph.op("Tanh", graph.op("Slice", x, [0], [policy.action.elements], [1]))
        else:
            x = graph.op(_ACTIVATIONS[layer], x)
    return _clipped_mean(graph, x, weights["log_std"]) if policy.clips_noise else x


def _clipped_mean(graph: _Graph, x: str, log_std: Any) -> str:
    width, edges = rounding_width(np, log_std), np.array([-1, 1], np.float32)
    gaps = [graph.op("Abs", graph.op("Sub", x, edge)) for edge in edges]
    tails = [graph.op("Softplus", graph.op("Div", gap, -width)) for gap in gaps]
    rounding = graph.op("Mul", graph.op("Sub", *tails), width)
    return graph.op("Add", graph.op("Clip", x, *edges), rounding)


def _action(graph: _Graph, space: Space, limits: DeviceLimits, x: str) -> tuple[str, type]:
    to_env = ActionMap(space)
    if space.kind != "box":
        index, padding = choice_table(space.choices)
        logits = graph.op("Add", graph.op("Gather", x, index, axis=1), padding)
        return graph.op(
            "Add", graph.op("ArgMax", logits, axis=2, keepdims=0), to_env.starts
        ), np.int64
    with np.errstate(over="ignore"):
        radius, centre, low, high = np.array(
            [to_env.radius, to_env.centre, *limits.action_range(space)], np.float32
        )
    x = graph.op("Add", graph.op("Mul", x, radius), centre)
    x = graph.op("Min", graph.op("Max", x, low), high)
    if to_env.rounds:
        return graph.op("Cast", graph.op("Round", x), to=_type(np.int64)), np.int64
    return x, np.float32


def to_onnx(policy: PolicyData) -> bytes:
    """The deterministic action, or each agent's. Every input and output has a leading batch axis.

    A device's bounds on the action are in the graph. All of its limits are in the metadata.
    """
    limits = DeviceLimits.of_controller(policy.controller)
    graph, outputs = _Graph(), []
    names = policy.observation.keys if policy.agents else ()
    for suffix, own in [(f".{name}", policy.of_agent(name)) for name in names] or [("", policy)]:
        x = _layers(graph, own, _observation(graph, own.observation, suffix))
        action, dtype = _action(graph, own.action, limits, x)
        graph.op("Reshape", action, [0, *own.action.shape])
        graph.nodes[-1].output[0] = name = f"action{suffix}"
        outputs.append(helper.make_tensor_value_info(name, _type(dtype), ["N", *own.action.shape]))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", graph.inputs, outputs, graph.constants),
        producer_name="onstage",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    if policy.controller:
        helper.set_model_props(model, {"controller": json.dumps(policy.controller)})
    onnx.checker.check_model(model)
    return model.SerializeToString()
