"""SOAP (Vyas et al., 2024): Adam, in the eigenbases of each layer's gradients.

A layer's inputs are correlated, and so are the gradients at its outputs. Adam scales each weight by
itself, so it takes long steps along a few directions and hardly moves along the rest. In the
eigenbases it moves as far along each.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onstage_learner.models.optimizer import Adam, Slot

_DECAY = 0.99
"""Of the running means of squares, both Adam's and the layers' covariances."""
_EPSILON = 1e-7
_STEPS_PER_BASIS = 32
"""The least. A large layer waits a third of its size, since its eigenvectors cost so much more."""


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor


class _Side(nn.Module):
    """The covariance of a gradient's rows or columns, and its eigenvectors as columns."""

    covariance: Tensor
    basis: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("covariance", torch.zeros(size, size))
        self.register_buffer("basis", torch.eye(size))

    def renew_basis(self) -> Tensor:
        """Returns the rotation from the old basis to the new."""
        # An update that has blown up is undone by the trainer, so this must not raise meanwhile.
        scaled = (self.covariance / self.covariance.trace()).nan_to_num_(0, 0, 0)
        scaled.diagonal().add_(1e-7)  # The solver may not converge on a matrix of mostly zeros.
        basis = torch.linalg.eigh(scaled).eigenvectors
        rotation = basis.T @ self.basis
        self.basis.copy_(basis)
        return rotation


class _Matrix(NamedTuple):
    """One layer's [outputs, inputs + 1] views of the optimizer's vectors, and its two sides."""

    values: Tensor
    mean: Tensor
    square: Tensor
    rows: _Side
    columns: _Side


class Soap(Adam):
    """Steps one vector of weights. Each layer's bias counts as one more column of its weight.

    The running means are in the eigenbases, with the layers first and any other parameters last.

    Args:
        weights: the vector, of which each key of `rates` is a view.
        layers: those to rotate. Other parameters take Adam's steps.
        rates: each parameter's learning rate, as a multiple of the one that `step` is given.
    """

    def __init__(
        self,
        weights: nn.Parameter,
        layers: Sequence[Layer],
        rates: Mapping[Tensor, float],
        beta1: float,
    ) -> None:
        super().__init__([weights], beta1)
        device = weights.device
        places = {part: _places(part, weights) for part in rates}
        all_rates = torch.zeros_like(weights.detach())
        for part, rate in rates.items():
            all_rates[places[part]] = rate
        blocks = [torch.column_stack([places.pop(w), places.pop(b)]) for w, b in layers]
        self._order = torch.cat([block.flatten() for block in (*blocks, *places.values())])
        self._rates = all_rates[self._order]
        self.sides = nn.ModuleList(_Side(size) for block in blocks for size in block.shape)
        self.to(device)

        self._values = torch.zeros_like(self.mean)
        self._matrices, start = [], 0
        for block, rows, columns in zip(blocks, self.sides[::2], self.sides[1::2], strict=True):
            place = slice(start, start + block.numel())
            views = (x[place].view(block.shape) for x in (self._values, self.mean, self.square))
            self._matrices.append(_Matrix(*views, rows, columns))  # type: ignore[arg-type,call-arg]
            start = place.stop

    def _move(
        self, weights: list[Tensor], gradients: list[Tensor], slots: Sequence[Slot], lr: float
    ) -> None:
        steps = int(slots[0].steps.add_(1))
        # `_values` holds in turn the gradient, the rotated gradient, and the step.
        torch.index_select(gradients[0], 0, self._order, out=self._values)
        for matrix in self._matrices:
            gradient, _, _, rows, columns = matrix
            rows.covariance.addmm_(gradient, gradient.T, beta=_DECAY)
            columns.covariance.addmm_(gradient.T, gradient, beta=_DECAY)
            # The first covariances change quickly, so steps 1, 2, 4 and so on renew the bases too.
            period = max(_STEPS_PER_BASIS, max(gradient.shape) // 3)
            if steps % period == 0 or steps.bit_count() == 1:
                _renew_bases(matrix)
            torch.mm(rows.basis.T.mm(gradient), columns.basis, out=gradient)

        self.mean.lerp_(self._values, 1 - self._beta1)
        self.square.lerp_(self._values.square_(), 1 - _DECAY)
        spread = (self.square / (1 - _DECAY**steps)).sqrt_().add_(_EPSILON)
        torch.div(self.mean, spread, out=self._values)

        for step, _, _, rows, columns in self._matrices:
            torch.mm(rows.basis.mm(step), columns.basis.T, out=step)
        self._values.mul_(self._rates)
        weights[0].index_add_(0, self._order, self._values, alpha=-lr / (1 - self._beta1**steps))


def _places(part: Tensor, whole: Tensor) -> Tensor:
    """The index in `whole` of each element of a view of it."""
    start = int(part.storage_offset() - whole.storage_offset())
    return torch.arange(start, start + part.numel(), device=whole.device).view(part.shape)


def _renew_bases(matrix: _Matrix) -> None:
    """Carries the running means over. The squares are rotated as independent variances would be."""
    left, right = matrix.rows.renew_basis(), matrix.columns.renew_basis().T
    matrix.mean.copy_(left @ matrix.mean @ right)
    matrix.square.copy_(left.square() @ matrix.square @ right.square())
