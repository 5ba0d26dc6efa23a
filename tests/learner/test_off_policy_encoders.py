"""SAC, TD3 and MADDPG with an encoder for each agent."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from harness import SPEC, make_plan, make_snippets
from onstage_envs.registry import parse_env
from onstage_learner.models.settings import CLASSES_GIVEN
from onstage_protos.data.spaces import Space

ZOO = parse_env({"id": "multi_agent_envs:Zoo"}).build(1).spec
PRIVILEGED = SPEC.model_copy(
    update={"observations": {**SPEC.observations, "critic": Space(kind="box", shape=(5,))}}
)
each_algorithm = pytest.mark.parametrize(
    ("name", "spec"),
    [("sac", SPEC), ("td3", PRIVILEGED), ("maddpg", ZOO)],
    ids=["sac", "td3-with-a-critic-group", "maddpg"],
)


class Encoder(nn.Module):
    """Has a frozen layer, BatchNorm, dropout, and a buffer that holds an infinity."""

    def __init__(self, observation_space):
        super().__init__()
        (inputs,) = observation_space.shape
        size, self.passes = 8 * inputs, []
        self.frozen = nn.Linear(inputs, size).requires_grad_(False)
        self.linear, self.norm = nn.Linear(size, size, bias=False), nn.BatchNorm1d(size)
        self.dropout = nn.Dropout(0.05)
        self.register_buffer("floor", torch.tensor(-torch.inf))

    def forward(self, x):
        self.passes.append((self.training, torch.is_grad_enabled()))
        return self.dropout(self.norm(self.linear(self.frozen(x))).maximum(self.floor).tanh())


def build(name, spec, *words):
    CLASSES_GIVEN["__main__:Encoder"] = Encoder
    words = f"algo.name={name}", "algo.model=__main__:Encoder", "algo.hidden=[]", *words
    algorithm = make_plan(*words).algo.build(spec, seeded(), torch.device("cpu"))
    for module in algorithm.modules():
        if isinstance(module, Encoder):
            module.passes.clear()
    return algorithm


def own(encoders):
    return [encoder.module for encoder in encoders]


def seeded():
    return torch.manual_seed(0)


def a_batch(algorithm, spec, plays=1):
    snippets = make_snippets(4, spec=spec)
    if spec.agents:
        snippets["obs.critic"] = plays
    return algorithm.transitions(snippets, torch.ones(4))


def targets_and_leaders(algorithm):
    yield algorithm.target_critics.network.encoders, algorithm.critics.encoders
    if hasattr(algorithm, "target_encoders"):
        yield algorithm.target_encoders.network, algorithm.policy.encoders


@each_algorithm
def test_an_encoder_is_in_training_mode_only_for_the_loss_that_trains_it(name, spec):
    algorithm = build(name, spec)
    algorithm.learn(a_batch(algorithm, spec), 0.01)
    for encoder in own(algorithm.policy.encoders) + own(algorithm.critics.encoders):
        assert [grad for training, grad in encoder.passes if training] == [True]
        assert not any(grad for training, grad in encoder.passes if not training)
        assert encoder.norm.num_batches_tracked == 1
        assert not encoder.training
    for target, _ in targets_and_leaders(algorithm):
        assert all(encoder.passes == [(False, False)] for encoder in own(target))


@each_algorithm
def test_a_step_finds_one_gradient_for_each_parameter_and_leaves_frozen_ones(name, spec):
    algorithm, gradients = build(name, spec), []
    networks = nn.ModuleList([algorithm.policy, algorithm.critics])
    before = {key: parameter.clone() for key, parameter in networks.named_parameters()}
    trainable = [key for key in before if "frozen" not in key]
    by_autograd = [key for key in trainable if ".encoders." in key]
    for key in by_autograd:
        networks.get_parameter(key).register_hook(lambda _, key=key: gradients.append(key))
    algorithm.learn(a_batch(algorithm, spec), 0.01)
    assert sorted(gradients) == sorted(by_autograd)
    moved = [key for key, old in before.items() if not old.equal(networks.get_parameter(key))]
    assert moved == trainable


@each_algorithm
def test_target_encoders_trail_the_parameters_and_take_the_buffers(name, spec):
    delay = [] if name == "sac" else ["algo.policy_delay=1"]
    algorithm = build(name, spec, "algo.tau=0.25", *delay)
    pairs = list(targets_and_leaders(algorithm))
    before = [nn.utils.parameters_to_vector(target.parameters()) for target, _ in pairs]
    algorithm.learn(a_batch(algorithm, spec), 0.1)
    for (target, leader), old in zip(pairs, before, strict=True):
        ours, leaders = (nn.utils.parameters_to_vector(m.parameters()) for m in (target, leader))
        assert_close(ours, 0.75 * old + 0.25 * leaders)
        assert_close(dict(target.named_buffers()), dict(leader.named_buffers()))


@each_algorithm
def test_training_goes_on_alike_from_a_snapshot(name, spec):
    first, second = build(name, spec), build(name, spec)
    batch = a_batch(first, spec)
    first.learn(batch, 0.01)
    second.restore(first.snapshot())
    for algorithm in (first, second):
        algorithm.noise.manual_seed(1)
        seeded()
        algorithm.learn(batch, 0.01)
    assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


def test_with_no_hidden_layers_only_the_critics_get_one_as_wide_as_the_features():
    maddpg = build("maddpg", ZOO)
    policy, critics = (
        [tuple(weight.shape) for weight, _ in network.body.layers()]
        for network in (maddpg.policy, maddpg.critics)
    )
    assert policy == [(2, 32, 3)]
    assert critics == [(4, 16 + 32 + 2 + 4, 48), (4, 48, 1)]


def test_each_agent_acts_on_its_own_observation_alone():
    slopes = torch.autograd.functional.jacobian(build("maddpg", ZOO).policy, torch.rand(1, 6))
    assert (slopes[0, :, 0] != 0).tolist() == [[1, 1, 0, 0, 0, 0], *[[0, 0, 1, 1, 1, 1]] * 3]


def test_critics_see_no_features_of_an_agent_that_is_out():
    maddpg = build("maddpg", ZOO)
    encoded = maddpg.critics.encode(a_batch(maddpg, ZOO, plays=[0, 1]).state)
    assert (encoded != 0).tolist() == [[0] * 16 + [1] * 32 + [0, 1]] * len(encoded)


def test_the_critics_extra_inputs_go_past_the_encoder():
    td3 = build("td3", PRIVILEGED)
    state = a_batch(td3, PRIVILEGED).state
    features = td3.critics.encoders[0](state[:, :3])
    assert_close(td3.critics.encode(state), torch.cat([features, state[:, 3:]], dim=1))


@pytest.mark.parametrize("name", ["sac", "frugal-sac", "td3"])
def test_the_best_action_is_learned_through_encoders(name):
    algorithm, snippets = build(name, SPEC, "algo.gamma=0"), make_snippets(32)
    best = 0.5 * snippets["obs.policy"][:, :-1, 0]
    snippets["reward"] = -10 * (snippets["action"][..., 0] - best) ** 2
    batch = algorithm.transitions(snippets, torch.ones(32))
    for algorithm.gradient_steps in range(200):
        algorithm.learn(batch, 0.01)
    action = algorithm.policy(batch.obs)[:, 0].tanh()
    assert (action - torch.tensor(best).flatten()).abs().mean() < 0.1
