"""Value targets and advantages for a batch of snippets, as pure functions."""

from collections.abc import Mapping

import torch
from torch import Tensor

from onstage_learner.ops.returns import vtrace


def gae(
    batch: Mapping[str, Tensor], values: Tensor, gamma: float, gae_lambda: float
) -> tuple[Tensor, Tensor]:
    """Computes value targets and advantages with GAE (Schulman et al., 2016).

    A truncated episode is bootstrapped from its last value, and a terminated episode is not.

    Args:
        batch: The result of `Algorithm.columns`, for B snippets of T steps. The function reads
            `reward`, `terminated`, `truncated` and `valid`, each `[B, T]`.
        values: `[B, T + 1]` values of the snippets' observations.
        gamma: The discount factor.
        gae_lambda: The lambda of GAE.

    Returns:
        The TD(lambda) value targets and the advantages, each `[B, T]`. Use only the steps where
        `batch["valid"]` is true.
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
