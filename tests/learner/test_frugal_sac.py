import numpy as np
import pytest
import torch

from harness import SPEC, make_plan, make_snippets
from onstage_learner.ops.action_values import categorical_target
from onstage_protos.runtime.errors import InputError

SMALL = ("algo.name=frugal-sac", "algo.hidden=[16]", "algo.critic_hidden=[32,16]")


def build(*words):
    settings = make_plan(*SMALL, *words).algo
    return settings.build(SPEC, torch.Generator().manual_seed(0), torch.device("cpu"))


def train(sac, snippets, steps):
    batch = sac.transitions(snippets, torch.ones(len(snippets)))
    for _ in range(steps):
        sac.gradient_steps += 1
        metrics = sac.learn(batch, 0.02).metrics
    return batch, metrics


def at_random(count, length):
    snippets = make_snippets(count, length)
    snippets["action"] = np.random.default_rng(0).uniform(-1, 1, snippets["action"].shape)
    return snippets


def test_a_target_splits_each_outcome_between_its_neighbours_and_is_cut_at_the_ends():
    chances = torch.tensor([[0.0, 0.5, 0, 0, 0.5]]).T.expand(5, 4)
    rewards, discounts = torch.tensor([[0.25, 0.25, 9, -9], [0.5, 0, 1, 1]])
    target = categorical_target(rewards, discounts, chances, torch.linspace(-2, 2, 5))
    assert target.T.tolist() == [
        [0, 0.125, 0.375, 0.375, 0.125],
        [0, 0, 0.75, 0.25, 0],
        [0, 0, 0, 0, 1],
        [1, 0, 0, 0, 0],
    ]


@pytest.mark.parametrize("size", [1e-4, -1e6])
def test_the_value_is_learned_whatever_the_size_of_the_rewards(size):
    sac = build("algo.gamma=0.5", "algo.tau=0.2", "algo.initial_temperature=1e-9")
    snippets = at_random(64, 2)
    snippets["reward"], snippets["terminated"] = size, [False, True]
    snippets["obs.policy"][:] = np.arange(3)[:, None]
    _, metrics = train(sac, snippets, 200)
    values = (metrics["q"] * sac.reward_unit.unit / size).view(-1, 2).mean(dim=0)
    assert values.tolist() == pytest.approx([1.5, 1], abs=0.1)


def test_the_policy_finds_the_best_action_and_the_critics_weights_keep_their_length():
    sac, snippets = build("algo.target_entropy=-2"), at_random(256, 2)
    snippets["reward"] = -np.abs(snippets["action"][..., 0] - 0.5)
    snippets["terminated"] = True
    batch, _ = train(sac, snippets, 200)
    assert sac.policy(batch.obs)[:, 0].tanh().mean().item() == pytest.approx(0.5, abs=0.1)
    body = sac.critics.body
    for weight in (body.embedding, body.ups[0].weight, body.downs[0].weight, body.head):
        np.testing.assert_allclose(weight.detach().norm(dim=2), 1, rtol=1e-5)


def test_the_unit_waits_for_a_reward_never_shrinks_and_is_saved():
    sac, units = build("algo.gamma=0.9"), []
    for rewards in ([0] * 64, [0.01] * 64, [0.001] * 64, [100] + [0] * 63):
        sac.in_reward_units(torch.tensor(rewards).float()[:, None])
        units.append(sac.reward_unit.unit.item())
    assert units == pytest.approx([1, 0.02, 0.02, 20])
    resumed = build("algo.gamma=0.9")
    resumed.restore(sac.snapshot())
    assert resumed.in_reward_units(torch.ones(4, 1))[0].item() == pytest.approx(0.05)


def test_critics_that_would_not_fit_are_refused_by_their_setting():
    with pytest.raises(InputError, match=r"Lower algo\.critic_hidden"):
        build("algo.critic_hidden=[8000,8000]")
