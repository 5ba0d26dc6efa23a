"""The returns of windows. Most bootstrap from nothing, so one lucky run can't inflate values.

Throughout, `ends_at` is [B]: the step on which each window's attempt ends, counted from the
window's first, or -1 if no end is in sight. Results are [B, length], and mean nothing past an end.
"""

import torch
from torch import Tensor


def _steps_to_the_end(ends_at: Tensor, length: int) -> Tensor:
    return (ends_at[:, None] - torch.arange(length, device=ends_at.device)).clamp(min=0)


def window_returns(
    ends_at: Tensor, end_reward: Tensor, edge_reward: Tensor, length: int, gamma: float
) -> Tensor:
    """Each window is graded on its own outcome alone, discounted back from where it falls.

    Args:
        end_reward: [B], paid on the attempt's last step.
        edge_reward: [B], paid on the window's last step if the attempt goes on.
    """
    goes_on = ends_at < 0
    last = torch.where(goes_on, length - 1, ends_at)
    reward = torch.where(goes_on, edge_reward, end_reward)
    return reward[:, None] * gamma ** _steps_to_the_end(last, length)


def look_ahead_returns(
    ends_at: Tensor,
    died: Tensor,
    length: int,
    horizon: int,
    gamma: float,
    rewards: tuple[float, float, float],
) -> Tensor:
    """Each step is graded on the `horizon` steps from it on, wherever the window's edge falls.

    Args:
        died: [B], whether the end is a death.
        rewards: the reward for surviving, the penalty for a death, and the bonus for a finish.
    """
    survival, penalty, bonus = rewards
    distance = _steps_to_the_end(ends_at, length)
    in_sight = (ends_at >= 0)[:, None] & (distance < horizon)
    discount = gamma**distance
    ending = torch.where(died[:, None], -penalty * discount, survival + bonus * discount)
    return torch.where(in_sight, ending, survival)


def td_returns(
    ends_at: Tensor, died: Tensor, v_t: Tensor, gamma: float, td_lambda: float, penalty: float
) -> Tensor:
    """TD(lambda) returns, where the only reward is the penalty for a death.

    A finish is then as good as living for ever, and no value can be above 0.

    Args:
        v_t: [B, length], the value of the state that each step leads to.
    """
    steps = torch.arange(v_t.shape[1], device=v_t.device)
    goes_on = (ends_at[:, None] < 0) | (steps < ends_at[:, None])
    r_t = -penalty * ((steps == ends_at[:, None]) & died[:, None])
    # At the window's edge, the value stands for all that follows.
    shares = torch.where(steps == steps[-1], 1, 1 - td_lambda)
    bootstraps = gamma * shares * v_t.clamp(-penalty, 0) * goes_on
    return discounted_sums(r_t + bootstraps, gamma * td_lambda)


def discounted_sums(rewards: Tensor, gamma: float) -> Tensor:
    """[B, length]: each step's reward and those after it in its window."""
    steps = torch.arange(rewards.shape[1], device=rewards.device)
    delay = steps[:, None] - steps  # [step of the reward, step of the sum]
    discounts = gamma ** delay.clamp(min=0) * (delay >= 0)
    return rewards @ discounts
