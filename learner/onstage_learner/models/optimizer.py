"""Adam (Kingma and Ba, 2015) over one flat vector."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from onstage_protos.runtime.errors import InputError

_BETA2, _EPSILON = 0.999, 1e-5


def flatten(parameters: Iterable[nn.Parameter]) -> Tensor:
    """Makes them views of one vector, and returns it."""
    owned = list(parameters)
    flat = _joined(owned).detach()
    nn.utils.vector_to_parameters(flat, owned)
    return flat


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _clipping_divisor(gradient: Tensor, max_norm: float) -> Tensor:
    """What brings the norm of `gradient` down to `max_norm`, or 1."""
    # Squares overflow float32 long before the gradient does. Asking a GPU if they did is slow.
    norm = torch.linalg.vector_norm(gradient, dtype=None if gradient.is_cpu else torch.float64)
    if gradient.is_cpu and math.isinf(norm):
        norm = torch.linalg.vector_norm(gradient, dtype=torch.float64)
    return norm.div_(max_norm).clamp_(min=1).float()


class Adam(nn.Module):
    """Takes the steps of `torch.optim.Adam` with `eps=1e-5`, after clipping the gradient's norm.

    With small networks the cost of `torch.optim` is all overhead per tensor, and its first use
    spends seconds importing the compiler. So the parameters become views of one vector, `flat`,
    and a step is a few operations on that. It goes tensor by tensor where some have no gradient, or
    have left the vector: for another optimizer's, or for another device.
    """

    mean: Tensor
    square: Tensor

    def __init__(self, parameters: Iterable[nn.Parameter], beta1: float = 0.9) -> None:
        super().__init__()
        self._owned = list(parameters)
        if not self._owned:
            raise InputError("onstage.Adam was given no parameters")
        self._beta1 = beta1
        self._steps = [0] * len(self._owned)
        self._addresses: list[int] = []
        alike = len({parameter.dtype for parameter in self._owned}) == 1
        if alike and len(set(self._owned)) == len(self._owned):
            self.flat = flatten(self._owned)
            self._addresses = [parameter.data_ptr() for parameter in self._owned]
        self.register_buffer("mean", torch.zeros_like(_joined(self._owned)))
        self.register_buffer("square", torch.zeros_like(self.mean))

    def minimize(self, loss: Tensor, lr: float, max_norm: float) -> None:
        """Leaves alone each parameter that is frozen, or that `loss` does not depend on."""
        trainable = [parameter for parameter in self._owned if parameter.requires_grad]
        if not trainable:
            return
        found = dict(
            zip(trainable, torch.autograd.grad(loss, trainable, allow_unused=True), strict=True)
        )
        # With `pop`, a parameter that is listed twice takes one step.
        gradients = [found.pop(parameter, None) for parameter in self._owned]
        given = [gradient for gradient in gradients if gradient is not None]
        if len(given) == len(gradients) and self._moves_as_one():
            self.descend(given, lr, max_norm)
        elif given:
            self._step_each(gradients, _clipping_divisor(_joined(given), max_norm), lr)

    def _moves_as_one(self) -> bool:
        addresses = [parameter.data_ptr() for parameter in self._owned]
        return addresses == self._addresses and len(set(self._steps)) == 1

    @torch.no_grad()
    def _step_each(self, gradients: Sequence[Tensor | None], divisor: Tensor, lr: float) -> None:
        sizes = [parameter.numel() for parameter in self._owned]
        means, squares = self.mean.split(sizes), self.square.split(sizes)
        for i, (parameter, gradient) in enumerate(zip(self._owned, gradients, strict=True)):
            if gradient is None:
                continue
            self._steps[i] += 1
            clipped = (gradient.flatten() / divisor).to(self.mean.dtype)
            means[i].lerp_(clipped, 1 - self._beta1)
            squares[i].lerp_(clipped.square(), 1 - _BETA2)
            mean = means[i] / (1 - self._beta1 ** self._steps[i])
            spread = (squares[i] / (1 - _BETA2 ** self._steps[i])).sqrt() + _EPSILON
            parameter.data.sub_((mean / spread).view_as(parameter), alpha=lr)

    def descend(self, gradients: Iterable[Tensor], lr: float, max_norm: float) -> None:
        """As `step`, with a gradient for each parameter, in their order."""
        self.step(_joined(gradients), lr, max_norm)

    def step(self, gradient: Tensor, lr: float, max_norm: float) -> None:
        """Moves `flat`, for a caller that works out its own gradient. It writes over `gradient`."""
        steps = self._steps[0] + 1
        self._steps[:] = [steps] * len(self._owned)
        torch._fused_adam_(
            [self.flat],
            [gradient],
            [self.mean],
            [self.square],
            [],
            [self.flat.new_full((), steps, dtype=torch.float32)],
            lr=lr,
            beta1=self._beta1,
            beta2=_BETA2,
            weight_decay=0.0,
            eps=_EPSILON,
            amsgrad=False,
            maximize=False,
            grad_scale=_clipping_divisor(gradient, max_norm),
        )

    def get_extra_state(self) -> Tensor:
        """The count of steps: one number, or one for each parameter where they differ."""
        return torch.tensor(self._steps[0] if len(set(self._steps)) == 1 else self._steps)

    def set_extra_state(self, state: Tensor) -> None:
        self._steps = state.expand(len(self._owned)).tolist()
