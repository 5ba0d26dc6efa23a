"""A user's encoder: what it is given, that actors run the same function, and what is refused."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common import preprocessing, torch_layers
from torch import nn

import encoders
from observation_parts import some_observations, tensors
from onstage_actors.policy.inference import Network
from onstage_actors.policy.onnx_export import to_onnx
from onstage_actors.policy.trained_policy import Policy
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_learner.models.encoders.graph import same_function
from onstage_learner.models.encoders.quick_tanh import use_quick_tanh
from onstage_learner.models.networks import Critic, PolicyNetwork
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.settings import CLASSES_GIVEN, ModelSettings
from onstage_learner.models.trained_model import TrainedModel
from onstage_protos.data.policy import PolicyData
from onstage_protos.runtime.errors import InputError

VECTOR = spaces.Box(-5, 5, (3,))
PICTURE = encoders.Spot.observation_space
SCREEN = spaces.Box(0, 255, (36, 40, 3), np.uint8)
SCREEN_AND_MORE = spaces.Dict(screen=SCREEN, speed=VECTOR, gear=spaces.Discrete(3))
MIXED = spaces.Dict(
    picture=PICTURE,
    arm=spaces.Tuple([spaces.Box(0, 1e6, (2,), np.float64), spaces.Discrete(3, start=4)]),
    dice=spaces.MultiDiscrete([2, 3]),
    switches=spaces.MultiBinary(2),
    tokens=spaces.Box(0, 9, (4,), np.int64),
    unit=spaces.Box(-1, 1, ()),
    sort_keys=False,
)


def settings(kind=None, **kwargs):
    CLASSES_GIVEN["__main__:Given"] = kind
    return ModelSettings(model="__main__:Given" if kind else "mlp", model_kwargs=kwargs, hidden=[8])


def build(kind, space=VECTOR, seed=0, **kwargs):
    spec = to_spec(space, spaces.Discrete(4))
    generator = torch.Generator().manual_seed(seed)
    return PolicyNetwork.from_settings(settings(kind, **kwargs), spec, generator)


def train_a_little(policy, obs):
    optimizer = Adam(policy.parameters())
    for _ in range(3):
        normalized = policy.observe(tensors(obs))
        action = torch.arange(len(normalized))[:, None] % 4
        optimizer.minimize(-policy.log_prob(normalized, action).mean(), 0.003, 1)


def in_an_actor(policy, obs):
    data = PolicyData.from_bytes(policy.export().to_bytes(), "it")
    return Network(data).forward(data.weights, obs)


@pytest.mark.parametrize(
    ("kind", "space", "kwargs"),
    [
        (None, MIXED, {}),
        (encoders.Small, MIXED, {"width": 5}),
        (encoders.Regularized, VECTOR, {}),
        (encoders.Convolutional, PICTURE, {}),
        (encoders.Attention, spaces.Box(-5, 5, (4, 3)), {}),
        (encoders.Attention, spaces.Box(-5, 5, (4, 3)), {"frozen": True}),
        (encoders.Embedding, spaces.Box(0, 9, (4,), np.int64), {}),
        (encoders.Tied, VECTOR, {}),
        (torch_layers.NatureCNN, SCREEN, {"features_dim": 16}),
        (torch_layers.CombinedExtractor, SCREEN_AND_MORE, {"cnn_output_dim": 8}),
        (torch_layers.FlattenExtractor, spaces.MultiDiscrete([2, 3]), {}),
    ],
)
def test_actors_and_the_onnx_file_compute_what_torch_does_after_training(kind, space, kwargs):
    policy = build(kind, space, **kwargs)
    obs, graph = some_observations(policy, space), policy.export().graph
    train_a_little(policy, obs)
    expected = policy(policy.normalizer(tensors(obs))).detach().numpy()
    assert expected.std(axis=0).min() > 1e-5
    np.testing.assert_allclose(in_an_actor(policy, obs), expected, atol=1e-6)
    assert policy.export().graph == graph or space is MIXED  # Its wide parts get an origin.

    exported = to_onnx(policy.export())
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported)
    feed = {
        given.name: values.astype(np.int64 if given.type == "tensor(int64)" else np.float32)
        for given, values in zip(session.get_inputs(), obs.values(), strict=True)
    }
    assert session.run(None, feed)[0].tolist() == expected.argmax(axis=1).tolist()


def test_an_encoder_gets_observations_as_stable_baselines3_gives_them():
    seen = {}

    class Spy(encoders.Small):
        def __init__(self, observation_space):
            super().__init__(observation_space)
            seen["space"] = observation_space

        def forward(self, obs):
            seen["obs"] = obs
            return super().forward(obs)

    policy = build(Spy, MIXED)
    obs = some_observations(policy, MIXED, 200)
    policy(policy.observe(tensors(obs)))
    space, given = seen["space"], seen["obs"]
    assert list(space) == list(given) == list(MIXED)
    assert space["picture"] == spaces.Box(0, 255, (3, 8, 10), np.uint8)
    assert all(space[key] == MIXED[key] for key in ("dice", "switches", "tokens", "unit"))
    assert given["picture"].is_contiguous()
    np.testing.assert_allclose(given["picture"], obs["policy.picture"].transpose(0, 3, 1, 2) / 255)
    np.testing.assert_array_equal(given["arm"][1], np.eye(3)[obs["policy.arm.1"] - 4])
    assert given["dice"].sum(dim=1).tolist() == [2] * 200
    for key in ("switches", "tokens", "unit"):
        assert given[key].dtype == torch.float32
        np.testing.assert_array_equal(given[key], obs[f"policy.{key}"])
    assert given["arm"][0].mean().item() == pytest.approx(0, abs=1e-3)
    assert given["arm"][0].std().item() == pytest.approx(1, abs=0.01)


def test_stable_baselines3s_extractor_gives_the_features_that_it_would_give_there():
    policy = build(torch_layers.CombinedExtractor, SCREEN_AND_MORE)
    obs, extractor = tensors(some_observations(policy, SCREEN_AND_MORE)), policy.encoder.module
    theirs = {name.removeprefix("policy."): values for name, values in obs.items()}
    theirs["screen"] = theirs["screen"].permute(0, 3, 1, 2)
    expected = extractor(preprocessing.preprocess_obs(theirs, extractor._observation_space))
    torch.testing.assert_close(policy.encoder(policy.normalizer(obs)), expected)


def test_statistics_and_dropout_are_on_only_where_actors_can_not_be_misled():
    policy = build(encoders.Regularized)
    obs, own = tensors(some_observations(policy, VECTOR)), policy.encoder.module
    frozen = {name: tensor.clone() for name, tensor in own.frozen.state_dict().items()}
    train_a_little(policy, {"policy": obs["policy"].numpy()})
    assert own.norm.running_mean.abs().min() > 0
    torch.testing.assert_close(own.frozen.state_dict(), frozen, rtol=0, atol=0)
    normalized = policy.normalizer(obs)
    assert torch.equal(policy(normalized), policy(normalized))

    critic = Critic(settings(encoders.Regularized), policy.spec, torch.Generator())
    assert not torch.equal(critic.value(normalized), critic.value(normalized))
    with torch.no_grad():
        assert torch.equal(critic.value(normalized), critic.value(normalized))


def test_an_encoder_is_seeded_by_the_run_and_all_its_tensors_are_saved():
    state = torch.get_rng_state()
    first, same, other = (build(encoders.Regularized, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    x = torch.randn(5, 3)
    assert torch.equal(first(x), same(x))
    assert not torch.equal(first(x), other(x))
    other.load_state_dict(first.state_dict())
    assert torch.equal(first(x), other(x))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (encoders.Branching, r"other features in torch .* at \S+encoders.py:\d+"),
        (encoders.Noisy, "other features in torch"),
        (encoders.ThroughNumPy, r"do not follow from its input .*encoders.py"),
        (encoders.BakedIn, r"other features in torch .*encoders.py"),
        (encoders.AcrossTheBatch, "depend on the rest of its batch"),
        (encoders.Unexportable, "can't be exported to ONNX.*fft_rfft"),
        (encoders.FixedBatch, r"every batch size .*encoders.py.*in place of len"),
        (encoders.Unflattened, r"\[batch, features\].* \[3, 1, 16\]"),
        (encoders.Convolutional, "fails on a batch of observations: RuntimeError"),
        (
            nn.Linear,
            "can't be built as Linear.observation_space, .* for the space Box.*out_features",
        ),
        (encoders.InAList, "keeps layers in `more`, a plain list.* nn.ModuleList"),
        (dict, "must name a subclass of torch.nn.Module"),
    ],
)
def test_an_encoder_that_actors_could_not_run_is_refused_with_the_cause(kind, cause):
    with pytest.raises(InputError, match=cause):
        build(kind)


@pytest.mark.parametrize("kind", [None, encoders.Small])
@pytest.mark.parametrize(
    ("dtype", "usual", "signal"),
    [
        (np.float64, 900_000, 0.01),
        (np.float64, 1, 1e-10),
        (np.int32, 1 << 30, 1),
        (np.int64, 1 << 61, 1),
        (np.uint64, (1 << 63) + 5, 1),
    ],
)
def test_a_signal_that_float32_can_not_hold_reaches_the_network(kind, dtype, usual, signal):
    values = np.array([[usual], [usual + signal]] * 16, dtype)
    policy = build(kind, spaces.Box(0, usual + 2 * signal, (1,), dtype))
    assert policy.observe({"policy": torch.tensor(values)})[:2, 0].tolist() == pytest.approx(
        [-1, 1], abs=1e-3
    )
    optimizer = Adam(policy.parameters())
    for _ in range(20):
        normalized = policy.normalizer({"policy": torch.tensor(values)})
        optimizer.minimize(
            -policy.log_prob(normalized, torch.arange(32)[:, None] % 2).mean(), 0.1, 1
        )
    assert Policy(policy.export())(values[:2]).tolist() == [0, 1]
    session = onnxruntime.InferenceSession(to_onnx(policy.export()))
    assert session.run(None, {"observation": values[:2]})[0].tolist() == [0, 1]


def test_actors_narrow_first_if_an_algorithm_does():
    values = np.array([[900_000.0], [900_000.01]] * 16)
    policy = build(None, spaces.Box(0, 1e6, (1,), np.float64))
    expected = policy(policy.observe(torch.tensor(values).float())).detach()
    np.testing.assert_allclose(in_an_actor(policy, {"policy": values}), expected, atol=1e-7)


def test_the_quick_tanh_gives_torchs_features_and_gradients():
    policy, obs = build(encoders.Small, VECTOR), torch.randn(5, 3, generator=torch.manual_seed(0))

    def run():
        features = policy.encoder(obs)
        gradients = torch.autograd.grad(features.square().sum(), list(policy.encoder.parameters()))
        return features.grad_fn.name(), (features, gradients)

    by_torch, expected = run()
    use_quick_tanh(policy)
    by_numpy, found = run()
    assert by_numpy != by_torch
    torch.testing.assert_close(found, expected)


def test_an_extra_output_in_training_mode_is_refused():
    encoder = build(encoders.WithAuxiliary, VECTOR).encoder
    with encoder.training_mode(), pytest.raises(InputError, match="training mode returned a tuple"):
        encoder(torch.zeros(2, 3))


def test_a_refusal_gives_the_users_line_and_not_torchs():
    with pytest.raises(InputError, match=r"fails on a batch.*/encoders.py:\d+\)$"):
        build(encoders.Padded, PICTURE)


@pytest.mark.parametrize("kind", [encoders.Padded, encoders.Spectral])
def test_a_trained_model_is_the_actors_function_with_autograd_off_too(kind):
    policy, obs = build(kind, VECTOR), np.float32([[1, 2, 3], [1, 2, -3]])
    with torch.no_grad():
        found = TrainedModel(policy)(obs)
    np.testing.assert_allclose(found, in_an_actor(policy, {"policy": obs}), atol=1e-6)


def test_a_part_built_in_eval_mode_stays_in_it_for_fine_tuning():
    model = TrainedModel(build(encoders.Regularized, VECTOR)).train()
    assert (model.encoder.norm.training, model.encoder.frozen[1].training) == (True, False)


def test_an_edit_that_keeps_the_shapes_is_told_from_one_that_keeps_the_function(monkeypatch):
    before = build(encoders.Padded, VECTOR).export()
    for activation, same in ((nn.Tanh, False), (lambda _: nn.LeakyReLU(0), True)):
        monkeypatch.setattr(encoders.Padded, "activation", activation)
        after = build(encoders.Padded, VECTOR).export()
        assert after.graph.digest != before.graph.digest
        assert same_function(after, before) == same
