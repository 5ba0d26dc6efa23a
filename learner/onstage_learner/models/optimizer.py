"""Adam (Kingma and Ba, 2015) with gradient clipping, as a module whose state is saved."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from onstage_learner.models.ranks import ALONE, Ranks
from onstage_protos.runtime.errors import InputError

BETA2, EPSILON = 0.999, 1e-5


class Slot(NamedTuple):
    """A parameter, and flat views of its part of the optimizer's state."""

    parameter: nn.Parameter
    mean: Tensor
    square: Tensor
    steps: Tensor


class Adam(nn.Module):
    """The Adam optimizer with gradient clipping, as a torch module.

    It takes the same steps as `torch.optim.Adam` with `eps=1e-5`. Because it is a module,
    checkpoints save its state if it is an attribute of your `Algorithm`. Two optimizers may share
    parameters. The public interface is `minimize`. The other members are internal, and may change.

    Args:
        parameters: The parameters to train. They are changed in place, and never moved.
        beta1: The decay rate of the gradient's running mean.

    Attributes:
        mean: The running mean of all the parameters' gradients, as one vector.
        square: The running mean of the squared gradients.

    Raises:
        InputError: If `parameters` is empty.
    """

    # It calls the functional Adam, because building a `torch.optim.Optimizer` imports the compiler,
    # which takes seconds.

    mean: Tensor
    square: Tensor
    ranks: Ranks = ALONE

    def __init__(self, parameters: Iterable[nn.Parameter], beta1: float = 0.9) -> None:
        super().__init__()
        self._owned = list(parameters)
        if not self._owned:
            raise InputError("onstage.Adam was given no parameters")
        self._beta1 = beta1
        self._steps = torch.zeros(len(self._owned), dtype=torch.float32)
        self._cached_slots: list[Slot] = []
        self.register_buffer("mean", torch.zeros_like(_joined(self._owned)))
        self.register_buffer("square", torch.zeros_like(self.mean))

    def minimize(self, loss: Tensor, lr: float, max_norm: float) -> None:
        """Computes the gradient of a loss, clips its norm, and takes one Adam step.

        It skips each parameter that is frozen, or that `loss` does not depend on.

        Args:
            loss: A scalar tensor. Do not call `backward` on it.
            lr: The learning rate for this step.
            max_norm: The maximum norm of the gradient, over all the parameters together.
        """
        trained = [slot.parameter for slot in self._slots() if slot.parameter.requires_grad]
        if trained:
            gradients = torch.autograd.grad(loss, trained, allow_unused=True)
            self.step_each(dict(zip(trained, gradients, strict=True)), lr, max_norm)

    def step_each(
        self, gradients: Mapping[nn.Parameter, Tensor | None], lr: float, max_norm: float
    ) -> None:
        """Takes gradients by parameter, and leaves alone each parameter that has none."""
        slots, found = [], []
        for slot in self._slots():
            if (gradient := gradients.get(slot.parameter)) is not None:
                slots.append(slot)
                found.append(gradient)
        if slots:
            self._step(slots, _joined(found), lr, max_norm)

    def step(self, gradient: Tensor, lr: float, max_norm: float) -> None:
        """Takes the gradients of all the parameters, joined in one vector. It writes over them."""
        self._step(self._slots(), gradient, lr, max_norm)

    @torch.inference_mode()
    def _step(self, slots: Sequence[Slot], gradient: Tensor, lr: float, max_norm: float) -> None:
        dtype = self.mean.dtype
        gradient = gradient.to(dtype)
        self.ranks.average(gradient)
        clip_norm(gradient, max_norm)
        # Torch's fused kernel pairs elements by their place in memory. So it gets a flat copy of a
        # parameter with another layout or dtype, such as a channels-last convolution's.
        weights, copies = [], []
        for slot in slots:
            weight = slot.parameter.data
            if weight.dtype == dtype and weight.is_contiguous():
                weights.append(weight.flatten())
            else:
                weights.append(weight.to(dtype).contiguous().flatten())
                copies.append((weight, weights[-1]))
        gradients = list(gradient.split_with_sizes([weight.numel() for weight in weights]))
        self._move(weights, gradients, slots, lr)
        for weight, copy in copies:
            weight.copy_(copy.view_as(weight))

    def _move(
        self, weights: list[Tensor], gradients: list[Tensor], slots: Sequence[Slot], lr: float
    ) -> None:
        adam(
            params=weights,
            grads=gradients,
            exp_avgs=[slot.mean for slot in slots],
            exp_avg_sqs=[slot.square for slot in slots],
            max_exp_avg_sqs=[],
            state_steps=[slot.steps for slot in slots],
            fused=True,
            amsgrad=False,
            beta1=self._beta1,
            beta2=BETA2,
            lr=lr,
            weight_decay=0.0,
            eps=EPSILON,
            maximize=False,
        )

    def _slots(self) -> list[Slot]:
        """One for each parameter, however often it is listed."""
        # `Module.to` replaces the buffers, and views of the old ones are then of no use.
        if not self._cached_slots or self._cached_slots[0].mean.data_ptr() != self.mean.data_ptr():
            self._cached_slots = self._new_slots()
        return self._cached_slots

    @torch.inference_mode(False)
    def _new_slots(self) -> list[Slot]:
        self._steps = self._steps.to(self.mean.device)
        sizes = [parameter.numel() for parameter in self._owned]
        means, squares = self.mean.split(sizes), self.square.split(sizes)
        slots: dict[nn.Parameter, Slot] = {}
        for i, parameter in enumerate(self._owned):
            slots.setdefault(parameter, Slot(parameter, means[i], squares[i], self._steps[i]))
        return list(slots.values())

    def get_extra_state(self) -> Tensor:
        """The count of steps: one number, or one for each parameter where they differ."""
        steps = self._steps.cpu().long()
        return steps[0] if (steps == steps[0]).all() else steps

    def set_extra_state(self, state: Tensor) -> None:
        self._steps.copy_(state)


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def clip_norm(gradient: Tensor, max_norm: float) -> None:
    """Scales `gradient` down in place, if its norm is over `max_norm`."""
    # Squares overflow float32 long before the gradient does, so float64 is the safe way. It is
    # slow on a CPU, where asking first whether it is needed costs nothing.
    if gradient.is_cpu and math.isfinite(norm := torch.linalg.vector_norm(gradient).item()):
        if norm > max_norm:
            gradient.mul_(max_norm / norm)
    else:
        wide_norm = torch.linalg.vector_norm(gradient, dtype=torch.float64)
        gradient.div_((wide_norm / max_norm).clamp(min=1))
