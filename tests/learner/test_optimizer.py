"""`onstage.Adam` beside `torch.optim.Adam`, on two copies of one network."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from onstage_learner.models.optimizer import Adam
from onstage_protos.runtime.errors import InputError

LR, MAX_NORM = 0.05, 0.5


class Reference:
    def __init__(self, parameters):
        self.parameters = list(dict.fromkeys(parameters))
        self.adam = torch.optim.Adam(self.parameters, LR, eps=1e-5)

    def minimize(self, loss, lr, max_norm):
        self.adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, max_norm)
        self.adam.step()


def new_network():
    torch.manual_seed(0)
    return nn.ModuleDict({name: nn.Linear(3, 3) for name in ("trunk", "a", "b")})


def descend(optimizer, network, heads="ab", steps=5):
    for x in torch.randn(steps, 8, 3, generator=torch.manual_seed(1)):
        features = network.trunk(x.to(network.trunk.weight)).tanh()
        outputs = [network[head](features.to(network[head].weight)) for head in heads]
        optimizer.minimize(sum((out - 1).square().mean() for out in outputs), LR, MAX_NORM)


def plain(make, network):
    descend(make(network.parameters()), network, steps=20)


def in_two_optimizers(make, network):
    both = {h: make([*network.trunk.parameters(), *network[h].parameters()]) for h in "ab"}
    for head in "abab":
        descend(both[head], network, head)


def frozen_and_then_unfrozen(make, network):
    network.trunk.requires_grad_(False)
    optimizer = make(network.parameters())
    descend(optimizer, network)
    network.trunk.requires_grad_(True)
    descend(optimizer, network)


def frozen_later(make, network):
    optimizer = make(network.parameters())
    descend(optimizer, network)
    network.a.requires_grad_(False)
    descend(optimizer, network)


def sometimes_without_a_gradient(make, network):
    optimizer = make(network.parameters())
    for heads in ("ab", "a", "b", "ab"):
        descend(optimizer, network, heads)


def listed_twice(make, network):
    descend(make([*network.parameters(), *network.a.parameters()]), network)


def moved_afterwards(make, network):
    optimizer = make(network.parameters())
    descend(optimizer, network.double().float())


def in_float64(make, network):
    plain(make, network.double())


def in_two_types(make, network):
    network.a.double()
    plain(make, network)


def with_tied_weights(make, network):
    network.b.weight = network.a.weight
    plain(make, network)


def with_a_transposed_weight(make, network):
    network.a.weight = nn.Parameter(network.a.weight.detach().T)
    plain(make, network)


def with_a_channels_last_convolution(make, network):
    network.convolution = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    optimizer = make(network.parameters())
    for images in torch.randn(5, 8, 3, 4, 4, generator=torch.manual_seed(1)):
        optimizer.minimize((network.convolution(images) - 1).square().mean(), LR, MAX_NORM)


@pytest.mark.parametrize(
    "train",
    [
        plain,
        in_two_optimizers,
        frozen_and_then_unfrozen,
        frozen_later,
        sometimes_without_a_gradient,
        listed_twice,
        moved_afterwards,
        in_float64,
        in_two_types,
        with_tied_weights,
        with_a_transposed_weight,
        with_a_channels_last_convolution,
    ],
)
def test_it_takes_the_steps_of_torchs_own(train):
    train(Adam, ours := new_network())
    train(Reference, theirs := new_network())
    assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=1e-4)


def test_a_view_that_a_module_keeps_of_its_weight_follows_the_steps():
    network = new_network()
    view = network.a.weight.detach()[0]
    descend(Adam(network.parameters()), network)
    assert torch.equal(view, network.a.weight[0])


def test_its_state_follows_it_to_another_type_in_the_middle_of_training():
    moved, stayed = new_network(), new_network()
    for each in (moved, stayed):
        each.optimizer = Adam(each.parameters())
        descend(each.optimizer, each)
    for each in (moved.double(), stayed):
        descend(each.optimizer, each)
    assert_close(moved.state_dict(), stayed.state_dict(), check_dtype=False, atol=1e-5, rtol=1e-4)


def test_its_first_step_does_not_import_torchs_compiler():
    program = """
import sys, torch, onstage
weight = torch.nn.Parameter(torch.ones(2))
onstage.Adam([weight]).minimize(weight.sum(), 0.1, 1)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_with_everything_frozen_nothing_moves():
    network = new_network().requires_grad_(False)
    descend(Adam(network.parameters()), network)
    assert_close(network.state_dict(), new_network().state_dict())


@pytest.mark.parametrize("heads", ["ab", "a"])
def test_it_goes_on_from_its_state_as_if_it_had_not_stopped(heads):
    network, resumed = new_network(), new_network()
    for each in (network, resumed):
        each.optimizer = Adam(each.parameters())
    descend(network.optimizer, network, heads)
    resumed.load_state_dict(copy.deepcopy(network.state_dict()))
    for each in (network, resumed):
        descend(each.optimizer, each)
    assert_close(resumed.state_dict(), network.state_dict(), atol=0, rtol=0)


def test_a_gradient_whose_square_overflows_is_clipped_like_any_other():
    small, huge = (nn.Parameter(torch.ones(4)) for _ in range(2))
    for weight, scale in ((small, 10), (huge, 1e30)):
        Adam([weight]).minimize(scale * weight.sum(), LR, MAX_NORM)
    assert_close(huge, small)


def test_no_parameters_are_refused():
    with pytest.raises(InputError, match="no parameters"):
        Adam([])
