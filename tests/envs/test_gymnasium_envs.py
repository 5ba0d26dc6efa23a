import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_envs.adapters.observation_buffers import MisfitError, ObservationBuffers
from onstage_envs.registry import overlay_env, parse_env
from onstage_protos.runtime.errors import InputError, OnstageError


def build(name, count=1, episode_length=None, **kwargs):
    return parse_env({"id": name, "episode_length": episode_length, "kwargs": kwargs}).build(count)


def play(env, steps):
    """Rows of (obs, reward, terminated, truncated, valid, diverged), read only at the end."""
    env.reset(0)
    played = [env.step(np.zeros((1, 1), np.float32)) for _ in range(steps)]
    return [(step.obs["policy"][0, 0], *(column[0] for column in step[1:6])) for step in played]


def test_the_true_last_observation_survives_a_time_limit_and_a_reused_buffer():
    assert play(build("toy_envs:Counter", episode_length=2), 4) == [
        (1, 1, False, False, True, False),
        (2, 1, False, True, True, False),
        (0, 0, False, False, False, False),
        (1, 1, False, False, True, False),
    ]


@pytest.mark.parametrize("odd_reward", [False, True])
@pytest.mark.parametrize("odd_value", ["nan", "-inf", "1e300"])
def test_a_number_that_is_not_finite_as_float32_ends_the_episode_and_goes_no_further(
    odd_value, odd_reward
):
    env = build("toy_envs:Counter", odd_at=2, odd_value=odd_value, odd_reward=odd_reward)
    assert play(env, 3)[1:] == [(1, 0, True, False, True, True), (0, 0, False, False, False, False)]


@pytest.mark.parametrize("large", [2e6, -1e30])
def test_a_finite_number_is_the_tasks_own_however_large(large):
    seen, paid = (
        play(build("toy_envs:Counter", odd_at=1, odd_value=large, odd_reward=odd_reward), 1)[0]
        for odd_reward in (False, True)
    )
    assert seen == (np.float32(large), 1, False, False, True, False)
    assert paid == (1, np.float32(large), False, False, True, False)


def test_an_env_that_gives_nothing_usable_stops_and_says_so():
    with pytest.raises(OnstageError, match="only observations or rewards that are NaN"):
        play(build("toy_envs:Counter", odd_at=1), 300)


def test_nested_observations_keep_their_order_shapes_and_dtypes():
    obs = build("toy_envs:Quiz").reset(0)
    assert [(name, values.shape[1:], values.dtype) for name, values in obs.items()] == [
        ("policy.z", (2, 2), np.float64),
        ("policy.cue.0", (2,), np.int8),
        ("policy.cue.1", (), np.int64),
        ("policy.dice", (2,), np.int64),
        ("policy.pixel", (), np.uint8),
    ]


@pytest.mark.parametrize("value", [0.5, 256, -1, np.nan])
def test_an_observation_that_its_dtype_would_change_is_refused(value):
    buffers = ObservationBuffers(to_spec(Box(0, 255, (1,), np.uint8), Discrete(2)), False, 1)
    buffers.receive(0, [255.0])
    with pytest.raises(MisfitError, match=r"uint8 can't hold .* the dtype float32"):
        buffers.receive(0, [value])


def test_policy_and_critic_keys_become_groups():
    assert set(build("toy_envs:Secret").reset(0)) == {"policy", "critic"}


def test_every_env_has_a_random_stream_of_its_own():
    env = build("Pendulum-v1", 8)
    first, other, again = (env.reset(seed)["policy"] for seed in (1, 2, 1))
    assert len(np.unique(np.concatenate([first, other]), axis=0)) == 16
    np.testing.assert_array_equal(first, again)


def test_a_file_is_found_from_any_folder_and_its_errors_are_located(tmp_path):
    (tmp_path / "broken.py").write_text("\n1 / 0")
    assert parse_env({"id": "broken.py:make"}).id == f"{tmp_path}/broken.py:make"
    with pytest.raises(InputError, match=r"ZeroDivisionError.*broken\.py:2"):
        build("broken.py:make")


def test_an_id_may_name_the_module_that_registers_it(tmp_path):
    (tmp_path / "my_registering_pkg.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'toy_envs:Counter', max_episode_steps=7)"
    )
    assert build("my_registering_pkg:Mine-v0").episode_length == 7


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("toy_envs:with_text", {}, "part 'order', Text"),
        ("toy_envs:Quiz", {"action": "text"}, "action space Text"),
        ("toy_envs:not_an_env", {}, "made a int"),
        ("toy_envs:misshapen", {}, r"shape \[1\] for the space Box\(\[3\]\)"),
        ("toy_envs:Countr", {}, "Did you mean 'Counter'"),
        ("no_such_module:make", {}, "No module named 'no_such_module'"),
        ("nowhere.py:make", {}, "no file"),
        ("CartPole-v1", {"colour": 1}, "colour"),
        ("FrozenLake-v1", {"map_name": "9x9"}, "map_name.*KeyError"),
    ],
)
def test_an_env_that_cannot_be_used_is_named(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        build(name, **kwargs).reset(0)


def test_an_env_that_cannot_be_made_shows_no_secret():
    with pytest.raises(InputError, match="api_key") as caught:
        build("CartPole-v1", api_key="hunter2")
    assert "hunter2" not in str(caught.value)


def test_another_kind_of_env_keeps_only_the_settings_that_all_envs_share():
    base = parse_env({"id": "hopper", "backend": "mjx", "episode_length": 9}).model_dump()
    assert overlay_env(base, {"episode_length": 5}).backend == "mjx"
    theirs = overlay_env(base, {"id": "Hopper-v5"})
    assert (theirs.backend, theirs.episode_length) == ("auto", 9)
