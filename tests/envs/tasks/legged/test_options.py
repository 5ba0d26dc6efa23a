"""Each option does what it says, and nothing while it is off."""

import mujoco
import numpy as np
import pytest

from legged_parts import EXACT, TASKS, actions, build, earned, play
from onstage_envs.registry import parse_env
from onstage_envs.tasks.legged.defaults import BUNDLES
from onstage_envs.tasks.legged.joystick.commands import PURE
from onstage_envs.tasks.legged.sensing.catalogue import CATALOGUE

OTHER_LEG = [1, 0, 3, 2]
STANDING = {"size": 0, "steps": 80, "stand_share": 1, "push": 0, **EXACT}
TOLD_TO_RUN = {"size": 0, "steps": 60, "stand_share": 0, "vx": 0.6, "vy": 0, "yaw": 0, **EXACT}


@pytest.mark.parametrize("task", TASKS)
def test_with_every_option_off_again_the_trajectory_is_the_plain_one_bit_for_bit(task):
    plain = parse_env({"id": task}).model_dump()
    off = {key: plain[key] for key in BUNDLES["movement"] if key in plain}
    a, b, on = (
        play(build(task, episode_length=20, **settings), 50)
        for settings in ({}, {"bundles": "movement", **off}, {"bundles": "movement"})
    )
    np.testing.assert_equal(tuple(a), tuple(b))
    assert (a.reward != on.reward).any()


def test_with_no_option_a_step_is_mujocos_own_towards_the_stance_plus_the_scaled_action():
    env = build("jump", 1, action_scale=0.5, **EXACT)
    robot, data = env.task.robot, mujoco.MjData(env.task.model)
    data.qpos = env.batch.qpos[0]
    for action in actions(30, 1, size=1):
        obs = env.step(action).obs["policy"][0]
        data.ctrl = np.clip(robot.stances.targets[0] + 0.5 * action[0], robot.low, robot.high)
        mujoco.mj_step(robot.model, data, 5)
        sensed = data.qpos[robot.qpos] - robot.home, data.qvel[robot.dofs], action[0]
        np.testing.assert_array_equal(obs[6:42], np.concatenate(sensed, dtype=np.float32))


def test_latency_holds_the_old_target_for_each_episodes_own_number_of_substeps():
    env = build(count=60, latency=5, **EXACT)
    delays = env.state.carry["latency"].astype(int)
    assert set(delays) == set(range(6))
    data, old = mujoco.MjData(env.task.model), env.state.carry["targets"]
    start = env.batch.qpos.copy()
    env.step(actions(1, 60, 1)[0])
    for i, delay in enumerate(delays):
        mujoco.mj_resetData(env.task.model, data)
        data.qpos = start[i]
        for substep in range(5):
            data.ctrl = old[i] if substep < delay else env.state.carry["targets"][i]
            mujoco.mj_step(env.task.model, data)
        np.testing.assert_allclose(env.batch.qpos[i], data.qpos, atol=1e-5)


def test_an_encoders_error_is_added_to_the_reading_and_taken_from_the_target():
    env = build("jump", encoder=0.02, policy_sees=["angles"], **EXACT)
    robot, read = env.task.robot, play(env, 2, size=0).obs["policy"][-1]
    error = read - (env.batch.qpos[:, robot.qpos] - robot.home)
    assert 0.018 < np.abs(error).max() <= 0.02
    np.testing.assert_allclose(env.batch.ctrl, robot.stances.targets - error, atol=1e-6)


def test_the_filter_averages_actions_before_the_servos():
    env, found = build("jump", action_filter=0.5, action_scale=0.5), []
    for _ in range(3):
        env.step(np.full((4, 12), 0.4))
        found.append((env.batch.ctrl - env.task.robot.stances.targets).mean() / 0.5)
    assert found == pytest.approx([0.2, 0.3, 0.35])
    assert env.spec.controller["action_filter"] == 0.5


def mirrored_state(env):
    """Worked out from the bodies' poses, with none of the observer's maps."""
    qpos, qvel = env.batch.qpos.copy(), env.batch.qvel.copy()
    qpos[:, :7] *= [1, -1, 1, 1, -1, 1, -1]
    qvel[:, :6] *= [1, -1, 1, -1, 1, -1]
    for joints in (qpos[:, 7:], qvel[:, 6:]):
        legs = joints.reshape(env.count, 4, -1)[:, OTHER_LEG]
        legs[..., 0] *= -1
        joints[:] = legs.reshape(env.count, -1)
    return qpos, qvel


@pytest.mark.parametrize(("task", "robot"), [("joystick", "fourbar"), ("jump", "serial")])
def test_a_mirrored_observation_is_that_of_the_mirrored_state(task, robot):
    names = [name for name, entry in CATALOGUE.items() if entry.task in (None, task)]
    settings = {"critic_sees": names, "robot": robot, "latency": 3, "action_filter": 0.3, **EXACT}
    settings |= {"height_scan": True} if task == "joystick" else {}
    env, image = build(task, **settings), build(task, **settings)
    if task == "joystick":
        image.state.carry["command"] = env.state.carry["command"] * [1, -1, -1, 1]
        image.state.carry["clock"] = env.state.carry["clock"] + 0.5
    image.batch.qpos, image.batch.qvel = mirrored_state(env)
    mirror = env.task.observers["critic"].mirrored
    for action in actions(6, size=1):
        swapped = (action.reshape(4, 4, 3)[:, OTHER_LEG] * [-1, 1, 1]).reshape(4, 12)
        a, b = env.step(action), image.step(swapped)
        np.testing.assert_array_equal(mirror(mirror(a.obs["critic"])), a.obs["critic"])
        np.testing.assert_allclose(mirror(a.obs["critic"]), b.obs["critic"], atol=0.01)
        np.testing.assert_allclose(a.reward, b.reward, atol=1e-3)


def test_symmetry_shows_half_the_envs_a_mirror_and_mirrors_their_actions_back():
    plain, env = build(), build(symmetry=True)
    for action in actions(5):
        shown = action.copy()
        shown[1::2] = (action.reshape(4, 4, 3)[:, OTHER_LEG] * [-1, 1, 1]).reshape(4, 12)[1::2]
        a, b = plain.step(action), env.step(shown)
    np.testing.assert_array_equal(plain.batch.qpos, env.batch.qpos)
    for group, observer in env.task.observers.items():
        np.testing.assert_array_equal(b.obs[group][::2], a.obs[group][::2])
        np.testing.assert_array_equal(b.obs[group][1::2], observer.mirrored(a.obs[group])[1::2])


def test_with_real_pose_ref_sag_costs_nothing():
    for term, perfect in (("pose", 0), ("height", 0.02)):
        plain, real = (
            earned(term, real_pose_ref=on, sag_offset=False, **STANDING)[-1] for on in (False, True)
        )
        assert np.abs(real - perfect).mean() < 0.2 * np.abs(plain - perfect).mean()


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [
        ("turn", [0, 0, -0.7], [0, 0, 0.7]),
        ("strafe", [0, -0.4, 0], [0, 0.4, 0]),
        ("arc", [0.3, 0, -0.7], [0.8, 0, 0.7]),
        ("slow", [0.1, 0, 0], [0.35, 0, 0]),
        ("fast", [0.8, 0, 0], [1.2, 0, 0]),
        ("backward", [-0.8, 0, 0], [-0.2, 0, 0]),
    ],
)
def test_a_pure_command_comes_as_often_as_asked(kind, low, high):
    assert kind in PURE
    task = parse_env({"id": "joystick", "pure_commands": {kind: 0.3}}).task()
    speeds = task.commands.draw(np, np.random.default_rng(0), 10_000)[:, :3]
    pure = speeds[speeds.any(axis=1) & ~speeds.all(axis=1)]
    assert len(pure) == pytest.approx(3000, abs=150)
    np.testing.assert_allclose([pure.min(axis=0), pure.max(axis=0)], [low, high], atol=0.01)


def test_no_progress_ends_episodes_after_the_grace_unless_it_was_told_to_stand():
    env = build(count=24, no_progress=True, vx=0.5, stand_share=0.3, push=0)
    moving = env.state.carry["command"][:, 0] > 0
    steps = play(env, 240, size=0)
    assert not steps.terminated[:100].any()
    assert not steps.terminated[:, ~moving].any()
    assert steps.terminated[:, moving].any(axis=0).mean() > 0.7
    assert not steps.metrics["fall"].any()
    assert not parse_env({"id": "joystick", "no_progress": True}).for_evaluation().no_progress


def test_air_time_is_paid_on_landing_up_to_the_cap():
    def paid(cap):
        env = build(air_time_cap=cap, stand_share=0, **EXACT)
        env.batch.qpos[:, 2] += 0.8  # A fall of 0.4 s.
        return play(env, 22, size=0).metrics["reward_air_time"][-1] / (2 * 0.02 * 4)

    np.testing.assert_allclose(paid(None), 0.3, atol=0.03)
    np.testing.assert_allclose(paid(0.25), 0.15)


def straighten(**settings):
    env = build("getup", drop_share=0, **settings)
    toggles, steps = [], []
    for _ in range(30):
        env.batch.qpos[:, 2], env.batch.qvel[:, 2] = 1, 0
        steps.append(env.step(np.tile([0, 1, -1], (4, 4))))
        toggles.append(np.degrees(env.batch.qpos[0, env.task.robot.toggles].max()))
    return np.array(toggles), steps


def test_a_linkage_that_opens_costs_from_90_degrees_and_can_end_the_episode():
    toggles, steps = straighten(rewards={"toggle_flat": 1})
    assert toggles.max() > 180
    paid = np.diff([0, *(step.metrics["reward_toggle_flat"][0] for step in steps)])
    np.testing.assert_allclose(paid / (0.02 * 4), np.maximum(toggles / 90 - 1, 0), atol=0.05)
    assert not any(step.terminated.any() for step in steps)
    ended = [step.terminated[0] for step in straighten(max_toggle_deg=150)[1]]
    assert np.argmax(ended) == np.argmax(toggles > 150) > 0


@pytest.mark.parametrize(
    ("option", "velocity", "yaw"),
    [
        ({}, np.exp(-0.36 / 0.25), 1),
        ({"tracking_relative": True}, np.exp(-1 / 0.25), 1),
        ({"tracking_relative": True, "vx": 0.15}, np.exp(-0.25 / 0.25), 1),
        ({"tracking_relative": True, "vx": 0, "yaw": 0.2}, 1, np.exp(-0.25 / 0.25)),
        ({"tracking_product": True}, np.exp(-0.36 / 0.25), np.exp(-0.36 / 0.25)),
        ({"tracking_far_weight": 0.5}, (np.exp(-1.44) + np.exp(-0.144)) / 2, 1),
    ],
)
def test_what_a_robot_that_stands_earns_for_tracking(option, velocity, yaw):
    for term, expected in (("velocity_tracking", velocity), ("yaw_tracking", yaw)):
        np.testing.assert_allclose(earned(term, **TOLD_TO_RUN | option)[-1] / 0.02, expected, 0.05)


@pytest.mark.parametrize("term", ["swing_phase", "contact_match"])
def test_the_gate_pays_for_the_gait_only_as_far_as_it_tracks(term):
    plain, gated = (earned(term, shaping_tracking_gate=on, **TOLD_TO_RUN) for on in (False, True))
    np.testing.assert_allclose(gated[-1], plain[-1] * np.exp(-0.36 / 0.25), rtol=0.05)


def test_tilt_is_free_inside_the_cone():
    env = build(orientation_tol_deg=10, rewards={"tilt": 1})
    halves = np.radians([0, 9, 20, 40]) / 2
    env.batch.qpos[:, 2:7] = [[1, np.cos(half), 0, np.sin(half), 0] for half in halves]
    paid = play(env, 1, size=0).metrics["reward_tilt"][0] / 0.02
    beyond = np.maximum(np.sin(2 * halves) - np.sin(np.radians(10)), 0)
    np.testing.assert_allclose(paid, beyond**2, atol=0.005)
    assert not paid[:2].any()


@pytest.mark.parametrize("term", ["torque_rate", "feet_landing", "stand_feet_down", "torque_limit"])
def test_a_further_term_costs_thrashing_and_not_standing(term):
    settings = STANDING | {"action_scale": 1.5, "fall_height": 0, "fall_tilt_deg": 180}
    assert earned(term, **settings | {"size": 1})[40:].sum(axis=0).min() > 0.02
    assert earned(term, **settings)[-10:].max() < 1e-4
