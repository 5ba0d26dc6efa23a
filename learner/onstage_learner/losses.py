"""Losses, as pure functions."""

import torch
from torch import Tensor


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's surrogate: no gain from moving an action's probability by more than `clip`.

    Args:
        log_ratio: [N] log-probability now, less that at the start of the update.
        advantage: [N], already multiplied by any importance weight.
    """
    ratio = log_ratio.clamp(max=20).exp()  # Past that, exp soon overflows.
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
