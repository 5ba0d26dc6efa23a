"""Reads policy format 1, a list of layers and their tensors, as a graph and its weights."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onstage_protos.data.graph.graph import Graph
from onstage_protos.data.graph.layers import ACTIVATIONS, PolicyBuilder
from onstage_protos.data.heads import make_head
from onstage_protos.data.observations import parts_of
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import each_agent
from onstage_protos.data.tensor_file import Tensors

_ORDER_FOR_AGENTS = re.compile("normalize split( linear (tanh|relu|elu))* linear join( tanh)?")


class Upgraded(NamedTuple):
    head: str
    graph: Graph
    weights: Tensors


def upgrade(
    observation: Space,
    action: Space,
    agents: Sequence[Space],
    layers: Sequence[str],
    tensors: Tensors,
) -> Upgraded:
    """Raises ValueError or LookupError if the layers and tensors make no policy."""
    if agents:
        in_order = bool(_ORDER_FOR_AGENTS.fullmatch(" ".join(layers)))
    else:
        in_order = not {"split", "join"} & set(layers) and "squash" not in layers[:-1]
    if not in_order:
        raise ValueError("its layers are in no order that suits its spaces")
    head = _head(action, layers[-1] if layers else "")
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    weights = _normalizer(observation, tensors) if layers and layers[0] == "normalize" else {}
    if "log_std" in tensors:
        weights["log_std"] = tensors["log_std"]

    linear = [i for i, layer in enumerate(layers) if layer == "linear"]
    builder = PolicyBuilder(weights)
    for index, agent in enumerate(each_agent(observation, action, agents)):
        x = builder.join([builder.observation(name, part) for name, part in agent.parts.items()])
        width = agent.observation.size
        for i, layer in enumerate(layers):
            if layer == "linear":
                name = f"body{agent.suffix}.{linear.index(i)}"
                weight, bias = tensors[f"{i}.weight"], tensors[f"{i}.bias"]
                if agents:  # Agents' layers were stacked, and padded to the largest.
                    kept = make_head(head, agent.action).size if i == linear[-1] else None
                    weight, bias = weight[index, :width, :kept].copy(), bias[index, :kept].copy()
                weights[f"{name}.weight"] = _of_shape(weight, width, bias.size)
                weights[f"{name}.bias"] = _of_shape(bias, bias.size)
                x, width = builder.linear(x, name), bias.size
            elif layer in ACTIVATIONS:
                x = builder.op(ACTIVATIONS[layer], x)
            elif layer == "normalize" and i > 0:
                for name in (f"{i}.mean", f"{i}.scale"):
                    weights[name] = _of_shape(tensors[name], width)
                x = builder.normalize(x, str(i))
            elif layer not in ("normalize", "split", "join", "squash"):
                raise ValueError(f"unknown layer '{layer}'")
        builder.output(f"output{agent.suffix}", x, np.float32, [None, width])
    return Upgraded(head, builder.build(), weights)


def _head(action: Space, last_layer: str) -> str:
    if last_layer == "squash":
        return "squashed"
    if action.choices:
        return "categorical"
    return "gaussian" if last_layer == "linear" else "deterministic"


def _normalizer(observation: Space, tensors: Tensors) -> Tensors:
    """Format 1 had one mean and one scale for the whole flat observation."""
    weights, start = {}, 0
    for name, part in parts_of(observation).items():
        for statistic in ("mean", "scale"):
            whole = _of_shape(tensors[f"0.{statistic}"], observation.size)
            weights[f"{name}.{statistic}"] = whole[start : start + part.size]
        start += part.size
    return weights


def _of_shape(tensor: Array, *shape: int) -> Array:
    if tensor.shape != shape:
        raise ValueError("its tensors do not match its layers")
    return tensor
