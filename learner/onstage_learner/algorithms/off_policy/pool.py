"""Snippets that are drawn from replay together, and then shuffled into many batches.

An item costs Reverb as much however small it is, so replay holds whole snippets. Neighbouring steps
are too alike to share a batch, so many snippets are drawn at once.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from onstage_learner.algorithms.off_policy.settings import OffPolicySettings
from onstage_learner.feed import Feed
from onstage_protos.data.spaces import Array

_POOL_STEPS = 16_384
_LEAST_ERROR = 1e-6
"""Keeps every snippet's priority above zero."""


def pool_count(settings: OffPolicySettings, snippets: float, most: float) -> int:
    """In how many pools to draw `snippets`, so that each has about `most` and yet fills a batch."""
    pool_size = min(_POOL_STEPS / settings.snippet_length, most)
    batch_size = settings.batch_size / settings.snippet_length
    return max(1, math.floor(snippets / max(pool_size, batch_size)))


class Pool:
    """Draws about `size` snippets, split among the tables by their `shares`.

    Attributes:
        drawn_count: how many snippets were drawn.
        snippets: those of the tables that gave any valid step, table after table.
    """

    def __init__(
        self, feed: Feed, settings: OffPolicySettings, shares: Mapping[str, float], size: float
    ) -> None:
        self._feed, self._settings = feed, settings
        self._batches = max(1, round(size * settings.snippet_length / settings.batch_size))
        self._draws, self.drawn_count = {}, 0
        for table, share in shares.items():
            draw = feed.draw_ahead(table, max(1, round(size * share)))
            self.drawn_count += len(draw.keys)
            if draw.snippets["valid"].any():
                self._draws[table] = draw
        self._shares = [shares[table] for table in self._draws]
        parts = [draw.snippets for draw in self._draws.values()]
        if len(parts) == 1:  # Copying images would take a while.
            self.snippets = parts[0]
        else:
            self.snippets = np.concatenate([np.zeros(0, feed.dtype), *parts], dtype=feed.dtype)

    def importance_weights(self) -> Array:
        """For each snippet, what makes up for its priority. The mean in each table is 1."""
        weights = []
        for draw in self._draws.values():
            weight = (draw.chances / draw.chances.min()) ** -self._settings.importance_exponent
            weights.append(weight / weight.mean())
        return np.concatenate(weights)

    def batch_rows(self, generator: torch.Generator) -> Tensor:
        """[batches, batch_size]: indices into the valid steps of `snippets`."""
        rows = [int(draw.snippets["valid"].sum()) for draw in self._draws.values()]
        return mixed_rows(rows, self._shares, self._batches, self._settings.batch_size, generator)

    def prioritize(self, snippet: Tensor, error: Tensor) -> None:
        """Sets each snippet's priority from the mean TD error of its steps that were learned from.

        Args:
            snippet: [N]: the snippet that each such step came from.
            error: [N]: the size of each step's TD error.
        """
        count, index = len(self.snippets), snippet.cpu().numpy()
        uses = np.bincount(index, minlength=count)
        mean_error = np.bincount(index, error.cpu().numpy(), count) / uses.clip(min=1)
        priorities = (mean_error + _LEAST_ERROR) ** self._settings.priority_exponent
        first = 0
        for table, draw in self._draws.items():
            own = slice(first, first + len(draw.keys))
            used = uses[own] > 0
            self._feed.prioritize(table, draw.keys[used], priorities[own][used])
            first = own.stop


def mixed_rows(
    rows: Sequence[int],
    shares: Sequence[float],
    batches: int,
    batch_size: int,
    generator: torch.Generator,
) -> Tensor:
    """[batches, batch_size] shuffled row numbers, with each table's share in every batch.

    Args:
        rows: how many rows each table has. They are numbered table after table.
    """
    edges = np.cumsum([0, *shares]) / sum(shares) * batch_size
    widths = np.diff(edges.round()).astype(int).tolist()
    parts, first = [], 0
    for count, width in zip(rows, widths, strict=True):
        shuffled = first + torch.randperm(count, generator=generator)
        repeated = shuffled[torch.arange(batches * width) % count]
        parts.append(repeated.view(batches, width))
        first += count
    return torch.cat(parts, dim=1)
