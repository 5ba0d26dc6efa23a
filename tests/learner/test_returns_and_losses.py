import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import onstage
from onstage_learner.ops.losses import clipped_policy_loss
from onstage_learner.ops.returns import vtrace


def returns(discount=(0.5, 0.5, 0.5), trace=(0.5, 0.5, 0.5), rho=(1.0, 1.0, 1.0)):
    """Values 1, 2, 4, 8 and rewards 1, 2, 3: with gamma 0.5 the TD errors are 1, 2 and 3."""
    rows = ([1.0, 2, 4], [2.0, 4, 8], [1.0, 2, 3], discount, trace, rho)
    return [x[0].tolist() for x in vtrace(*(tensor([row]) for row in rows))]


def test_on_fresh_data_vtrace_is_gae():
    assert returns() == [[2.6875, 4.75, 7], [1.6875, 2.75, 3]]


def test_with_lambda_one_the_target_is_the_discounted_return():
    assert returns(trace=(1, 1, 1))[0] == [1 + 1 + 0.75 + 1, 2 + 1.5 + 2, 3 + 4]


def test_a_termination_is_not_bootstrapped():
    assert returns(discount=(0.5, 0, 0.5)) == [[2, 2, 7], [1, 0, 3]]


def test_a_truncation_is_bootstrapped_but_takes_nothing_from_the_next_episode():
    assert returns(trace=(0.5, 0, 0.5)) == [[2.5, 4, 7], [1.5, 2, 3]]


def test_unlikely_actions_count_for_less_and_likelier_ones_for_no_more():
    assert returns(rho=(9.0, 0.5, 0.0)) == [[2.25, 3, 4], [1.25, 2, 3]]


def test_gae_reads_the_ends_of_episodes_from_a_snippets_columns():
    """One episode is truncated at step 0. Step 1 is its reset, and the next terminates at 3."""
    batch = {
        "reward": tensor([[1.0, 99, 2, 3]]),
        "truncated": tensor([[True, False, False, False]]),
        "terminated": tensor([[False, False, False, True]]),
        "valid": tensor([[True, False, True, True]]),
    }
    target, advantage = onstage.gae(batch, tensor([[1.0, 2, 4, 8, 16]]), gamma=0.5, gae_lambda=0.5)
    assert advantage[batch["valid"]].tolist() == [1, 2 - 0.25 * 5, -5]
    assert target[batch["valid"]].tolist() == [2, 4.75, 3]


def test_the_policy_loss_stops_rewarding_a_move_past_the_clip():
    log_ratio = tensor([1.5, 0.5, 1.5, 0.5, 1.1]).log().requires_grad_()
    loss = clipped_policy_loss(log_ratio, tensor([1.0, 1, -1, -1, 2]), clip=0.2)
    assert loss.item() == pytest.approx(-(1.2 + 0.5 - 1.5 - 0.8 + 2.2) / 5)
    assert_close(torch.autograd.grad(loss, log_ratio)[0], tensor([0, -0.5, 1.5, 0, -2.2]) / 5)


def test_an_absurd_ratio_gives_a_finite_loss():
    assert math.isfinite(clipped_policy_loss(tensor([500.0]), tensor([-1.0]), 0.2).item())
