import re
from pathlib import Path

import mujoco
import numpy as np
import pytest

from legged_parts import EXACT, TASKS, build, play, write_menagerie_robot
from onstage_envs.registry import parse_env
from onstage_envs.tasks.legged.defaults import RANDOMIZE
from onstage_envs.tasks.legged.model.randomization import vary
from onstage_envs.tasks.rig.plants import Quadruped
from onstage_protos.runtime.errors import InputError


def gaps(env):
    """[envs, legs]: how far each linkage is from shut."""
    model, found = env.task.model, []
    data = mujoco.MjData(model)
    for qpos in env.batch.qpos:
        data.qpos = qpos
        mujoco.mj_fwdPosition(model, data)
        found.append(np.linalg.norm(data.efc_pos[: data.ne].reshape(4, 3), axis=1))
    return np.array(found)


def test_the_fourbar_has_its_mass_its_bars_and_a_toggle_angle_that_is_the_real_one():
    robot = build().task.robot
    model, data = robot.model, mujoco.MjData(robot.model)
    assert (model.body_mass.sum(), model.body_mass[1]) == pytest.approx((14, 8.64))
    assert np.degrees(model.qpos0[robot.toggles]).max() < 26
    data.qpos = robot.stances.settled[-1]
    mujoco.mj_kinematics(model, data)
    hip, elbow, foot = (
        data.body("fl_crank").xpos,
        data.body("fl_rod").xpos,
        data.geom("front left foot 0").xpos,
    )
    crank, rod = hip - elbow, foot - elbow
    assert np.linalg.norm([crank, rod], axis=1) == pytest.approx([0.125, 0.21], abs=1e-3)
    angle = np.arccos(crank @ rod / np.linalg.norm(crank) / np.linalg.norm(rod))
    assert data.qpos[robot.toggles[0]] == pytest.approx(angle, abs=0.01)


@pytest.mark.parametrize("task", TASKS)
def test_resets_leave_the_loops_shut_to_a_millimetre(task):
    env = build(task, 24, episode_length=1)
    for _ in range(4):
        assert gaps(env).max() < 1e-3
        assert not play(env, 2).valid[1].any()


@pytest.mark.parametrize("robot", ["fourbar", "serial"])
def test_a_robot_left_alone_stands_where_its_table_says_at_any_height(robot):
    env = build(count=8, robot=robot, stand_share=1, **EXACT)
    assert not play(env, 60, size=0).terminated.any()
    wanted = env.task.stance(np, env.state.carry)
    assert np.ptp(wanted.height) > 0.04 * env.task.robot.scales.size
    np.testing.assert_allclose(env.batch.qpos[:, 2], wanted.real_height, rtol=0.05)


@pytest.mark.parametrize("switch", RANDOMIZE)
def test_a_randomization_switch_varies_the_envs_and_leaves_the_other_draws_alone(switch):
    robot = build().task.robot
    others = dict.fromkeys(RANDOMIZE, True) | {switch: False}
    alone, without = vary(robot, {switch: True}, 7, 50), vary(robot, others, 7, 50)
    assert any(np.ptp(values, axis=0).any() for values in alone.values())
    for name, values in vary(robot, others | {switch: True}, 7, 50).items():
        usual = getattr(robot.model, name)
        own, rest = alone.get(name, usual), without.get(name, usual)
        if name == "body_ipos":
            np.testing.assert_allclose(values, own + rest - usual, atol=1e-12)
        else:
            np.testing.assert_allclose(values * usual, own * rest, atol=1e-12)


@pytest.mark.parametrize("switch", RANDOMIZE)
def test_a_randomization_switch_reaches_the_physics(switch):
    off = dict.fromkeys(RANDOMIZE, False)
    plain, varied = (play(build(randomize=r), 20, size=1) for r in (off, off | {switch: True}))
    assert (plain.obs["policy"][-1] != varied.obs["policy"][-1]).any(axis=1).all()


def test_a_model_laid_out_as_menageries_are_works_as_it_comes():
    env = build(robot=write_menagerie_robot(), stand_share=1, symmetry=True)
    controller = env.spec.controller
    joints = [f"{leg}_{j}" for leg in ("FL", "FR", "RL", "RR") for j in ("abduct", "swing", "bend")]
    assert controller["joints"] == joints
    assert controller["max_torque"] == [24, 24, 40] * 4
    calves = [env.task.model.body(body).name for body in env.task.robot.foot_bodies]
    assert calves == ["FL_calf", "FR_calf", "RL_calf", "RR_calf"]
    assert env.task.robot.scales.size == pytest.approx(
        (0.44 * np.cos(0.9) + 0.022) / 0.13, abs=0.01
    )
    assert env.task.robot.mirror.signs[:3] == (1, 1, 1)
    steps = play(env, 60, size=0)
    assert not steps.terminated.any()
    assert steps.obs["critic"][-1, :, 3:].all()  # Its feet are down, soft as they are.


def test_stiff_servos_keep_their_gains_and_thrashing_launches_nothing():
    servos = ("<motor ", "<position "), ('ctrlrange="-24 24"', 'kp="100" forcerange="-999 999"')
    robot = write_menagerie_robot([*servos, (' ctrlrange="-20 20" gear="2"', "")])
    env = build("jump", 8, robot=robot, action_scale=1.2, critic_sees=["base_height"])
    assert env.spec.controller["kp"] == [100] * 12
    assert max(env.spec.controller["max_torque"]) < 100
    steps = play(env, 100, size=0.6)
    assert not steps.diverged.any()
    assert steps.obs["critic"].max() < 0.7


def test_a_file_whose_suffix_is_in_capitals_is_read_with_what_it_includes():
    scene = Path(write_menagerie_robot())
    expected = build(robot=str(scene)).spec
    assert build(robot=str(scene.rename(scene.with_suffix(".XML")))).spec == expected


def servos(gains):
    limits = ('ctrlrange="-24 24"', f'{gains} forcerange="-24 24"')
    return [("<motor ", "<position "), limits, (' ctrlrange="-20 20" gear="2"', "")]


LITTLE_FRICTION = ('damping="2"', 'damping="0.1"')


@pytest.mark.parametrize(
    ("changes", "settings", "kd", "left_in_the_joint"),
    [
        (servos('kp="100"'), {}, 2, 0),
        (servos('kp="100"'), {"kd": 1.5}, 1.5, 0),
        (servos('kp="100" kv="5"'), {}, 5, 2),
        ([LITTLE_FRICTION, *servos('kp="100" damping="2"')], {}, 2.1, 0),
        ([], {"kp": 40}, 3, 0),
        ([LITTLE_FRICTION], {"kp": 40, "kd": 0.5}, 0.5, 0.1),
    ],
)
def test_the_exported_kd_is_all_the_damping_that_a_real_motor_must_supply(
    changes, settings, kd, left_in_the_joint
):
    env = build(robot=write_menagerie_robot(changes), **settings)
    model = env.task.model
    assert env.spec.controller["kd"] == [kd] * 12
    assert -model.actuator_biasprm[:, 2] == pytest.approx([kd] * 12)
    assert model.dof_damping[6:] + model.actuator_damping == pytest.approx([left_in_the_joint] * 12)


SOFT = {"kp": 20, "kd": 0.5}


@pytest.mark.parametrize("settings", [SOFT, SOFT | {"randomize": True}, {"home": [0, 0.8, -1.5]}])
def test_a_robot_that_sags_has_not_fallen_while_it_is_upright(settings):
    env = build(
        count=24, robot=write_menagerie_robot([LITTLE_FRICTION]), command_every=40, **settings
    )
    for _ in range(130):
        step = env.step(np.zeros((24, 12)))
        upright = env.task.sense(np, env._read(env.batch)).upright
        assert (upright[step.terminated] < 0.9).all()


def test_a_low_chin_does_not_lower_the_whole_belly():
    chin = '<site name="imu"/>', '<site name="imu"/><geom size="0.04" pos="0.3 0 -0.08"/>'
    env = build(count=2, robot=write_menagerie_robot([chin]))
    for row, pitch in enumerate([-0.1, 0.1]):  # Nose up, and nose down.
        env.batch.qpos[row, 2:7] = [0.125, np.cos(pitch / 2), 0, np.sin(pitch / 2), 0]
    body = env.task.sense(np, env._read(env.batch))
    assert body.footing.base_touches.tolist() == [False, True]


def test_a_robot_that_sags_has_fallen_when_it_lies_on_its_belly():
    robot = write_menagerie_robot([LITTLE_FRICTION])
    env = build(robot=robot, sag_offset=False, cone="pyramidal", **SOFT)
    assert env.task.robot.fall_height < 0.06 * env.task.robot.scales.size
    env.batch.qpos[0, 2:] = [0.055, 1, 0, 0, 0, *[0, 1.4, -2.7] * 4]
    assert env.step(np.zeros((4, 12))).metrics["fall"].tolist() == [True, False, False, False]


def test_soft_servos_stand_at_the_commanded_height_only_with_the_sag_offset():
    def sag(offset):
        robot = write_menagerie_robot([LITTLE_FRICTION])
        env = build(
            robot=robot, sag_offset=offset, cone="pyramidal", stand_share=1, **SOFT, **EXACT
        )
        play(env, 60, size=0)
        return env.state.carry["command"][:, 3] - env.batch.qpos[:, 2]

    assert np.abs(sag(True)).max() < 0.02  # Its soft feet sink by a centimetre.
    assert sag(False).min() > 0.05


@pytest.mark.parametrize("task", ["joystick", "jump"])
def test_default_heights_narrow_to_what_a_robot_walks_at_and_given_ones_are_refused(task):
    tall = {"robot": write_menagerie_robot([("0.9 -1.8", "0.55 -1.1")])}
    env = build(task, 32, **tall)
    highest = env.spec.controller["stance_heights"][-1]
    assert 0.39 < highest < 0.44 * np.cos(0.85 / 2) + 0.022  # Its knees bend 0.85 rad at least.
    assert env.task.stance(np, env.state.carry).height.max() <= highest + 1e-4
    with pytest.raises(
        InputError, match=r"can't stand 0.488 m high.*The default is env.height=\[0.13,0.13\]"
    ):
        build(task, height=0.16, **tall)
    build(task, height=0.135, **tall)


def test_getup_refuses_a_robot_that_would_sink_through_the_floor():
    robot = write_menagerie_robot(
        [('<geom class="collision" type="box" size="0.19 0.05 0.055"/>', "")]
    )
    with pytest.raises(InputError, match="no geom that collides"):
        build("getup", robot=robot)


NO_KEYFRAME = ("<keyframe>", "<!--"), ("</keyframe>", "-->")
NO_LIMITS = ((' ctrlrange="-24 24"', ""),)
NO_FREE_JOINT = ("<freejoint/>", ""), ("0 0 0.28 1 0 0 0 ", "")
NO_ACTUATORS = ("<actuator>", "<!--"), ("</actuator>", "-->")
STRAIGHT = (("0.9 -1.8", "0.43 -0.86"),)
NO_INERTIAL = ('<inertial pos="0.02 0 0" mass="7" diaginertia="0.03 0.1 0.11"/>', "")
GHOST_LEGS = (('group="3"', 'contype="0" conaffinity="0"'),)


@pytest.mark.parametrize("changes", [NO_KEYFRAME, NO_LIMITS, NO_FREE_JOINT, NO_ACTUATORS, STRAIGHT])
def test_a_model_that_lacks_something_stands_all_the_same(changes):
    env = build(robot=write_menagerie_robot(changes).replace("scene", "dog"), **EXACT)
    assert not play(env, 30, size=0).terminated.any()
    _, swing, bend = env.task.robot.home[:3]
    assert (swing, bend) == pytest.approx((0.85, -1.7), abs=0.15)


@pytest.mark.parametrize(
    ("changes", "message", "remedy"),
    [
        (GHOST_LEGS, "front left leg has no foot.*env.feet", {"feet": ["RR", "RL", "FR", "FL"]}),
        ((('damping="2"', 'damping="0"'), ('"-20 20"', '"-1 1"')), "env.max_t", {"max_torque": 20}),
    ],
)
def test_a_model_that_cannot_stand_is_told_what_supplies_it(changes, message, remedy):
    robot = write_menagerie_robot(changes).replace("scene", "dog")
    with pytest.raises(InputError, match=f"my dog/dog.xml: .*{message}"):
        parse_env({"id": "joystick", "robot": robot}).check()
    assert not play(build(robot=robot, **remedy), 10, size=0).terminated.any()


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ((), {"base": "trunc"}, "no body 'trunc', which env.base names. Did you mean 'trunk'?"),
        ((), {"feet": ["FL", "FR", "RL"]}, "it needs pairs of legs"),
        ((), {"kp": [1, 2]}, "env.kp has 2 numbers. Give one, one for each of a leg's 3 joints"),
        ((), {"kd": {"FL_bent": 1}}, "matches 'FL_bent', in env.kd. Did you mean 'FL_bend'?"),
        ((), {"home": [0, 3.1, -1]}, "its feet are not below it"),
        ((), {"home": "sit"}, "no keyframe 'sit'. env.home may be angles, or: home"),
        ((), {"robot": "gone.xml"}, "no such file"),
        ((), {"robot": "fourbars"}, "Did you mean 'fourbar'?"),
        ((('file="trunk.obj"', 'name="trunk" file="gone.obj"'), NO_INERTIAL), {}, "gone.obj"),
        ((("</actuator>", "</actuators>"),), {}, "MuJoCo can't read it"),
        ((('joint="FL_bend"', 'joint="FR_bend"'),), {}, "2 under 'FL_hip'"),
    ],
)
def test_a_robot_that_cannot_be_used_says_why(changes, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_env({"id": "jump", "robot": write_menagerie_robot(changes), **settings}).check()


def test_the_rig_is_filmed_with_the_links_that_its_physics_leaves_out():
    rig = Quadruped()
    drawn = rig.model_to_draw()
    assert drawn.nq == rig.model.nq
    assert set(drawn.geom_bodyid) > set(rig.model.geom_bodyid)
