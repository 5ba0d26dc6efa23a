"""Value targets and advantages for a batch of snippets, as pure functions."""

from collections.abc import Mapping

import torch
from torch import Tensor

from onstage_learner.ops.returns import vtrace


def gae(
    batch: Mapping[str, Tensor], values: Tensor, gamma: float, gae_lambda: float
) -> tuple[Tensor, Tensor]:
    """TD(lambda) value targets and their advantages (Schulman et al., 2016), both [B, T].

    A truncated episode is bootstrapped, and a terminated one is not.

    Args:
        batch: the snippets' columns `reward`, `terminated`, `truncated` and `valid`, each [B, T].
        values: [B, T + 1], of the snippets' observations.
    """
    return weighted_gae(batch, values, gamma, gae_lambda, rho=torch.ones_like(batch["reward"]))


def weighted_gae(
    batch: Mapping[str, Tensor], values: Tensor, gamma: float, gae_lambda: float, rho: Tensor
) -> tuple[Tensor, Tensor]:
    """As `gae`, with V-trace's correction for the [B, T] importance weights `rho`."""
    return vtrace(
        v_tm1=values[:, :-1],
        v_t=values[:, 1:],
        r_t=batch["reward"],
        discount_t=gamma * ~batch["terminated"],
        trace_t=gae_lambda * ~batch["truncated"],
        rho_tm1=rho * batch["valid"],
    )
