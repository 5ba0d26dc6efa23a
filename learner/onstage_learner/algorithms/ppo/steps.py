"""What PPO's loss is computed from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onstage_learner.models.ranks import ALONE, Ranks


class Sequences(NamedTuple):
    """Whole snippets, which a policy with memory has to go through in order.

    Attributes:
        obs: [B, T, inputs], normalized.
        state: [B, state_size]: what the actor remembered before each snippet's first step.
        valid: [B, T].
    """

    obs: Tensor
    state: Tensor
    valid: Tensor


class Steps(NamedTuple):
    """Valid steps, a row each.

    Attributes:
        obs: what the policy sees, normalized. `critic_obs` is what the critic sees,
            besides any features that it shares with the policy.
        start_out: the policy's outputs at the start of the update.
        start_log_prob: the action's log-probability at the start of the update.
        advantage: normalized, and multiplied by the step's importance weight.
        value_target: normalized, as the critic's output is.
        mask: the actions that were allowed, if the env has masks.
        taught: the teacher's outputs, while there is one.
        sequences: with memory, the snippets whose valid steps these are, in order. `obs` is empty.
    """

    obs: Tensor
    critic_obs: Tensor
    action: Tensor
    start_out: Tensor
    start_log_prob: Tensor
    advantage: Tensor
    value_target: Tensor
    mask: Tensor | None = None
    taught: Tensor | None = None
    sequences: Sequences | None = None

    def minibatches(
        self, size: int, generator: torch.Generator, ranks: Ranks = ALONE
    ) -> Iterator["Steps"]:
        """This rank's share of one shuffled pass, in even parts of about `size`.

        With memory, snippets stay whole.
        """
        count, device = len(self.action), self.action.device
        parts = max(1, round(count / size))
        if self.sequences is None:
            order = torch.randperm(count, generator=generator).to(device)
            yield from (self._rows(ranks.share(rows)) for rows in order.tensor_split(parts))
            return
        valid = self.sequences.valid
        row_of_step = valid.flatten().cumsum(0).view_as(valid) - 1
        usable = valid.any(dim=1).nonzero()[:, 0]
        order = usable[torch.randperm(len(usable), generator=generator).to(device)]
        lengths = valid.sum(dim=1)
        for snippets in order.tensor_split(min(parts, len(order))):
            chosen = ranks.share(snippets, lengths[snippets])
            own = Sequences(*(column.index_select(0, chosen) for column in self.sequences))
            yield self._rows(row_of_step[chosen][own.valid])._replace(sequences=own)

    def _rows(self, rows: Tensor) -> "Steps":
        """A tensor that serves as two columns, as `obs` often does, is copied once."""
        columns = {name: c for name, c in self._asdict().items() if isinstance(c, Tensor)}
        taken: dict[Tensor, Any] = {c: c.index_select(0, rows) for c in set(columns.values())}
        return Steps(**{name: taken[column] for name, column in columns.items()})


class Predictions(NamedTuple):
    """What the networks now make of some `Steps`.

    Attributes:
        out: the policy's outputs.
        log_ratio: the action's log-probability, less its `start_log_prob`.
        value: the critic's output.
    """

    out: Tensor
    log_ratio: Tensor
    value: Tensor
