"""A GRU (Cho et al., 2014) and an LSTM (Hochreiter and Schmidhuber, 1997), in torch and as graphs.

Their gates are laid out as those of `torch.nn.GRUCell` and `torch.nn.LSTMCell`.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from onstage_learner.models.memory.backprop import GRUSteps, LSTMSteps
from onstage_learner.models.mlp import MLP
from onstage_learner.models.settings import STATE_VECTORS, ModelSettings
from onstage_protos.data.graph.layers import PolicyBuilder


class Memory(nn.Module, ABC):
    """Its state is one vector, which begins with its output. An episode starts from zeros.

    Attributes:
        size: the width of its output.
        from_input, from_state: the linear maps, from the input and the last output, to the gates.
    """

    GATES: ClassVar[int]
    VECTORS: ClassVar[int]
    """How many vectors of `size` its state has."""
    STEPS: ClassVar[type[torch.autograd.Function]]

    def __init__(self, inputs: int, size: int, generator: torch.Generator) -> None:
        super().__init__()
        self.size, self.state_size = size, self.VECTORS * size
        gates = self.GATES * size
        self.from_input = MLP([inputs, gates], "tanh", 1.0, generator)
        self.from_state = MLP([size, gates], "tanh", 1.0, generator)
        with torch.no_grad():
            for linear in (self.from_input, self.from_state):
                weight, _ = linear.layers()[0]
                weight *= (max(weight.shape) / weight.shape[1]) ** 0.5  # For gates of unit size.

    def forward(self, x: Tensor, state: Tensor, valid: Tensor) -> Tensor:
        """The [B, T, size] outputs along some snippets.

        Args:
            x: [B, T, inputs].
            state: [B, state_size], before the first step.
            valid: [B, T - 1] or longer. A step that is not valid is a reset, and clears the state.
        """
        carried = x.new_ones(x.shape[1], len(x), 1)
        carried[1:, :, 0] = valid[:, : x.shape[1] - 1].T
        gate_inputs = self.from_input(x.transpose(0, 1).contiguous())
        outputs = self.STEPS.apply(gate_inputs, state, carried, *self.from_state.layers()[0])
        return outputs.transpose(0, 1)

    def unroll_by_autograd(self, x: Tensor, state: Tensor, valid: Tensor) -> Tensor:
        """The definition of `forward`, which is about twice as quick."""
        outputs = []
        for t, gate_inputs in enumerate(self.from_input(x).unbind(1)):
            if t:
                state = state * valid[:, t - 1, None]
            state = self.next_state(gate_inputs, state)
            outputs.append(state[:, : self.size])
        return torch.stack(outputs, dim=1)

    @abstractmethod
    def next_state(self, gate_inputs: Tensor, state: Tensor) -> Tensor:
        """One step. `gate_inputs` are `from_input`'s outputs."""

    @abstractmethod
    def add_to_graph(self, builder: PolicyBuilder, x: str, state: str) -> tuple[str, str]:
        """One step. Returns the output and the next state."""

    def graph_weights(self) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = {}
        for name, linear in (("input", self.from_input), ("state", self.from_state)):
            weight, bias = linear.layers()[0]
            weights |= {f"memory.{name}.weight": weight.T, f"memory.{name}.bias": bias}
        return weights

    def _chunks(self, builder: PolicyBuilder, x: str, count: int) -> list[str]:
        starts = range(0, count * self.size, self.size)
        return [builder.op("Slice", x, [start], [start + self.size], [1]) for start in starts]


class GRU(Memory):
    GATES, VECTORS, STEPS = 3, STATE_VECTORS["gru"], GRUSteps

    def next_state(self, gate_inputs: Tensor, state: Tensor) -> Tensor:
        x_reset, x_keep, x_new = gate_inputs.chunk(3, dim=1)
        h_reset, h_keep, h_new = self.from_state(state).chunk(3, dim=1)
        reset, keep = (x_reset + h_reset).sigmoid(), (x_keep + h_keep).sigmoid()
        new = (x_new + reset * h_new).tanh()
        return new + keep * (state - new)

    def add_to_graph(self, builder: PolicyBuilder, x: str, state: str) -> tuple[str, str]:
        op = builder.op
        x_reset, x_keep, x_new = self._chunks(builder, builder.linear(x, "memory.input"), 3)
        h_reset, h_keep, h_new = self._chunks(builder, builder.linear(state, "memory.state"), 3)
        reset = op("Sigmoid", op("Add", x_reset, h_reset))
        keep = op("Sigmoid", op("Add", x_keep, h_keep))
        new = op("Tanh", op("Add", x_new, op("Mul", reset, h_new)))
        output = op("Add", new, op("Mul", keep, op("Sub", state, new)))
        return output, output


class LSTM(Memory):
    """Its state is its output, and then its cell."""

    GATES, VECTORS, STEPS = 4, STATE_VECTORS["lstm"], LSTMSteps

    def __init__(self, inputs: int, size: int, generator: torch.Generator) -> None:
        super().__init__(inputs, size, generator)
        _, bias = self.from_input.layers()[0]
        bias.data[size : 2 * size] = 1  # It starts by forgetting little.

    def next_state(self, gate_inputs: Tensor, state: Tensor) -> Tensor:
        output, cell = state.chunk(2, dim=1)
        admit, keep, new, show = (gate_inputs + self.from_state(output)).chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
        return torch.cat([show.sigmoid() * cell.tanh(), cell], dim=1)

    def add_to_graph(self, builder: PolicyBuilder, x: str, state: str) -> tuple[str, str]:
        op = builder.op
        output, cell = self._chunks(builder, state, 2)
        gates = op("Add", builder.linear(x, "memory.input"), builder.linear(output, "memory.state"))
        admit, keep, new, show = self._chunks(builder, gates, 4)
        kept = op("Mul", op("Sigmoid", keep), cell)
        cell = op("Add", kept, op("Mul", op("Sigmoid", admit), op("Tanh", new)))
        output = op("Mul", op("Sigmoid", show), op("Tanh", cell))
        return output, builder.join([output, cell])


def make_memory(settings: ModelSettings, inputs: int, generator: torch.Generator) -> Memory | None:
    if settings.memory == "none":
        return None
    kind = GRU if settings.memory == "gru" else LSTM
    return kind(inputs, settings.memory_size, generator)
