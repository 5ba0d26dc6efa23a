"""From a model in torch to the policy that actors run: a graph, built once, and its weights."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from onstage_learner.models.encoders.encoder import Encoder
from onstage_learner.models.encoders.graph import INPUT, OUTPUT, EncoderGraph
from onstage_learner.models.memory.layers import Memory
from onstage_learner.models.normalizer import Normalizer
from onstage_protos.data.graph.graph import Graph
from onstage_protos.data.graph.layers import PolicyBuilder
from onstage_protos.data.heads import FORBIDDEN
from onstage_protos.data.policy import MAX_POLICY_BYTES, PolicyData
from onstage_protos.data.specs import ACTION_MASK, Agent, EnvSpec
from onstage_protos.data.tensor_file import Tensors


class AgentModel(NamedTuple):
    """One agent's share of a model."""

    encoder: Encoder | None
    layers: Sequence[tuple[Tensor, Tensor]]
    """The [inputs, outputs] weight and the bias of each layer of its MLP."""
    memory: Memory | None = None


class Exporter:
    """Raises InputError for an encoder that actors could not run.

    Args:
        head: a name in heads.py. `deterministic` takes the tanh of the MLP's outputs.
        encoders: each agent's, or none.
    """

    def __init__(self, spec: EnvSpec, head: str, encoders: Sequence[Encoder]) -> None:
        self._spec, self._head = spec, head
        self._encoder_graphs = [EncoderGraph(encoder) for encoder in encoders]
        self._built: tuple[object, Graph] | None = None
        size = sum(t.nbytes for encoder in encoders for t in encoder.state_dict().values())
        if size > MAX_POLICY_BYTES // 2:
            limit = MAX_POLICY_BYTES >> 21
            raise encoders[0].refusal(f"takes {size >> 20} MiB, and the limit is {limit} MiB")

    def check(self, encoders: Sequence[Encoder]) -> None:
        """Raises InputError if the encoders no longer compute what their graphs do."""
        for graph, encoder in zip(self._encoder_graphs, encoders, strict=True):
            graph.check(encoder)

    def export(
        self,
        normalizer: Normalizer,
        models: Sequence[AgentModel],
        activation: str,
        log_std: Tensor | None,
    ) -> PolicyData:
        """A copy, which later updates leave as it is."""
        spec, tensors = self._spec, normalizer.graph_weights()
        agents = spec.each_agent()
        for index, (agent, model) in enumerate(zip(agents, models, strict=True)):
            if model.encoder is not None:
                for name, tensor in self._encoder_graphs[index].weights(model.encoder).items():
                    tensors[f"encoder{agent.suffix}.{name}"] = tensor
            if model.memory is not None:
                tensors |= model.memory.graph_weights()
            for layer, (weight, bias) in enumerate(model.layers):
                tensors[f"body{agent.suffix}.{layer}.weight"] = weight
                tensors[f"body{agent.suffix}.{layer}.bias"] = bias
        if log_std is not None:
            tensors["log_std"] = log_std
        weights = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}

        layout = activation, [(name, array.dtype, array.shape) for name, array in weights.items()]
        if self._built is None or self._built[0] != layout:
            self._built = layout, self._build(weights, normalizer, models, activation)
        return PolicyData(
            spec.observations["policy"],
            spec.action,
            self._head,
            self._built[1],
            weights,
            spec.controller,
            spec.agents,
            spec.masked,
            models[0].memory.state_size if models[0].memory else 0,
        )

    def _build(
        self,
        weights: Tensors,
        normalizer: Normalizer,
        models: Sequence[AgentModel],
        activation: str,
    ) -> Graph:
        builder = PolicyBuilder(weights)
        for index, (agent, model) in enumerate(zip(self._spec.each_agent(), models, strict=True)):
            x = _add_observation(builder, agent, normalizer)
            if model.encoder is not None:
                feed = partial(_feed_encoder, builder, agent, x)
                graph = self._encoder_graphs[index].graph
                (x,) = builder.include(graph, [OUTPUT], feed)
            if model.memory is not None:
                state_shape = [None, model.memory.state_size]
                state = builder.input("state", np.float32, state_shape)
                remembered, next_state = model.memory.add_to_graph(builder, x, state)
                x = builder.join([x, remembered])
            x = builder.mlp(x, f"body{agent.suffix}", activation)
            if self._head == "deterministic":
                x = builder.op("Tanh", x)
            size = len(model.layers[-1][1])
            if self._spec.masked:
                x = _add_mask(builder, x, sum(self._spec.action.choices), size)
            builder.output(f"output{agent.suffix}", x, np.float32, [None, size])
            if model.memory is not None:
                builder.output("next_state", next_state, np.float32, state_shape)
        return builder.build()


def _add_observation(builder: PolicyBuilder, agent: Agent, normalizer: Normalizer) -> str:
    pieces = []
    for name, part in agent.parts.items():
        x = builder.observation(name, part)
        pieces.append(builder.op("Div", x, np.float32(255)) if name in normalizer.images else x)
    return builder.join(pieces)


def _add_mask(builder: PolicyBuilder, out: str, values: int, size: int) -> str:
    """The first `values` outputs are those of choices. Any others are a mixed head's means."""
    allowed = builder.input(ACTION_MASK, bool, [None, values])
    if values == size:
        return builder.op("Where", allowed, out, np.float32(FORBIDDEN))
    logits = builder.op("Slice", out, [0], [values], [1])
    means = builder.op("Slice", out, [values], [size], [1])
    return builder.join([builder.op("Where", allowed, logits, np.float32(FORBIDDEN)), means])


def _feed_encoder(builder: PolicyBuilder, agent: Agent, normalized: str, name: str) -> str:
    if name == INPUT:
        return normalized
    return builder.weight(f"encoder{agent.suffix}.{name}")
