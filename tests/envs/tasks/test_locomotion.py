import ctypes

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import onstage
from onstage_envs.registry import parse_env
from onstage_protos.runtime.errors import InputError

TASKS = {
    "halfcheetah": "HalfCheetah-v5",
    "hopper": "Hopper-v5",
    "walker2d": "Walker2d-v5",
    "ant": "Ant-v5",
    "humanoid": "Humanoid-v5",
}


def build(name, count, **settings):
    return parse_env({"id": name, **settings}).build(count)


@pytest.mark.parametrize("name", TASKS)
def test_a_task_matches_gymnasium_step_for_step_across_resets(name):
    ours, theirs = build(name, 1), gymnasium.make(TASKS[name])
    assert ours.spec.action.low == tuple(theirs.action_space.low)
    theirs.action_space.seed(0)
    obs, expected = ours.reset(3), theirs.reset(seed=3)[0]
    episodes = 0
    for _ in range(1100):
        np.testing.assert_array_equal(obs["policy"][0], expected.astype(np.float32))
        action = theirs.action_space.sample()
        step = ours.step(action[None])
        obs = step.obs
        expected, reward, terminated, truncated, _ = theirs.step(action)
        assert step.reward[0] == pytest.approx(reward, abs=1e-5)
        assert (step.terminated[0], step.truncated[0], step.valid[0]) == (
            terminated,
            truncated,
            True,
        )
        if terminated or truncated:
            np.testing.assert_array_equal(obs["policy"][0], expected.astype(np.float32))
            step, expected = ours.step(action[None]), theirs.reset()[0]
            assert (step.valid[0], step.reward[0], step.terminated[0]) == (False, 0, False)
            obs, episodes = step.obs, episodes + 1
    assert episodes >= 1


@pytest.mark.parametrize("name", ["hopper", "ant"])
def test_an_env_in_a_batch_is_untouched_by_its_neighbours(name):
    calm, busy = build(name, 3), build(name, 3)
    calm.reset(0), busy.reset(0)
    rng, action = np.random.default_rng(0), np.zeros((3, calm.spec.action.elements))
    for _ in range(50):
        wild = np.concatenate([action[:1], rng.uniform(-1, 1, action[1:].shape)])
        a, b = calm.step(action), busy.step(wild)
        np.testing.assert_array_equal(a.obs["policy"][0], b.obs["policy"][0])
        assert a.reward[0] == b.reward[0]


@pytest.mark.filterwarnings("ignore:.*(recommend|Not able to test)")
@pytest.mark.parametrize("name", TASKS)
def test_a_task_is_also_a_gymnasium_env(name):
    check_env(onstage.gymnasium_env(name), skip_render_check=True)


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize(
    ("field", "value"), [("qpos", np.nan), ("qvel", 5e4), ("qvel", 1e200), ("qfrc_applied", 1e30)]
)
def test_a_blow_up_ends_one_episode_and_reaches_nothing_else(name, field, value, tmp_path):
    env, twin = build(name, 3), build(name, 3)
    last, _ = env.reset(0), twin.reset(0)
    action = np.zeros((3, env.spec.action.elements))
    env.batch.bind(field)[1, -1] = value
    step, expected = env.step(action), twin.step(action)
    assert step.diverged.tolist() == step.terminated.tolist() == [False, True, False]
    assert step.reward[1] == 0
    np.testing.assert_array_equal(step.obs["policy"][1], last["policy"][1])
    np.testing.assert_array_equal(step.obs["policy"][::2], expected.obs["policy"][::2])
    for valid in (False, True):
        step = env.step(action)
        assert (step.valid[1], step.diverged.any()) == (valid, False)
        assert np.isfinite(step.obs["policy"]).all()
        assert abs(step.reward[1]) < 10
    assert not list(tmp_path.iterdir())  # MuJoCo likes to leave a log file.


@pytest.mark.long
@pytest.mark.parametrize("name", ["halfcheetah", "hopper", "walker2d"])
def test_mjx_agrees_with_cpu_from_the_same_state_and_guards_alike(name):
    cpu, mjx = build(name, 4, episode_length=12), build(name, 4, backend="mjx", episode_length=12)
    cpu.reset(0), mjx.reset(0)
    assert cpu.spec == mjx.spec
    rng, errors = np.random.default_rng(0), []
    for t in range(12):
        state = {key: cpu.batch.bind(key).astype(np.float32) for key in ("qpos", "qvel")}
        carry = {"x": state["qpos"][:, 0]}
        mjx.state = mjx.state._replace(physics={**mjx.state.physics, **state}, carry=carry)
        action = rng.uniform(-0.2, 0.2, (4, cpu.spec.action.elements)).astype(np.float32)
        a, b = cpu.step(action), mjx.step(action)
        errors += [
            np.abs(a.obs["policy"] - b.obs["policy"]).max(axis=1),
            np.abs(a.reward - b.reward),
        ]
        assert a.terminated.tolist() == b.terminated.tolist()
        assert a.truncated.tolist() == b.truncated.tolist() == [t == 11] * 4
    assert np.quantile(errors, 0.9) < 1e-2

    last = mjx.step(action)
    assert not last.valid.any()
    qvel = np.array(mjx.state.physics["qvel"])
    qvel[1, 0], qvel[2, -1] = np.nan, 5e4
    mjx.state = mjx.state._replace(physics={**mjx.state.physics, "qvel": qvel})
    step = mjx.step(action)
    assert step.diverged.tolist() == [False, True, True, False]
    np.testing.assert_array_equal(step.obs["policy"][1:3], last.obs["policy"][1:3])
    assert step.reward[1:3].tolist() == [0, 0]
    mjx.step(action)
    assert not mjx.step(action).diverged.any()


@pytest.mark.parametrize(("name", "reason"), [("ant", "contact forces"), ("humanoid", "PGS")])
def test_a_task_that_mjx_cannot_run_says_why(name, reason):
    with pytest.raises(InputError, match=reason):
        build(name, 1, backend="mjx")


def test_first_episodes_lengthen_to_the_time_limit_and_only_whole_ones_are_scored():
    settings = parse_env({"id": "halfcheetah", "first_episode": 18, "episode_length": 23})
    env = settings.build(1)
    env.reset(0)
    steps = [env.step(np.zeros((1, 6))) for _ in range(110)]
    ends = [(t, bool(s.metrics["practice"][0])) for t, s in enumerate(steps, 1) if s.truncated[0]]
    assert ends == [(18, True), (39, True), (62, True), (86, False), (110, False)]
    assert settings.for_evaluation().first_episode is None


def test_steps_are_not_profiled_unless_that_would_cost_the_user_a_callback():
    def seconds_timed():
        env = build("ant", 1)
        env.reset(0), env.step(np.zeros((1, 8)))
        return env.batch.get_data(0).timer[mujoco.mjtTimer.mjTIMER_STEP].duration

    mujoco.set_mjcb_time(None)  # Puts MuJoCo's own clock back.
    callback = ctypes.CDLL(None).getpid  # A batch takes only C functions. This one is never called.
    mujoco.set_mjcb_act_dyn(callback)
    try:
        assert seconds_timed() > 0
        assert mujoco.get_mjcb_act_dyn() is callback
    finally:
        mujoco.set_mjcb_act_dyn(None)
    assert seconds_timed() == 0
