"""SOAP's steps, and when PPO takes them."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from harness import SPEC, make_snippets
from onstage_learner.algorithms.ppo.algorithm import PPO
from onstage_learner.algorithms.ppo.settings import PPOSettings
from onstage_learner.models.quick_adam import DirectAdam
from onstage_learner.models.soap import Layer, Soap
from onstage_protos.runtime.errors import InputError

SMALL = {"hidden": (8,), "minibatch_steps": 64, "epochs": 2}


def new_ppo(**settings):
    return PPO(PPOSettings(**settings), SPEC, torch.Generator().manual_seed(0), torch.device("cpu"))


def update(ppo, seed):
    return ppo.learn_from(make_snippets(8, seed=seed), 0, attend=lambda: None)


class Regression:
    """A linear layer, and one more parameter that is not rotated. All start at zero."""

    def __init__(self, inputs, outputs):
        self.inputs, self.outputs = inputs, outputs
        shape = (outputs.shape[1], inputs.shape[1])
        self.weights = nn.Parameter(torch.zeros(1 + shape[0] * (shape[1] + 1)))
        self.other, weight, self.bias = self.weights.data.split([1, shape[0] * shape[1], shape[0]])
        self.weight = weight.view(shape)

    def soap(self, other_rate=1.0):
        rates = {self.other: other_rate, self.weight: 1.0, self.bias: 1.0}
        return Soap(self.weights, [Layer(self.weight, self.bias)], rates, beta1=0.9)

    def errors(self):
        return self.inputs @ self.weight.T + self.bias - self.outputs

    def descend(self, optimizer, steps, lr=0.05):
        for _ in range(steps):
            errors = self.errors() / len(self.inputs)
            parts = [self.other - 1, (errors.T @ self.inputs).flatten(), errors.sum(dim=0)]
            optimizer.step(torch.cat(parts), lr, max_norm=100)
        return self.errors().square().mean().item()


def correlated(seed):
    """The outputs depend as much on the inputs' faint directions as on their strong ones."""
    random = torch.Generator().manual_seed(seed)
    causes = torch.randn(200, 6, generator=random)
    rotation = torch.linalg.qr(torch.randn(6, 6, generator=random)).Q
    inputs = causes * torch.logspace(-1, 1, 6) @ rotation
    return inputs, causes @ torch.randn(6, 4, generator=random) / 4


@pytest.mark.parametrize("seed", range(3))
def test_it_fits_correlated_inputs_far_sooner_than_adam(seed):
    ours, plain = Regression(*correlated(seed)), Regression(*correlated(seed))
    adam_loss = plain.descend(DirectAdam([plain.weights]), 200)
    assert ours.descend(ours.soap(), 200) < adam_loss / 10


def test_a_parameter_outside_the_layers_takes_adams_steps_at_its_own_rate():
    problem = Regression(*correlated(0))
    problem.descend(problem.soap(other_rate=3), 40, lr=0.01)
    alone = nn.Parameter(torch.zeros(1))
    adam = torch.optim.Adam([alone], lr=0.03, betas=(0.9, 0.99))
    for _ in range(40):
        alone.grad = alone.detach() - 1
        adam.step()
    assert_close(problem.other, alone.detach())


def test_it_fits_although_most_inputs_are_always_zero():
    inputs, outputs = correlated(0)
    problem = Regression(torch.cat([inputs, torch.zeros(200, 30)], dim=1), outputs)
    assert problem.descend(problem.soap(), 200) < 0.01


def test_a_gradient_of_nan_spoils_the_weights_for_the_trainer_to_undo_and_raises_nothing():
    problem = Regression(*correlated(0))
    problem.soap().step(torch.full_like(problem.weights.data, torch.nan), 0.1, 1)
    assert problem.weights.isnan().all()


def test_ppo_goes_on_from_a_snapshot_to_the_same_weights():
    first, second = new_ppo(**SMALL), new_ppo(**SMALL)
    update(first, seed=0)
    second.restore(first.snapshot())
    second.generator.set_state(first.generator.get_state())
    for seed in range(1, 4):
        update(first, seed)
        update(second, seed)
    assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("was", "now"), [("adam", "soap"), ("soap", "adam")])
def test_another_optimizer_keeps_the_weights_and_starts_afresh(was, now):
    first, second = new_ppo(optimizer=was, **SMALL), new_ppo(optimizer=now, **SMALL)
    update(first, seed=0)
    second.restore(first.snapshot())
    assert torch.equal(second.fast_path.weights, first.fast_path.weights)
    assert not second.optimizer.square.any()
    assert np.isfinite(update(second, seed=1)["kl"])


@pytest.mark.parametrize(
    ("settings", "is_soap"),
    [
        ({}, True),
        ({"hidden": (256,)}, False),
        ({"hidden": (256,), "optimizer": "soap"}, True),
        ({"optimizer": "adam"}, False),
        ({"teacher": "runs/teacher"}, False),
        ({"memory": "gru"}, False),
        ({"model": "encoders:Small"}, False),
    ],
)
def test_ppo_takes_it_for_small_built_in_networks(settings, is_soap):
    assert isinstance(new_ppo(**settings).optimizer, Soap) == is_soap


@pytest.mark.parametrize(
    ("settings", "cause"), [({"memory": "gru"}, "no memory"), ({"hidden": (3000,)}, "has 3000")]
)
def test_it_is_refused_where_it_cannot_work(settings, cause):
    with pytest.raises(InputError, match=cause):
        new_ppo(optimizer="soap", **settings)
