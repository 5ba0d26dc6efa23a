"""The built-in encoder for images: when it is chosen, what it computes, and frames as bytes."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import encoders
from harness import make_plan, make_snippets
from observation_parts import some_observations, tensors
from onstage_actors.policy.inference import Network
from onstage_actors.policy.onnx_export import to_onnx
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_learner.models.encoders import background
from onstage_learner.models.encoders.cnn import CNN
from onstage_learner.models.encoders.encoder import lower_precision
from onstage_learner.models.encoders.graph import perturb
from onstage_learner.models.encoders.images import layout_of
from onstage_learner.models.networks import PolicyNetwork
from onstage_learner.models.optimizer import Adam
from onstage_learner.models.packed_rows import join_floats, split_floats
from onstage_learner.models.settings import CLASSES_GIVEN, ModelSettings
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Space
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError

CPU = torch.device("cpu")


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


MINATAR = spaces.Box(0, 1, (10, 10, 4), bool)
MINIGRID = pixels(7, 7, 3)
MIXED = spaces.Dict(
    gear=spaces.Discrete(3),
    map=spaces.Box(0, 1, (5, 7, 3), bool),
    arm=spaces.Tuple([spaces.Box(-50, 50, (3,)), pixels(17, 19)]),
    ammunition=spaces.Box(0, 500, (), np.int32),
    screen=pixels(36, 40, 3),
    sort_keys=False,
)


def build(space, **settings):
    model = ModelSettings.parse("algo", {"hidden": [8], **settings})
    model.check_model()
    spec = to_spec(space, spaces.Discrete(4))
    return PolicyNetwork.from_settings(model, spec, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("space", "first_weight", "features"),
    [
        (pixels(4, 84, 84), (32, 4, 8, 8), (512, 3136)),
        (pixels(4, 42, 42), (16, 4, 4, 4), (256, 1568)),
        (pixels(210, 160, 3), (32, 3, 8, 8), (512, 64 * 10 * 7)),
        (pixels(2, 36, 40, 3), (16, 6, 4, 4), (256, 32 * 5 * 6)),
        (pixels(28, 28), (16, 1, 4, 4), (128, 32 * 11 * 11)),
        (spaces.Box(0, 1, (3, 32, 32)), (16, 3, 4, 4), (256, 32 * 4 * 4)),
        (spaces.Box(0, np.inf, (32, 32, 1)), (16, 1, 4, 4), (256, 32 * 4 * 4)),
        (MINATAR, (16, 4, 3, 3), (128, 1024)),
        (spaces.MultiBinary((8, 8, 12)), (16, 12, 3, 3), (128, 16 * 6 * 6)),
        (MINIGRID, (16, 3, 3, 3), (128, 400)),
    ],
    ids=str,
)
def test_auto_picks_convolutions_that_suit_the_image(space, first_weight, features):
    (image,) = build(space).encoder.module.parts
    assert image.convolutions[0].weight.shape == first_weight
    assert image.linear.weight.shape == features


def test_a_grid_with_as_many_channels_as_rows_has_its_channels_last():
    (image,) = CNN(spaces.Box(0, 1, (10, 10, 10), bool)).parts
    assert image.image.axes == (2, 0, 1)


@pytest.mark.parametrize(
    "space",
    [
        pixels(128),
        pixels(4, 128),
        spaces.Box(-1, 1, (20, 20)),
        spaces.Box(0, 1, (3, 3, 2), np.int8),
        spaces.Box(-np.inf, np.inf, (8, 6, 10)),
    ],
    ids=str,
)
def test_auto_leaves_what_is_no_image_flat(space):
    assert build(space).encoder is None


def test_the_model_can_be_named_and_sized():
    assert build(MINATAR, model="mlp").encoder is None
    board = spaces.Box(-1, 1, (4, 4), np.int8)
    kwargs = {"layers": [[5, 2, 1], [6, 2, 1]], "width": 0}
    assert build(board, model="cnn", model_kwargs=kwargs).encoder.size == 6 * 2 * 2
    assert build(MINATAR, model_kwargs={"width": 7}).encoder.size == 7


@pytest.mark.parametrize(
    ("space", "settings", "cause"),
    [
        (
            pixels(9),
            {"model": "cnn"},
            r"needs an array of 2 to 4 axes, and the observation is Box\(\[9\]\)",
        ),
        (pixels(9), {"model_kwargs": {"width": 8}}, "finds no image"),
        (MINATAR, {"model": "mlp", "model_kwargs": {"width": 8}}, "takes no algo.model_kwargs"),
        (MINATAR, {"model_kwargs": {"features_dim": 8}}, "mean 'algo.model_kwargs.width'"),
        (MINATAR, {"model_kwargs": {"layers": [16, 3, 1]}}, "algo.model_kwargs.layers"),
        (MINATAR, {"model_kwargs": {"layers": [[8, 8, 4], [8, 3, 1]]}}, "only 1 x 1"),
        (pixels(99, 99), {"model_kwargs": {"layers": [[999, 1, 1]]}}, "the limit is 512 MiB"),
    ],
)
def test_settings_that_do_not_suit_are_refused_with_the_cause(space, settings, cause):
    with pytest.raises(InputError, match=cause):
        build(space, **settings)


@pytest.mark.parametrize(
    "space", [pixels(4, 42, 42), pixels(2, 16, 20, 3), MINIGRID, MIXED], ids=str
)
def test_actors_and_the_onnx_file_compute_what_is_trained_on_bytes(space, monkeypatch):
    monkeypatch.delattr(torch.onnx, "export")  # A built-in model does not wait for it.
    policy = build(space, hidden=[])
    obs, optimizer = some_observations(policy, space, 8), Adam(policy.parameters())
    actor = Network(policy.export())
    for _ in range(3):
        packed = policy.normalizer.pack(tensors(obs), update=True)
        optimizer.minimize(-policy.log_prob(packed, torch.arange(8)[:, None] % 4).mean(), 1e-3, 1)
        expected = policy(packed).detach().numpy()
        data = PolicyData.from_bytes(policy.export().to_bytes(), "it")
        np.testing.assert_allclose(actor.forward(data.weights, obs), expected, atol=1e-5)
    assert expected.std(axis=0).min() > 1e-4

    session = onnxruntime.InferenceSession(to_onnx(data))
    feed = {
        given.name: values.astype(np.int64 if given.type == "tensor(int64)" else np.float32)
        for given, values in zip(session.get_inputs(), obs.values(), strict=True)
    }
    assert session.run(None, feed)[0].tolist() == expected.argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("space", "values", "scaled"),
    [
        (MINIGRID, [2, 10], [0.5, 2.5]),
        (MINIGRID, [51, 255], [0.2, 1]),
        (pixels(20, 20), [2, 10], [0.5, 2.5]),
        (pixels(2, 32, 32, 3), [0, 10], [0, 10 / 255]),
        (spaces.Box(-128, 127, (6, 7, 2), np.int8), [-1, 1], [-0.25, 0.25]),
        (spaces.Box(0, 1000, (32, 32, 1), np.uint16), [1, 1000], [0.001, 1]),
    ],
    ids=str,
)
def test_pixels_are_divided_by_their_bound_and_small_codes_are_not(space, values, scaled):
    policy, seen = build(space), []
    scale = policy.encoder.module.parts[0].scale
    scale.register_forward_hook(lambda _, given, out: seen.append(out))
    obs = {"policy": np.resize(np.array(values, space.dtype), (1, *space.shape))}
    out = policy(policy.normalizer.pack(tensors(obs))).detach()
    assert seen[0].unique().tolist() == pytest.approx(scaled)
    data = policy.export()
    np.testing.assert_allclose(Network(data).forward(data.weights, obs), out, atol=1e-6)


def test_an_actor_follows_new_weights_at_every_batch_size():
    space = pixels(4, 42, 42)
    policy = build(space, hidden=[])
    obs, actor = some_observations(policy, space, 8)["policy"], Network(policy.export())
    for first_rows in (8, 1, 8, 8):  # These decide whether the kernels are loaded as constants.
        perturb(policy, np.random.default_rng(0))
        weights = policy.export().weights
        expected = policy(policy.normalizer({"policy": torch.tensor(obs)})).detach()
        for rows in (first_rows, 3, 3):
            found = actor.forward(weights, {"policy": obs[:rows]})
            np.testing.assert_allclose(found, expected[:rows], atol=1e-4)


@pytest.mark.parametrize("kind", [CNN, encoders.Small])
def test_frames_stay_bytes_up_to_any_encoder(kind):
    CLASSES_GIVEN["__main__:Given"] = kind
    policy = build(MIXED, model="__main__:Given")
    obs = {
        name: values.unflatten(0, (2, 4))
        for name, values in tensors(some_observations(policy, MIXED, 8)).items()
    }
    packed = policy.normalizer.pack(obs, update=True)
    frames, numbers = 5 * 7 * 3 + 17 * 19 + 36 * 40 * 3, 3 + 3 + 1
    assert (packed.dtype, packed.shape) == (torch.uint8, (2, 4, frames + 4 * numbers))
    torch.testing.assert_close(policy.encoder(packed), policy.encoder(policy.normalizer(obs)))

    extra = torch.randn(2, 4, 3)
    for rows in (packed, policy.normalizer(obs)):
        torch.testing.assert_close(split_floats(join_floats(extra, rows), 3), (extra, rows))


def test_a_batch_of_frames_is_not_copied_and_is_encoded_in_chunks():
    policy, sizes = build(pixels(4, 42, 42)), []
    frames = torch.randint(256, (400, 4, 42, 42), generator=torch.manual_seed(0)).byte()
    packed = policy.normalizer.pack({"policy": frames})
    assert packed.data_ptr() == frames.data_ptr()
    expected = policy.encoder(packed)
    policy.encoder.module.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    with torch.no_grad():
        torch.testing.assert_close(policy.encoder(packed), expected)
    assert sum(sizes) == 400 > max(sizes)


def test_bfloat16_keeps_features_and_gradients_near_those_of_float32():
    policy = build(MIXED)
    packed = policy.normalizer.pack(tensors(some_observations(policy, MIXED, 8)), update=True)

    def run():
        features = policy.encoder(packed)
        gradients = torch.autograd.grad(features.square().sum(), list(policy.encoder.parameters()))
        return features, torch.cat([gradient.flatten() for gradient in gradients])

    exact = run()
    lower_precision(policy, "bfloat16", CPU)
    for found, expected in zip(run(), exact, strict=True):
        assert found.dtype == torch.float32
        assert 0 < (found - expected).norm() < 0.03 * expected.norm()
    policy.exporter.check(policy.encoders)


def spec_with_more_for_critics(name):
    """For MADDPG it has two agents, of which one sees no image."""
    spec = to_spec(MINIGRID, spaces.Box(-1, 1, (2,)))
    grid, numbers = spec.observations["policy"], Space(kind="box", shape=(3,))
    if name != "maddpg":
        return EnvSpec(observations={"policy": grid, "critic": numbers}, action=spec.action)
    both = Space(kind="tuple", keys=(0, 1), parts=(grid, numbers))
    return EnvSpec.of_agents(both, [spec.action] * 2)


@pytest.mark.parametrize("name", ["sac", "maddpg"])
def test_off_policy_critics_learn_the_same_from_bytes_as_from_floats(name):
    spec, settings = spec_with_more_for_critics(name), make_plan(f"algo.name={name}").algo
    snippets, random = make_snippets(2, 8, spec), np.random.default_rng(0)
    grids = snippets["obs.policy.0" if spec.agents else "obs.policy"]
    grids[:] = random.integers(10, size=grids.shape)
    if spec.agents:
        snippets["obs.critic"] = random.integers(2, size=snippets["obs.critic"].shape)

    errors = {}
    for dtype in (torch.uint8, torch.float32):
        algorithm = settings.build(spec, torch.Generator().manual_seed(0), CPU)
        if dtype == torch.float32:
            algorithm.policy.normalizer.frames.clear()
        batch = algorithm.transitions(snippets, torch.ones(2))
        assert batch.state.dtype == dtype
        errors[dtype] = [algorithm.learn(batch, 1e-3).td_error for _ in range(3)]
    torch.testing.assert_close(*errors.values(), atol=1e-3, rtol=0)


def test_what_moves_stands_out_from_a_pictures_background_in_torch_and_in_actors():
    policy, random = build(pixels(2, 36, 40)), np.random.default_rng(0)
    frames = np.tile(random.integers(200, size=(2, 36, 40), dtype=np.uint8), (64, 1, 1, 1))
    frames[np.arange(64), :, random.integers(8, 28, 64), random.integers(8, 32, 64)] = 255
    obs = {"policy": torch.from_numpy(frames)}

    def share_that_varies():
        features = policy.encode(policy.normalizer.pack(obs))
        return features.std(dim=0).mean() / features.mean()

    assert share_that_varies() < 0.1
    for part in obs["policy"].split([8, 56]):
        policy.observe_packed({"policy": part})
    assert share_that_varies() > 0.5
    learned = policy.encoder.module.parts[0].background
    assert learned.mean.permute(2, 0, 1).numpy() == pytest.approx(frames.mean(0) / 255, abs=1e-5)

    exported, trained = policy.export(), policy(policy.normalizer.pack(obs)).detach().numpy()
    acted = Network(exported).forward(exported.weights, {"policy": frames})
    np.testing.assert_allclose(acted, trained, atol=1e-3 * np.abs(trained).max())
    assert policy.export().to_bytes() == exported.to_bytes()


def test_a_pixel_that_seldom_changes_is_magnified_until_it_changes_often(monkeypatch):
    monkeypatch.setattr(background, "_PICTURES_REMEMBERED", 200)
    layer = background.Background(layout_of((1, 32, 32)))
    pictures = torch.zeros(100, 32, 32, 1)
    pictures[::2, :8] = pictures[0, 20, 20] = 0.5  # A score that flickers, and a ball.
    seen = layer(pictures)[0, ..., 0].numpy()
    score_variance, ball_variance = 0.25**2, 0.5**2 * 0.01 * 0.99
    mean_variance = (256 * score_variance + ball_variance) / 1024
    assert seen[0, 0] == pytest.approx(0.25 / (score_variance + mean_variance) ** 0.5)
    assert seen[20, 20] == pytest.approx(0.495 / (ball_variance + mean_variance) ** 0.5)

    for _ in range(100):
        layer(pictures)
    pictures[::2, 20, 20] = 0.5
    for _ in range(20):
        seen = layer(pictures)[0, ..., 0].numpy()
    assert seen[20, 20] == pytest.approx(seen[0, 0], rel=0.01)
