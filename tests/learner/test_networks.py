import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from harness import SPEC, sample
from onstage_learner.models.advantage_scale import AdvantageScale
from onstage_learner.models.distributions import Choices, Gaussian
from onstage_learner.models.mlp import MLP
from onstage_learner.models.networks import Critic, PolicyNetwork
from onstage_learner.models.normalizer import Normalizer
from onstage_learner.models.settings import ModelSettings
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError

ACTIVATIONS = ["tanh", "relu", "elu"]


@pytest.fixture
def generator():
    return torch.manual_seed(0)


def plain_layers(mlp, x):
    for i, (weight, bias) in enumerate(mlp.layers()):
        x = (getattr(torch.nn.functional, mlp.activation)(x) if i else x) @ weight.T + bias
    return x


def onnx_function(mlp, x):
    torch.onnx.export(mlp, (x,), "mlp.onnx", input_names=["x"], dynamo=False)
    session = onnxruntime.InferenceSession("mlp.onnx")
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


CAPTURES = {
    "trace": torch.jit.trace,
    "fx": lambda mlp, x: torch.fx.symbolic_trace(mlp),
    "export": lambda mlp, x: torch.export.export(mlp, (x,)).module(),
    "compile": lambda mlp, x: torch.compile(mlp, fullgraph=True, backend="aot_eager"),
    "vmap": lambda mlp, x: torch.vmap(mlp),
    "onnx": onnx_function,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_graph_captured_from_an_mlp_is_its_function(activation, capture, generator):
    mlp, (example, x) = MLP([3, 5, 7, 2], activation, 1.0, generator), torch.randn(2, 9, 3)
    assert_close(CAPTURES[capture](mlp, example)(x), plain_layers(mlp, x))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_gradient_penalty_through_an_mlp_has_the_right_gradient(activation, generator):
    mlp = MLP([3, 5, 1], activation, 1.0, generator)
    x = torch.randn(9, 3, requires_grad=True)

    def gradient_of_penalty(out):
        (slope,) = torch.autograd.grad(out.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), mlp.weight0)

    assert_close(gradient_of_penalty(mlp(x)), gradient_of_penalty(plain_layers(mlp, x)))


def test_an_activation_that_an_mlp_lacks_is_refused(generator):
    with pytest.raises(InputError, match="tanh, relu, elu, not 'gelu'"):
        MLP([3, 5, 1], "gelu", 1.0, generator)


def test_log_probabilities_and_entropies_are_torchs_own(generator):
    gaussian, out, action = Gaussian(2, 0.3), torch.randn(4, 2), torch.randn(4, 2)
    normal = torch.distributions.Normal(out, 0.3)
    assert_close(gaussian.log_prob(out, action), normal.log_prob(action).sum(1))
    assert_close(gaussian.entropy(out), normal.entropy().sum(1).mean())

    choices, out, action = Choices([2, 3]), torch.randn(2, 5), torch.tensor([[0, 2], [1, 1]])
    a, b = (torch.distributions.Categorical(logits=part) for part in out.split([2, 3], dim=1))
    assert_close(choices.log_prob(out, action), a.log_prob(action[:, 0]) + b.log_prob(action[:, 1]))
    assert_close(choices.entropy(out), (a.entropy() + b.entropy()).mean())


def test_a_gumbel_softmax_sample_is_one_hot_and_has_the_soft_samples_gradient():
    out, pull = torch.randn(2, 6, 5)
    torch.manual_seed(0)
    sample = Choices([2, 3]).gumbel_softmax(out.requires_grad_(), torch.rand)
    gumbel = -torch.rand(6, 2, 3, generator=torch.manual_seed(0)).log().neg().log()
    noisy = out[:, :2] + gumbel[:, 0, :2], out[:, 2:] + gumbel[:, 1]
    hard = torch.cat([part == part.amax(dim=1, keepdim=True) for part in noisy], dim=1)
    soft = torch.cat([part.softmax(dim=1) for part in noisy], dim=1)
    assert torch.equal(sample, hard.float())
    assert_close(torch.autograd.grad(sample, out, pull), torch.autograd.grad(soft, out, pull))


def test_a_subclass_of_the_policy_may_call_log_prob_from_a_forward_of_its_own(generator):
    class Scoring(PolicyNetwork):
        def forward(self, obs, action):
            return self.log_prob(obs, action)

    policy = Scoring(SPEC, [8], "tanh", 0.5, generator)
    assert policy(torch.randn(4, 3), torch.randn(4, 1)).shape == (4,)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    "action",
    [
        SPEC.action,
        Space(kind="binary", shape=(3,)),
        Space(kind="discrete", shape=(2,), counts=(2, 4), starts=(0, 0)),
    ],
)
def test_actors_report_the_log_probabilities_that_the_learner_computes(
    action, activation, generator
):
    spec = SPEC.model_copy(update={"action": action})
    policy = PolicyNetwork(spec, [8, 8], activation, 0.4, generator)
    policy.body.layers()[-1][0].data.normal_()
    obs = 5 + 3 * torch.randn(64, 3)
    policy.normalizer.update_and_apply(obs)
    obs[0] = 1e4  # Past the normalizer's clip.
    data = policy.export()
    taken, log_prob = sample(data, obs.numpy(), np.random.default_rng(0))
    ours = policy.head.log_prob(policy.body(policy.normalizer(obs)), torch.tensor(taken).float())
    np.testing.assert_allclose(ours.detach(), log_prob, atol=2e-4)


def normalizer_of(size):
    return Normalizer({"policy": Space(kind="box", shape=(size,))}, ["policy"])


def test_the_normalizer_has_the_mean_and_variance_of_all_it_has_seen(generator):
    normalizer = normalizer_of(2)
    batches = [torch.randn(n, 2) * torch.tensor([1e-2, 50]) + n for n in (30, 5, 60)]
    for batch in batches:
        normalizer.update_and_apply(batch)
    seen = torch.cat(batches).double()
    assert_close(normalizer.mean, seen.mean(0), rtol=1e-5, atol=1e-5)
    assert_close(normalizer.variance, seen.var(0, correction=0), rtol=1e-4, atol=0)


@pytest.mark.parametrize("spoiled", [0, 30])
def test_one_huge_observation_does_not_poison_the_normalizer(spoiled, generator):
    normalizer, batches = normalizer_of(1), torch.randn(50, 2000, 1)
    batches[spoiled, 0] = 9e5
    for batch in batches:
        normalizer.update_and_apply(batch)
    assert normalizer.variance.item() == pytest.approx(1, abs=0.15)


def test_a_quiet_batch_is_not_blown_up_to_count_like_the_others():
    scale, advantages = AdvantageScale(), torch.tensor([1.0, 3, 5])
    assert scale(advantages).tolist() == [-1, 0, 1]
    for _ in range(200):
        scale(advantages)
    assert scale(advantages / 100).tolist() == pytest.approx([-0.01, 0, 0.01], abs=1e-3)


def test_batches_between_jackpots_count_for_little_until_jackpots_stop_coming():
    scale, advantages = AdvantageScale(), torch.tensor([1.0, 3, 5])
    for _ in range(200):
        scale(advantages)
    assert scale(advantages * 1e6).tolist() == [-1, 0, 1]
    between = [scale(advantages)[2].item() for _ in range(40)]
    assert max(between[:30]) < 1e-4
    assert between[-1] > 0.5


@pytest.mark.parametrize("size", [2e6, 1e12, 1e30])
def test_large_observations_are_normalized_as_small_ones_are(size, generator):
    small, large = normalizer_of(3), normalizer_of(3)
    for late in (0, 1, 1):
        sometimes = (torch.rand(500) < 0.1) * torch.randint(1, 3, (500,))
        batch = torch.stack([3 + torch.randn(500), sometimes, late * torch.rand(500)], dim=1)
        expected = small.update_and_apply(batch)
        assert_close(large.update_and_apply(size * batch), expected, atol=1e-3, rtol=0)


def test_new_units_for_returns_leave_the_critics_values_as_they_were(generator):
    critic, obs = Critic(ModelSettings(hidden=[8]), SPEC, generator), torch.randn(5, 3)
    critic.body.layers()[-1][0].data.normal_()
    assert critic.rescale_to(100 + 10 * torch.randn(999)).std().item() == pytest.approx(1)
    before = critic.value(obs)
    critic.rescale_to(-500 + torch.randn(999))
    assert critic.return_mean < 0
    assert_close(critic.value(obs), before, rtol=1e-4, atol=1e-3)


def test_a_network_past_the_size_limit_is_refused_before_it_is_made(generator):
    with pytest.raises(InputError, match="limit is 512 MiB"):
        MLP([3, 16384, 16384, 1], "tanh", 1.0, generator)
