"""Losses, as pure functions."""

import torch
from torch import Tensor

MAX_WEIGHT = 2.0
"""Caps a step's importance weight, so that one unlikely action can't steer an update."""


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's surrogate: no gain from moving an action's probability by more than `clip`.

    Args:
        log_ratio: [N] log-probability now, less that at the start of the update.
        advantage: [N], already multiplied by any importance weight.
    """
    ratio = log_ratio.clamp(max=20).exp()  # Past that, exp soon overflows.
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def clipped_policy_gradient(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """[N]: that of `clipped_policy_loss`, at `log_ratio`."""
    ratio = log_ratio.clamp(max=20).exp_()
    gain = ratio * advantage
    unclipped = gain <= ratio.clamp_(1 - clip, 1 + clip).mul_(advantage)
    return gain.mul_(unclipped).div_(-len(gain))


def self_imitation_losses(log_prob: Tensor, advantage: Tensor) -> tuple[Tensor, Tensor]:
    """The policy's and the value's (Oh et al., 2018). Steps that fell short count for nothing.

    Args:
        log_prob: [N], of the actions taken.
        advantage: [N] return less value, with the value's gradient.
    """
    gain = advantage.clamp(min=0)
    return -(log_prob * gain.detach()).mean(), 0.5 * gain.square().mean()
