"""A policy as one ONNX file, from the env's own observation to the env's own action."""

import json
from collections.abc import Iterator

import numpy as np

from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.graph.builder import GraphBuilder
from onstage_protos.data.graph.layers import survives_float32
from onstage_protos.data.heads import Gaussian, Head, Squashed, make_head, rounding_width
from onstage_protos.data.observations import parts_of
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import ActionMap, Path, Space, choice_table
from onstage_protos.data.specs import ACTION_MASK

_TO_THE_END = 2**62


def to_onnx(policy: PolicyData) -> bytes:
    """The deterministic action, or each agent's. Every input and output has a leading batch axis.

    A masked policy also takes `action_mask`. One with memory takes `state`, and gives `next_state`.
    A Dict or Tuple of actions has an output for each part, such as `action.arm.0`.
    A device's bounds on the action are in the graph. All of its limits are in the metadata.
    """
    limits = DeviceLimits.of_controller(policy.controller)
    by_suffix = {"": policy}
    if policy.agents:
        by_suffix = {f".{name}": policy.of_agent(name) for name in policy.observation.keys}
    builder = GraphBuilder()
    for suffix, own in by_suffix.items():
        out, *next_state = _add_network(builder, own, suffix)
        for path, part, action, dtype in _add_actions(builder, own, limits, out):
            name = ".".join(map(str, (f"action{suffix}", *path)))
            shaped = builder.op("Reshape", action, [0, *part.shape])
            builder.output(name, shaped, dtype, [None, *part.shape])
        if next_state:
            builder.output(f"next_state{suffix}", next_state[0], "float32", [None, own.state_size])
    metadata = {"controller": json.dumps(policy.controller)} if policy.controller else {}
    return builder.to_bytes(metadata)


def _add_network(builder: GraphBuilder, policy: PolicyData, suffix: str) -> list[str]:
    """The outputs of the policy's own graph, with its weights as constants."""
    inputs = {}
    for name, part in parts_of(policy.observation).items():
        if part.kind == "discrete":
            dtype = "int64"
        else:
            dtype = "float32" if survives_float32(name, policy.weights) else part.dtype
        public_name = name.replace("policy", f"observation{suffix}", 1)
        inputs[name] = builder.input(public_name, dtype, [None, *part.shape])
    for name in (ACTION_MASK, "state"):
        if name in policy.graph.inputs:
            inputs[name] = builder.input(name + suffix, *policy.graph.inputs[name])
    if ACTION_MASK in inputs:
        inputs[ACTION_MASK] = _add_any_where_none(builder, inputs[ACTION_MASK], policy.action)

    def feed(name: str) -> str:
        return inputs[name] if name in inputs else builder.constant(policy.weights[name])

    return builder.include(policy.graph, list(policy.graph.outputs), feed)


def _add_any_where_none(builder: GraphBuilder, mask: str, action: Space) -> str:
    """As `allow_any_where_none`."""
    index, _ = choice_table(action.choices)
    by_element = builder.op("Gather", builder.cast(mask, np.float32), index, axis=1)
    allowed_count = builder.op("ReduceSum", by_element, [2], keepdims=0)
    has_none = builder.op("Less", allowed_count, np.float32(1))
    element_of_value = np.repeat(np.arange(len(action.choices)), action.choices)
    return builder.op("Or", mask, builder.op("Gather", has_none, element_of_value, axis=1))


def _add_actions(
    builder: GraphBuilder, policy: PolicyData, limits: DeviceLimits, out: str
) -> Iterator[tuple[Path, Space, str, str]]:
    """Each array of the action: its keys, its space, its [B, elements] values and their dtype."""
    action, first_logit, first_real = policy.action, 0, 0
    if action.kind == "mixed":
        means = builder.op("Slice", out, [-len(action.low)], [_TO_THE_END], [1])
        unscaled = _add_deterministic_action(builder, Gaussian(action.halves()[1]), policy, means)
    elif action.kind == "box":
        unscaled = _add_deterministic_action(builder, make_head(policy.head, action), policy, out)
    for path, part in (action.nested or action).leaves():
        if part.choices:
            yield path, part, _add_choices(builder, part, out, first_logit), "int64"
            first_logit += sum(part.choices)
        elif part.elements:
            own = builder.op("Slice", unscaled, [first_real], [first_real + part.elements], [1])
            yield path, part, *_add_box_action(builder, part, limits, own)
            first_real += part.elements


def _add_deterministic_action(
    builder: GraphBuilder, head: Head, policy: PolicyData, out: str
) -> str:
    """As the head's `deterministic`, for a Box."""
    if isinstance(head, Squashed):
        return builder.op("Tanh", builder.op("Slice", out, [0], [head.elements], [1]))
    if not (isinstance(head, Gaussian) and head.clips_noise):
        return out
    width, edges = rounding_width(np, policy.weights["log_std"]), np.array([-1, 1], np.float32)
    gaps = [builder.op("Abs", builder.op("Sub", out, edge)) for edge in edges]
    tails = [builder.op("Softplus", builder.op("Div", gap, -width)) for gap in gaps]
    rounding = builder.op("Mul", builder.op("Sub", *tails), width)
    return builder.op("Add", builder.op("Clip", out, *edges), rounding)


def _add_choices(builder: GraphBuilder, space: Space, out: str, first_logit: int) -> str:
    index, padding = choice_table(space.choices)
    logits = builder.op("Add", builder.op("Gather", out, first_logit + index, axis=1), padding)
    likeliest = builder.op("ArgMax", logits, axis=2, keepdims=0)
    return builder.op("Add", likeliest, ActionMap(space).starts)


def _add_box_action(
    builder: GraphBuilder, space: Space, limits: DeviceLimits, unscaled: str
) -> tuple[str, str]:
    """As `ActionMap`. Returns the action and its dtype."""
    to_env = ActionMap(space)
    with np.errstate(over="ignore"):
        radius, centre, low, high = np.array(
            [to_env.radius, to_env.centre, *limits.action_range(space)], np.float32
        )
    action = builder.op("Add", builder.op("Mul", unscaled, radius), centre)
    action = builder.op("Min", builder.op("Max", action, low), high)
    if to_env.rounds:
        return builder.cast(builder.op("Round", action), np.int64), "int64"
    return action, "float32"
