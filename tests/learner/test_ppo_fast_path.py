"""PPO's hand-written gradients beside autograd's, which are the definition."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from harness import SPEC, make_snippets
from onstage_learner.algorithms.ppo import algorithm
from onstage_learner.algorithms.ppo.algorithm import PPO
from onstage_learner.algorithms.ppo.settings import PPOSettings
from onstage_learner.algorithms.ppo.steps import Steps
from onstage_protos.data.heads import FORBIDDEN
from onstage_protos.data.spaces import Space

ROWS = 40


def discrete(*counts):
    return Space(kind="discrete", shape=(len(counts),), counts=counts, starts=(0,) * len(counts))


ACTIONS = {
    "box": Space(kind="box", shape=(3,), low=(-1.0,) * 3, high=(1.0,) * 3),
    "discrete": discrete(3),
    "binary": Space(kind="binary", shape=(2,)),
    "uneven": discrete(2, 4, 3),
    "masked": discrete(3, 4),
}


def new_ppo(action=SPEC.action, **settings):
    spec = SPEC.model_copy(update={"action": action})
    return PPO(PPOSettings(**settings), spec, torch.Generator().manual_seed(0), torch.device("cpu"))


@pytest.mark.parametrize(("entropy_weight", "kl_weight"), [(0, 0), (0.1, 0), (0.1, 0.7)])
@pytest.mark.parametrize(
    ("hidden", "activation"), [((), "tanh"), ((5, 7), "tanh"), ((5, 7), "relu"), ((5, 7), "elu")]
)
@pytest.mark.parametrize("kind", ACTIONS)
def test_its_gradient_is_autograds(kind, hidden, activation, entropy_weight, kl_weight):
    torch.manual_seed(0)
    ppo = new_ppo(
        ACTIONS[kind], hidden=hidden, activation=activation, entropy_weight=entropy_weight
    )
    start_head = ppo.policy.head.frozen()
    ppo.fast_path.weights.data.normal_(std=0.4)
    obs, critic_obs, action = torch.randn(3, ROWS, 3)
    if choices := ACTIONS[kind].choices:
        action = torch.stack([torch.randint(count, (ROWS,)) for count in choices], dim=1)
    mask = None
    if kind == "masked":
        mask = (torch.rand(ROWS, 7) < 0.5).scatter_(1, action + torch.tensor([0, 3]), True)
    # Some ratios are past the clip on each side, and one would overflow.
    start_log_prob = ppo.policy.log_prob(obs, action, mask).detach() + 0.3 * torch.randn(ROWS)
    advantage, value_target = torch.randn(2, ROWS)
    start_log_prob[0], advantage[0] = -500, -1
    start_out = torch.randn(ROWS, ppo.policy.head.size)
    if mask is not None:
        start_out[~mask] = FORBIDDEN
    steps = Steps(obs, critic_obs, action, start_out, start_log_prob, advantage, value_target, mask)

    loss, expected_predictions = ppo.loss(steps, start_head, kl_weight)
    expected = nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(ppo.parameters())))
    gradient, predictions = ppo.fast_path.gradient(steps, start_head, kl_weight, entropy_weight)
    assert_close(gradient, expected, rtol=1e-4, atol=1e-5)  # Sums in another order.
    assert_close(predictions, expected_predictions, rtol=1e-4, atol=1e-4)


def update(ppo, seed):
    snippets = make_snippets(8, seed=seed)
    feed = SimpleNamespace(
        batch_size=min, sample=lambda *_: snippets, attend=lambda: None, curriculum=None
    )
    return ppo.update(feed, 0)


def test_an_update_by_autograd_goes_on_from_its_state_to_the_same_weights(monkeypatch):
    settings = {"hidden": (8,), "minibatch_steps": 64, "epochs": 2, "optimizer": "adam"}
    fast = new_ppo(**settings)
    monkeypatch.setattr(algorithm, "covers", lambda *_: False)
    plain = new_ppo(**settings)
    assert fast.fast_path and not plain.fast_path

    update(fast, seed=0)
    plain.restore(fast.snapshot())
    plain.generator.set_state(fast.generator.get_state())
    assert update(plain, seed=1) == pytest.approx(update(fast, seed=1), abs=1e-5)
    assert_close(plain.state_dict(), fast.state_dict())


def test_an_encoder_is_trained_by_autograd_in_the_policy_and_in_the_critic():
    ppo = new_ppo(epochs=1, model="encoders:Small")
    before = ppo.snapshot()
    update(ppo, seed=0)
    for network in ("policy", "critic"):
        name = f"{network}.encoder.module.layers.0.weight"
        assert not np.array_equal(ppo.snapshot()[name], before[name])
