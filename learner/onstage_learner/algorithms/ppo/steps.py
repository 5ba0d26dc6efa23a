"""What PPO's loss is computed from."""

from typing import NamedTuple

from torch import Tensor


class Steps(NamedTuple):
    """Valid steps, a row each.

    Attributes:
        obs: what the policy sees, normalized. `critic_obs` is what the critic sees.
        start_out: the policy's outputs at the start of the update.
        start_log_prob: the action's log-probability at the start of the update.
        advantage: normalized, and multiplied by the step's importance weight.
        value_target: normalized, as the critic's output is.
    """

    obs: Tensor
    critic_obs: Tensor
    action: Tensor
    start_out: Tensor
    start_log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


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
