"""Backpropagation through time, written out by hand.

A step of a small recurrent layer is so little arithmetic that autograd's bookkeeping costs as much
again. Here all that does not depend on the next step is worked out for all steps at once.
`Memory.unroll_by_autograd` is the definition, and a test holds this file to it.

Each function takes these, and gives the [T, B, size] outputs. `at_x` is the gradient at `x`.

    gate_inputs: [T, B, gates x size].
    state: [B, state_size], before the first step. It gets no gradient.
    carried: [T, B, 1]: 0 where the state is cleared before the step, and otherwise 1.
    weight, bias: of the map from the last output to the gates.
"""

from typing import Any

import torch
from torch import Tensor

Gradients = tuple[Tensor, None, None, Tensor, Tensor]


class GRUSteps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, gate_inputs: Tensor, state: Tensor, carried: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        size, transposed = state.shape[1], weight.T.contiguous()
        from_state = torch.empty_like(gate_inputs)
        gates, new = (part.clone() for part in gate_inputs.split([2 * size, size], dim=2))
        before, outputs = torch.empty_like(new), torch.empty_like(new)
        h_gates, h_new = from_state.split([2 * size, size], dim=2)
        reset, keep = gates.chunk(2, dim=2)
        for t in range(len(new)):
            state = torch.mul(state, carried[t], out=before[t])
            torch.addmm(bias, state, transposed, out=from_state[t])
            gates[t].add_(h_gates[t]).sigmoid_()
            candidate = new[t].addcmul_(reset[t], h_new[t]).tanh_()
            state = torch.lerp(candidate, state, keep[t], out=outputs[t])
        ctx.save_for_backward(carried, weight, before, reset, keep, new, h_new)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, at_outputs: Tensor) -> Gradients:
        carried, weight, before, reset, keep, new, h_new = ctx.saved_tensors
        # The output's slopes along what goes into each sigmoid and tanh.
        along_new = (1 - keep) * (1 - new.square())
        along_h_new = along_new * reset
        along_reset = along_h_new * h_new * (1 - reset)
        along_keep = (before - new) * keep * (1 - keep)
        by_gate = torch.stack([along_reset, along_keep, along_h_new], dim=2)

        at_state = at_outputs.clone(memory_format=torch.contiguous_format)
        at_from_state, for_each_gate = by_gate.flatten(2), at_state.unsqueeze(2)
        for t in reversed(range(len(new))):
            by_gate[t].mul_(for_each_gate[t])
            if t:
                at_before = (at_state[t] * keep[t]).addmm_(at_from_state[t], weight)
                at_state[t - 1].addcmul_(at_before, carried[t])
        at_inputs = torch.cat([by_gate[:, :, :2].flatten(2), along_new * at_state], dim=2)
        return at_inputs, None, None, *_at_weight_and_bias(at_from_state, before)


class LSTMSteps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, gate_inputs: Tensor, state: Tensor, carried: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        output, cell = state.chunk(2, dim=1)
        gates, transposed = gate_inputs + bias, weight.T.contiguous()
        admit, keep, new, show = gates.chunk(4, dim=2)
        before, cell_before, squashed, candidates, outputs = (
            new.new_empty(new.shape) for _ in range(5)
        )
        for t in range(len(gates)):
            output = torch.mul(output, carried[t], out=before[t])
            cell = torch.mul(cell, carried[t], out=cell_before[t])
            own_gates = gates[t].addmm_(output, transposed)
            candidate = torch.tanh(new[t], out=candidates[t])
            own_gates.sigmoid_()
            cell = (keep[t] * cell).addcmul_(admit[t], candidate)
            output = torch.mul(show[t], torch.tanh(cell, out=squashed[t]), out=outputs[t])
        ctx.save_for_backward(carried, weight, before, cell_before, gates, candidates, squashed)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, at_outputs: Tensor) -> Gradients:
        carried, weight, before, cell_before, gates, new, squashed = ctx.saved_tensors
        admit, keep, _, show = gates.chunk(4, dim=2)
        # The cell's slopes along the first three gates, and the output's along the last.
        slopes = [
            new * admit * (1 - admit),
            cell_before * keep * (1 - keep),
            admit * (1 - new.square()),
            squashed * show * (1 - show),
        ]
        by_gate = torch.stack(slopes, dim=2)
        along_cell, cell_kept = show * (1 - squashed.square()), keep * carried

        at_output = at_outputs.clone(memory_format=torch.contiguous_format)
        at_gates, at_cell = by_gate.flatten(2), torch.zeros_like(at_output[0])
        into_cell, into_output = by_gate[:, :, :3], by_gate[:, :, 3]
        for_each_gate = at_cell.unsqueeze(1)
        for t in reversed(range(len(gates))):
            at_cell.addcmul_(at_output[t], along_cell[t])
            into_cell[t].mul_(for_each_gate)
            into_output[t].mul_(at_output[t])
            if t:
                at_output[t - 1].addcmul_(at_gates[t].mm(weight), carried[t])
                at_cell.mul_(cell_kept[t])
        return at_gates, None, None, *_at_weight_and_bias(at_gates, before)


def _at_weight_and_bias(at_gates: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
    at_gates = at_gates.flatten(0, 1)
    return at_gates.T.mm(before.flatten(0, 1)), at_gates.sum(dim=0)
