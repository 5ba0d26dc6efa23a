"""The scripted gait, and what else `joystick` does for tall robots with stiff servos."""

from itertools import product

import mujoco
import numpy as np
import pytest

from legged_parts import EXACT, build, play, write_menagerie_robot, write_urdf_humanoid
from onstage_actors.collect.rollout import stack
from onstage_envs.registry import parse_env

SCRIPTED = {"critic_sees": ["scripted_action", "base_velocity"], "stand_share": 0, **EXACT}


@pytest.mark.parametrize(
    ("robot", "command"),
    [
        ("fourbar", (0.4, 0, 0)),
        *product(["serial", write_menagerie_robot], [(0.4, 0, 0), (0, -0.3, 0), (0, 0, 0.7)]),
    ],
)
def test_the_script_goes_the_commanded_way_and_stays_up(robot, command):
    ranges = dict(zip(("vx", "vy", "yaw"), command, strict=True))
    robot = robot() if callable(robot) else robot
    env = build(count=1, robot=robot, height=0.13, **ranges, **SCRIPTED)
    speeds = []
    for _ in range(120):
        step = env.step(env.state.obs["critic"][:, :12])
        assert not step.terminated.any()
        speeds.append([*step.obs["critic"][0, 12:14], env.batch.qvel[0, 5]])
    assert 0.3 < np.mean(speeds[40:], axis=0) @ command / np.dot(command, command) < 1.4


def test_the_script_stands_still_when_told_to():
    env = build(**SCRIPTED | {"stand_share": 1})
    assert np.abs(play(env, 5).obs["critic"][..., :12]).max() < 1e-6


@pytest.mark.parametrize("speed", [0, 0.3])
def test_a_bipeds_script_takes_steps_and_stays_up_even_at_a_command_of_zero(speed):
    seen = {"critic_sees": ["scripted_action", "foot_contacts"], "push": 0}
    env = build(robot=write_urdf_humanoid(), vx=speed, vy=0, yaw=0, **SCRIPTED | seen)
    steps = stack([env.step(env.state.obs["critic"][:, :12]) for _ in range(100)])
    assert not steps.terminated.any()
    assert steps.obs["critic"][..., 12:].mean(axis=0) == pytest.approx(
        np.full((4, 2), 0.6), abs=0.15
    )


def test_odometry_follows_a_bipeds_true_velocity_through_the_noise():
    robot = write_urdf_humanoid()
    settings = SCRIPTED | {"noise": 1, "policy_sees": ["odometry"], "push": 0}
    env = build(count=16, robot=robot, vx=[-0.4, 0.4], vy=[-0.3, 0.3], yaw=0, **settings)
    steps = stack([env.step(env.state.obs["critic"][:, :12]) for _ in range(70)])
    is_up = ~steps.terminated.any(axis=0)
    estimate = steps.obs["policy"][30:, is_up].mean(axis=0)
    true = steps.obs["critic"][30:, is_up, 12:14].mean(axis=0)
    for axis in (0, 1):
        assert np.polyfit(true[:, axis], estimate[:, axis], 1)[0] == pytest.approx(1, abs=0.3)


def test_odometry_knows_how_a_foot_moves_through_a_linkage():
    robot = parse_env({"id": "joystick"}).task().robot
    for jacobian, moves in zip(robot.foot_jacobians, robot.foot_moves, strict=True):
        assert jacobian @ moves[[0, 1, 3]].T == pytest.approx(np.eye(3), abs=0.01)


def test_a_flat_foot_is_lifted_level_and_the_other_stays_down():
    robot = parse_env({"id": "joystick", "robot": write_urdf_humanoid()}).task().robot
    data, places = mujoco.MjData(robot.model), []
    for lift in (0, 0.005):
        data.qpos = robot.usual_pose
        data.qpos[robot.qpos] += lift * robot.foot_moves[0, 3]
        mujoco.mj_kinematics(robot.model, data)
        places.append(data.geom_xpos[robot.feet])
    np.testing.assert_allclose(
        places[1] - places[0], [[[0, 0, 0.005]] * 4, [[0] * 3] * 4], atol=3e-4
    )


def test_the_policy_can_see_how_the_angles_changed_in_two_steps_and_the_action_before():
    senses = ["angles", "angle_changes", "last_action", "action_before"]
    steps = play(build(policy_sees=senses, **EXACT), 8)
    angles, changes, last, before = np.split(steps.obs["policy"], 4, axis=2)
    np.testing.assert_allclose(changes[2:], angles[2:] - angles[:-2], atol=1e-6)
    np.testing.assert_array_equal(before[1:], last[:-1])


@pytest.mark.parametrize(("seconds", "is_thrown"), [(1, False), (0, True)])
def test_a_new_height_is_reached_gradually_so_that_stiff_servos_do_not_throw_it(seconds, is_thrown):
    stiff = {"robot": write_menagerie_robot(), "kp": 100, "kd": 2, "stand_share": 1, **EXACT}
    env = build(count=1, height_seconds=seconds, **stiff)
    stances = env.task.robot.stances
    env.batch.qpos[:] = stances.settled[0]
    env.state.carry["command"][:, 3], env.state.carry["asked_height"][:] = stances.span
    heights = []
    for _ in range(60):
        env.step(np.zeros((1, 12)))
        heights.append(env.batch.qpos[0, 2])
    assert (max(heights) > stances.span[1] + 0.03) == is_thrown
    assert env.state.carry["command"][0, 3] == pytest.approx(stances.span[1])


def test_a_tall_robot_trots_at_any_speed_and_keeps_its_makers_friction_cone():
    def made(**settings):
        task = parse_env({"id": "joystick", "robot": write_menagerie_robot(), **settings}).task()
        return task.clock["trot_speeds"][1] > 0, task.model.opt.cone, task.model.opt.impratio

    assert made() == (False, mujoco.mjtCone.mjCONE_ELLIPTIC, 10)
    assert made(slow_walk=True, cone="pyramidal") == (True, mujoco.mjtCone.mjCONE_PYRAMIDAL, 1)


def test_a_tall_robot_steps_sooner_unless_that_is_turned_off():
    def top_rate(**settings):
        robot = write_menagerie_robot()
        return parse_env({"id": "joystick", "robot": robot, **settings}).task().clock["hz"][1]

    assert top_rate() / top_rate(quick_if_tall=False) == pytest.approx(2**0.5, rel=0.01)


def test_more_damping_takes_more_substeps_and_the_most_holds_in_an_evaluation():
    def substeps(kd):
        settings = parse_env({"id": "joystick", "robot": write_menagerie_robot(), "kd": kd})
        return [each.task().substeps for each in (settings, settings.for_evaluation())]

    assert [substeps(kd) for kd in (0.5, 8, 40)] == [[2, 5], [5, 5], [10, 10]]
