"""Value targets and advantages, as pure functions."""

import torch
from torch import Tensor


def vtrace(
    v_tm1: Tensor, v_t: Tensor, r_t: Tensor, discount_t: Tensor, trace_t: Tensor, rho_tm1: Tensor
) -> tuple[Tensor, Tensor]:
    """V-trace(lambda), with importance weights cut at 1. All arguments are [B, T].

    Args:
        v_tm1: value of the observation that each step starts from.
        v_t: value of the one that it leads to, which at a time limit is the true last one.
        discount_t: gamma, or 0 where the episode terminated.
        trace_t: lambda, or 0 where the episode was truncated: the value there is still
            bootstrapped, but nothing flows back from the steps that follow.
        rho_tm1: the action's importance weight, such as its probability now over that when taken.

    Returns:
        The value targets, and the advantages before their own step's importance weight.
        With every rho at 1 these are TD(lambda) and GAE.
    """
    rho = rho_tm1.clamp(max=1)
    td_error = r_t + discount_t * v_t - v_tm1
    carried = (discount_t * trace_t)[:, :-1] * rho[:, 1:]
    advantages = list(td_error.unbind(1))
    for t, share in reversed(list(enumerate(carried.unbind(1)))):
        advantages[t] = torch.addcmul(advantages[t], share, advantages[t + 1])
    advantage = torch.stack(advantages, dim=1)
    return v_tm1 + rho * advantage, advantage


def n_step_returns(
    r_t: Tensor, discount_t: Tensor, ends_t: Tensor, n: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The parts of each step's n-step target. It has fewer steps near an episode's or row's end.

    Args:
        r_t: [B, T, agents].
        discount_t: [B, T, agents]: gamma, or 0 where that agent's episode terminated.
        ends_t: [B, T]: whether the episode ended there, for any reason.

    Returns:
        The discounted sum of rewards, and the discount on the value that follows, both
        [B, T, agents]; and [B, T], which of the T + 1 observations that value is of.
    """
    reward, discount = r_t.clone(), discount_t.clone()
    goes_on = ~ends_t[:, :-1]
    reached = torch.arange(1, r_t.shape[1] + 1, device=r_t.device).repeat(len(r_t), 1)
    own_reward, own_discount = r_t[:, :-1], discount_t[:, :-1]
    for _ in range(n - 1):  # Each pass puts a step in front of the target that follows it.
        longer_reward = own_reward + own_discount * reward[:, 1:]
        longer_discount = own_discount * discount[:, 1:]
        reward[:, :-1] = torch.where(goes_on[..., None], longer_reward, own_reward)
        discount[:, :-1] = torch.where(goes_on[..., None], longer_discount, own_discount)
        reached[:, :-1] = torch.where(goes_on, reached[:, 1:], reached[:, :-1])
    return reward, discount, reached
