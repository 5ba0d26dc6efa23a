"""Losses, as pure functions."""

import torch
from torch import Tensor

MAX_WEIGHT = 2.0
"""Caps a step's importance weight, so that one unlikely action can't steer an update."""
MAX_LOG_RATIO = 20.0
"""Not far past this, `exp` overflows."""


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's surrogate: no gain from moving an action's probability by more than `clip`.

    Args:
        log_ratio: [N] log-probability now, less the log-probability at the start of the update.
        advantage: [N], already multiplied by any importance weight.
    """
    ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp()
    gain = ratio * advantage
    clipped_gain = ratio.detach().clamp(1 - clip, 1 + clip) * advantage
    # The paper's minimum. Where the clipped gain is lower it is constant, so autograd can skip it.
    return -torch.where(clipped_gain < gain, clipped_gain, gain).mean()


def self_imitation_losses(log_prob: Tensor, advantage: Tensor) -> tuple[Tensor, Tensor]:
    """The policy loss and the value loss (Oh et al., 2018). Only positive advantages count.

    Args:
        log_prob: [N], of the actions taken.
        advantage: [N] return less value, with the value's gradient.
    """
    gain = advantage.clamp(min=0)
    return -(log_prob * gain.detach()).mean(), 0.5 * gain.square().mean()
