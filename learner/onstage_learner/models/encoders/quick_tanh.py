"""Gives an encoder's `nn.Tanh` layers NumPy's kernel, on a CPU.

Torch takes tanh from Intel's MKL, which on an AMD CPU is nine times slower than NumPy. It then
costs twice as much as the matrix product before it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.models.encoders.encoder import Encoder


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        np.tanh(x.detach().numpy(), out=y.numpy())
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, at_output: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(at_output, *context.saved_tensors)


def _tanh(x: Tensor) -> Tensor:
    return _Tanh.apply(x) if x.is_cpu and x.dtype == torch.float32 else x.tanh()


def use_quick_tanh(algorithm: nn.Module) -> None:
    """Call it once the encoders' graphs have been exported, since NumPy can't be traced."""
    for encoder in algorithm.modules():
        if isinstance(encoder, Encoder):
            for layer in encoder.modules():
                if type(layer) is nn.Tanh:
                    layer.forward = _tanh  # type: ignore[method-assign, assignment]
