"""Off-policy algorithms on rewards of any size."""

import pytest
import torch
from torch.testing import assert_close

from harness import SPEC, make_plan, make_snippets
from onstage_learner.models.mlp import MLP
from onstage_learner.models.reward_unit import RewardUnit


@pytest.mark.parametrize(("name", "size"), [("sac", 2e6), ("td3", 1e25)])
@torch.inference_mode()
def test_large_rewards_are_learned(name, size):
    settings = make_plan(f"algo.name={name}", "algo.hidden=[32,32]", "algo.gamma=0.5").algo
    algorithm = settings.build(SPEC, torch.manual_seed(0), torch.device("cpu"))
    for seed in range(300):
        snippets = make_snippets(4, seed=seed)
        best = 0.5 * snippets["obs.policy"][:, :-1, 0]
        snippets["reward"] = size * (1 - abs(snippets["action"][..., 0] - best))
        algorithm.gradient_steps += 1
        algorithm.learn(algorithm.transitions(snippets, torch.ones(4)), 3e-3)
    obs = 2 * torch.rand(200, 3) - 1
    action = algorithm.policy(algorithm.policy.normalizer(obs))[:, 0].tanh()
    assert (action - 0.5 * obs[:, 0]).abs().mean() < 0.1


@torch.no_grad()
def test_the_unit_follows_large_rewards_up_and_down_and_keeps_the_critics_values():
    scale, critic = RewardUnit(), MLP([3, 8, 1], "relu", None, torch.manual_seed(0), members=2)
    x = torch.randn(2, 5, 3)
    values = critic(x)
    assert scale(torch.tensor([-16.0, 5]), [critic]).tolist() == [-16, 5]
    for size in (1e9, 2):
        for _ in range(500):
            scaled = scale(torch.tensor([size]), [critic])
        assert 0.1 <= scaled.item() <= 30
        assert_close(critic(x) * scale.unit, values)
