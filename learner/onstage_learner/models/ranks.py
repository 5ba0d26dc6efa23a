"""Data parallelism: several ranks take together the gradient step that one would take alone.

Every rank has the whole batch and the same seeds, so all of them normalize it alike and cut it into
the same minibatches. Each computes the gradient of its share of a minibatch's rows, and the
optimizer steps along the mean of those.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.utils._pytree import tree_map_only

Batch = TypeVar("Batch", bound=tuple[Any, ...])


class RankLost(Exception):
    """Another rank has gone."""


def collective(call: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    """Makes a call of `torch.distributed`."""
    try:
        call(*arguments, **options)
    except RuntimeError as error:
        raise RankLost(str(error)) from error


class Ranks:
    """This process's place among those that train. A lone rank changes nothing that it is given.

    Attributes:
        weight: this rank's part in a `mean`, which is its part of the last rows that were shared.
    """

    def __init__(self, index: int = 0, count: int = 1, group: Any = None) -> None:
        self.index, self.count = index, count
        self.weight = 1 / count
        self._group = group
        self._rows, self._own = 0, slice(None)

    def join(self, algorithm: nn.Module) -> None:
        """Gives itself to each part of an algorithm that has a `ranks`."""
        for module in algorithm.modules():
            if isinstance(getattr(module, "ranks", None), Ranks):
                module.ranks = self  # type: ignore[assignment]

    def _part_of(self, rows: int) -> slice:
        return slice(rows * self.index // self.count, rows * (self.index + 1) // self.count)

    def share(self, rows: Tensor, steps: Tensor | None = None) -> Tensor:
        """This rank's rows of a minibatch. Too few to go round are all taken by every rank.

        Args:
            steps: how many of the loss's terms each row stands for, if that is not one.
        """
        if self.count == 1:
            return rows
        self._rows = len(rows)
        if len(rows) < self.count:
            self._own, self.weight = slice(None), 1 / self.count
            return rows
        own = self._own = self._part_of(len(rows))
        if steps is None:
            self.weight = (own.stop - own.start) / len(rows)
        else:
            self.weight = int(steps[own].sum()) / int(steps.sum())
        return rows[own]

    def share_each(self, batch: Batch) -> Batch:
        """As `share`, for a named tuple of columns and Nones."""
        if self.count == 1:
            return batch
        return tree_map_only(Tensor, self.share, batch)

    def noise(self, draw: Callable[[list[int]], Tensor], shape: list[int], axis: int) -> Tensor:
        """This rank's share, along `axis`, of the noise that a lone rank would `draw`."""
        if self.count == 1:
            return draw(shape)
        whole = list(shape)
        whole[axis] = self._rows
        return draw(whole).movedim(axis, 0)[self._own].movedim(0, axis)

    def average(self, values: Tensor) -> None:
        """Makes a mean over this rank's share, in place, the mean over the whole minibatch."""
        if self.count > 1:
            collective(distributed.all_reduce, values.mul_(self.weight), group=self._group)

    def mean(self, values: Tensor) -> Tensor:
        """As `average`, with a new tensor that gradients flow through."""
        return values if self.count == 1 else _Mean.apply(values, self)

    def mean_metrics(self, metrics: Mapping[str, float], device: torch.device) -> dict[str, float]:
        if self.count == 1:
            return dict(metrics)
        values = torch.tensor(list(metrics.values()), dtype=torch.float64, device=device)
        return dict(zip(metrics, self.mean(values).tolist(), strict=True))

    def gather(self, own: Tensor, rows: int) -> Tensor:
        """All `rows` rows, from each rank's share of them."""
        if len(own) == rows:
            return own
        whole = own.new_zeros(rows, *own.shape[1:])
        whole[self._part_of(rows)] = own
        collective(distributed.all_reduce, whole, group=self._group)
        return whole

    def map(self, function: Callable[..., Tensor], *columns: Any) -> Tensor:
        """`function(*columns)` with no gradient, where each rank works out some of the rows."""
        own = [column if column is None else self.share(column) for column in columns]
        return self.gather(function(*own), len(columns[0]))

    @torch.inference_mode()
    def agree(self, algorithm: nn.Module) -> None:
        """Gives every rank the state of the first.

        Theirs differ by a user's batch norm, and by rounding where their hardware does.
        """
        if self.count == 1:
            return
        state = sorted([*algorithm.parameters(), *algorithm.buffers()], key=_kind)
        for _, of_a_kind in itertools.groupby(state, _kind):
            tensors = list(of_a_kind)
            joined = torch.cat([tensor.flatten() for tensor in tensors])
            collective(distributed.broadcast, joined.view(torch.uint8), 0, group=self._group)
            if self.index:
                parts = joined.split([tensor.numel() for tensor in tensors])
                for tensor, part in zip(tensors, parts, strict=True):
                    tensor.copy_(part.view(tensor.shape))


ALONE = Ranks()


def _kind(tensor: Tensor) -> str:
    return str(tensor.dtype)


class _Mean(torch.autograd.Function):
    """The mean feeds every rank's loss, so its gradient is the mean of theirs."""

    @staticmethod
    def forward(context: Any, values: Tensor, ranks: Ranks) -> Tensor:
        context.ranks = ranks
        mean = values.clone(memory_format=torch.contiguous_format)
        ranks.average(mean)
        return mean

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.ranks.mean(gradient), None
