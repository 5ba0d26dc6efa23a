"""Adam's steps and state with less overhead, for the built-in algorithms' small networks."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from onstage_learner.models.optimizer import BETA2, EPSILON, Adam, Slot, clip_norm


class DirectAdam(Adam):
    """Calls Adam's kernel itself, since torch's checks around it take several times as long."""

    def _move(
        self, weights: list[Tensor], gradients: list[Tensor], slots: Sequence[Slot], lr: float
    ) -> None:
        steps = [slot.steps.add_(1) for slot in slots]
        torch._fused_adam_(
            weights,
            gradients,
            [slot.mean for slot in slots],
            [slot.square for slot in slots],
            [],
            steps,
            lr=lr,
            beta1=self._beta1,
            beta2=BETA2,
            weight_decay=0.0,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )


class VectorAdam(DirectAdam):
    """With less overhead still: the parameters become views of one vector."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        owned = list(parameters)
        vector = nn.utils.parameters_to_vector(owned).detach()
        nn.utils.vector_to_parameters(vector, owned)
        super().__init__([nn.Parameter(vector, requires_grad=False)])
        (self._slot,) = self._slots()

    def step(self, gradient: Tensor, lr: float, max_norm: float) -> None:
        self.ranks.average(gradient)
        clip_norm(gradient, max_norm)
        self._move([self._slot.parameter], [gradient], [self._slot], lr)
