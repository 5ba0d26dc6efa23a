"""The off-policy targets and losses, on arrays small enough to work out by hand."""

import pytest
from torch import tensor

from onstage_learner.ops import action_values


def test_dueling_adds_the_states_value_to_centred_advantages():
    out = tensor([[1.0, 2, 6, 10], [0, 0, 0, -1]])
    assert action_values.dueling_values(out).tolist() == [[8, 9, 13], [-1, -1, -1]]


def test_the_best_action_is_one_that_is_allowed():
    q = tensor([[1.0, 3, 2], [-1e12, 5, -2e12]])
    allowed = tensor([[True, False, True], [True, False, True]])
    assert action_values.best_action(q, None).tolist() == [[1], [1]]
    assert action_values.best_action(q, allowed).tolist() == [[2], [0]]


def test_the_q_learning_target_discounts_the_value_of_the_chosen_action():
    q_t, a_t = tensor([[4.0, 8], [6, 2]]), tensor([[0], [1]])
    target = action_values.q_learning_target(tensor([1.0, 2]), tensor([0.5, 0]), q_t, a_t)
    assert target.tolist() == [3, 2]


def test_the_target_discounts_the_lowest_copy_of_each_agents_critic():
    q_t = tensor([[[4.0, 9], [1, 1]], [[6, 8], [0, 2]]])
    r_t, discount_t = tensor([[1.0, 2], [3, 4]]), tensor([[0.5, 0], [0.5, 0.5]])
    assert action_values.double_q_target(r_t, discount_t, q_t).tolist() == [[3, 2], [3, 4.5]]


def test_the_critic_loss_weighs_each_steps_squared_error():
    td_error, weight = tensor([[[1.0, -2]], [[3, 4]]]), tensor([[2.0, 0.5]])
    assert action_values.critic_loss(td_error, weight) == (2 + 2 + 18 + 8) / 4


def test_sacs_policy_loss_trades_the_lowest_value_against_entropy():
    q, log_prob = tensor([[[1.0, 8]], [[3, 4]]]), tensor([-2.0, 4])
    assert action_values.soft_policy_loss(q, log_prob, tensor([0.5])) == (-1 - 1 + 2 - 4) / 2


@pytest.mark.parametrize(("entropy", "gradient"), [(1.0, 3), (-5.0, -3)])
def test_the_temperature_falls_while_entropy_is_above_its_target(entropy, gradient):
    log_temperature = tensor([0.3], requires_grad=True)
    action_values.temperature_loss(log_temperature, tensor(entropy), -2.0).backward()
    assert log_temperature.grad == gradient


def test_target_noise_is_cut_and_the_action_stays_in_bounds():
    smoothed = action_values.smoothed_action(tensor([[0.0, 0, 0.9]]), tensor([[1.0, -9, 1]]), 0.2)
    assert smoothed[0].tolist() == pytest.approx([0.2, -0.5, 1])


def test_an_agent_that_is_out_adds_nothing_to_the_policy_loss():
    values, plays = tensor([[1.0, 2], [3, 100]]), tensor([[True, True], [True, False]])
    assert action_values.deterministic_policy_loss(values, plays) == -6 / 4
    assert action_values.saturation_loss(values, plays) == 14 / 4
