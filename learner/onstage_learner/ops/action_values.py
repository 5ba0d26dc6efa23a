"""The targets and losses of DQN, SAC, TD3 and MADDPG, as pure functions.

B is the batch. In SAC, TD3 and MADDPG each agent has several copies of its critic, and an env with
one agent has an agent axis of length 1.
"""

import torch
from torch import Tensor

NOISE_CUT = 2.5
"""TD3's target noise is cut at this many deviations."""


def dueling_values(out: Tensor) -> Tensor:
    """A state's value, plus each action's advantage less their mean (Wang et al., 2016).

    Args:
        out: [..., actions + 1]: the advantages, and then the state's value.

    Returns:
        [..., actions].
    """
    advantage, value = out[..., :-1], out[..., -1:]
    return advantage + (value - advantage.mean(dim=-1, keepdim=True))


def best_action(q: Tensor, allowed: Tensor | None) -> Tensor:
    """[..., 1]: of the actions that are `allowed`, the one with the highest of [..., actions]."""
    if allowed is not None:
        q = torch.where(allowed, q, -torch.inf)
    return q.argmax(dim=-1, keepdim=True)


def q_learning_target(r_t: Tensor, discount_t: Tensor, q_t: Tensor, a_t: Tensor) -> Tensor:
    """The reward plus the discounted value of the next action.

    In double Q-learning (van Hasselt et al., 2016), another network than `q_t`'s chooses `a_t`.

    Args:
        r_t: [B].
        discount_t: [B], 0 where the episode terminated.
        q_t: [B, actions]: the values at the next step.
        a_t: [B, 1].

    Returns:
        [B].
    """
    return r_t.addcmul(discount_t, q_t.gather(1, a_t).squeeze(1))


def double_q_target(r_t: Tensor, discount_t: Tensor, q_t: Tensor) -> Tensor:
    """The reward plus the discounted value of the lowest critic, which limits overestimation.

    Args:
        r_t: [agents, B].
        discount_t: [agents, B], 0 where the episode terminated.
        q_t: [copies, agents, B]: the target critics' values of the next step.

    Returns:
        [agents, B].
    """
    return r_t.addcmul(discount_t, q_t.amin(dim=0))


def categorical_target(
    r_t: Tensor, discount_t: Tensor, chances_t: Tensor, values: Tensor
) -> Tensor:
    """The distribution of the reward plus the discounted next return (Bellemare et al., 2017).

    Each outcome's chance is split between the two nearest of `values`, which keeps the mean.

    Args:
        r_t: [B].
        discount_t: [B], 0 where the episode terminated.
        chances_t: [bins, B]: of each of `values`, as the next step's return.
        values: [bins], evenly spaced. Returns beyond them are cut.

    Returns:
        [bins, B].
    """
    last = len(values) - 1
    spacing = (values[-1] - values[0]) / last
    place = ((r_t - values[0]) / spacing).addcmul(discount_t / spacing, values[:, None])
    below = place.clamp_(0, last).floor().nan_to_num_().clamp_(max=last - 1)
    to_above, index = chances_t * (place - below), below.long()
    target = torch.zeros_like(chances_t).scatter_add_(0, index, chances_t - to_above)
    target[1:].scatter_add_(0, index, to_above)
    return target


def critic_loss(td_error: Tensor, weight: Tensor) -> Tensor:
    """The mean squared error, from [..., B] errors and weights that broadcast against them."""
    return (weight * td_error * td_error).mean()


def soft_policy_loss(q: Tensor, log_prob: Tensor, temperature: Tensor) -> Tensor:
    """SAC's: the policy seeks value and entropy.

    Args:
        q: [copies, 1, B]: the critics' values of actions that the policy sampled.
        log_prob: [B], of those actions.
        temperature: [1], the weight of entropy.
    """
    return (temperature * log_prob - q.min(dim=0).values).mean()


def temperature_loss(log_temperature: Tensor, entropy: Tensor, target_entropy: float) -> Tensor:
    """SAC's: the [1] temperature falls while the policy's scalar entropy is above the target."""
    return (log_temperature * (entropy - target_entropy)).sum()


def smoothed_action(action: Tensor, noise: Tensor, deviation: float) -> Tensor:
    """TD3's target policy smoothing: [B, actions] in [-1, 1], moved by standard normal `noise`."""
    return action.add(noise.clamp(-NOISE_CUT, NOISE_CUT), alpha=deviation).clamp(-1, 1)


def deterministic_policy_loss(q: Tensor, plays: Tensor) -> Tensor:
    """TD3's and MADDPG's: each agent's policy seeks the value that its own critic gives.

    Args:
        q: [agents, B]: the value of the action that each agent's policy takes.
        plays: [agents, B]: false where the agent is out of the episode.
    """
    return -(q * plays).mean()


def saturation_loss(outputs: Tensor, in_play: Tensor) -> Tensor:
    """The mean square of the policies' [B, actions] outputs, with 0 for those not `in_play`."""
    return (outputs * outputs * in_play).mean()
