"""Robots as their makers publish them: URDFs, humanoids, other sizes, and names."""

import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest

from legged_parts import (
    EXACT,
    build,
    play,
    write_menagerie_robot,
    write_urdf_animal,
    write_urdf_humanoid,
)
from onstage.config.sources import read_for_acting, resolve
from onstage.config.yaml_text import read_words
from onstage_envs.registry import parse_env
from onstage_envs.tasks.legged.defaults import RANDOMIZE
from onstage_envs.tasks.legged.loading.shapes import posed
from onstage_protos.runtime.errors import InputError

SAMPLES = Path(__file__).parents[3] / "samples"


def task_of(robot, task="joystick", **settings):
    return parse_env({"id": task, "robot": robot, **settings}).task()


@pytest.mark.parametrize("rows", [2, 3])
def test_a_urdf_with_no_actuators_pose_or_meshes_stands_on_bent_legs(rows):
    env = build(robot=write_urdf_animal(rows), stand_share=1, **EXACT)
    controller, robot = env.spec.controller, env.task.robot
    legs = [f"{side}{row}" for row in range(rows) for side in ("left", "right")]
    assert controller["joints"][::3] == [f"{leg}_hip_joint" for leg in legs]
    assert controller["max_torque"] == [30, 30, 45] * 2 * rows
    assert robot.model.body_mass.sum() == pytest.approx(6.5 * rows)
    assert robot.leg_length == pytest.approx(0.4)
    assert robot.home == pytest.approx([0, 0.85, -1.6] * 2 * rows, abs=0.08)
    assert not play(env, 50, size=0).terminated.any()
    assert env.batch.qpos[:, 2] == pytest.approx(env.state.carry["command"][:, 3], abs=0.01)
    half = np.array(controller["gait_clock"]["trot_offsets"]) % 1 == 0
    assert half.tolist() == [True, False, False, True, True, False][: 2 * rows]


def test_a_urdf_with_one_leg_is_refused_for_that():
    Path("hopper.URDF").write_text("""<robot name="hopper"><link name="body"/>
      <link name="rod"><inertial><mass value="2"/>
        <inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial></link>
      <joint name="swing" type="continuous"><parent link="body"/><child link="rod"/></joint>
    </robot>""")
    with pytest.raises(InputError, match="it has one leg, and needs two or more"):
        task_of("hopper.URDF")


def test_a_foot_may_be_a_mesh_in_a_ros_package_and_is_named_when_it_is_missing():
    urdf = Path(write_urdf_animal())
    mesh = '<mesh filename="package://walker/meshes/tip.obj" scale="0.1 0.4 0.4"/>'
    text = urdf.read_text().replace('<sphere radius="0.02"/>', mesh)
    urdf.write_text(text.replace('<cylinder radius="0.015" length="0.17"/>', mesh))
    with pytest.raises(InputError, match=r"has no foot.*package://walker/meshes/tip\.obj"):
        task_of(str(urdf))
    Path("walker/meshes").mkdir()
    shutil.copy(Path(write_menagerie_robot()).parent / "assets/trunk.obj", "walker/meshes/tip.obj")
    robot = task_of(str(urdf)).robot
    assert robot.foot_radius == pytest.approx(np.full((4, 1), 0.02))
    assert robot.leg_length == pytest.approx(0.4, abs=0.015)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))
    return path


def test_a_massless_root_under_the_trunk_changes_nothing():
    expected = task_of(write_urdf_animal()).controller()
    marker = """<link name="base_footprint"/><joint name="up" type="fixed"><origin xyz="0 0 0.3"/>
      <parent link="base_footprint"/><child link="trunk"/></joint></robot>"""
    assert task_of(edit(write_urdf_animal(), "</robot>", marker)).controller() == expected


def test_a_robot_that_faces_sideways_is_refused():
    turned = """<link name="base"/><joint name="mount" type="fixed"><origin rpy="0 0 1.5708"/>
      <parent link="base"/><child link="trunk"/></joint></robot>"""
    with pytest.raises(InputError, match="faces along its base's y axis"):
        task_of(edit(write_urdf_animal(), "</robot>", turned))


def test_a_joint_that_mimics_another_follows_it():
    urdf = write_urdf_animal()
    for leg in ("left0", "right0", "left1", "right1"):
        tag = f'<joint name="{leg}_thigh_joint" type="revolute">'
        edit(urdf, tag, f'{tag}<mimic joint="{leg}_shin_joint" multiplier="-0.5"/>')
    env = build(robot=urdf, **EXACT)
    play(env, 10)
    thigh, shin = (env.task.model.joint(f"left0_{n}_joint").qposadr[0] for n in ("thigh", "shin"))
    assert env.task.robot.joints == 8
    assert env.batch.qpos[:, thigh] == pytest.approx(-0.5 * env.batch.qpos[:, shin], abs=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"home": [0, 45, -90]}, "puts 'left0_thigh_joint' at 45, and its range is -1.5 to 3 rad"),
        ({"action_scale": 30}, "in radians"),
        ({"joint_limits": {"*shin*": [-120, -30]}}, "in radians"),
        ({"joint_limits": {"*shin*": [4, 5]}, "home": [0, 1, -2]}, "its range is 4 to 5"),
    ],
)
def test_angles_in_degrees_or_out_of_range_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        task_of(write_urdf_animal(), **settings)


def test_a_servos_range_stands_in_for_a_joint_that_has_none():
    servos = ("<motor ", "<position "), ('"-20 20" gear="2"', '"-2.5 -1" kp="50"')
    robot = write_menagerie_robot([*servos, ('<joint range="-2.7 -0.85"/>', "")])
    assert task_of(robot, kp=50).controller()["joint_limits"][2] == [-2.5, -1]


def test_an_mjcf_without_its_visual_meshes_is_the_same_robot():
    scene = Path(write_menagerie_robot())
    expected = play(build(robot=str(scene))).obs["policy"]
    shutil.rmtree(scene.parent / "assets")
    np.testing.assert_array_equal(play(build(robot=str(scene))).obs["policy"], expected)


def test_values_may_be_given_by_name_and_the_most_specific_name_wins():
    words = [
        "env.kp={left0_shin_joint: 70, '*shin*': 60, '*': 25}",
        "env.kd=[0.3, 0.4, 0.5]",
        "env.max_torque.right1_hip_joint=11",
        "env.armature=0.02",
        "env.home={'*thigh*': 0.7, '*shin*': -1.4}",
        "env.joint_limits={'*hip*': [-0.3, 0.4]}",
        "env.action_scale={'*hip*': 0.1}",
    ]
    settings = resolve("joystick", read_words([f"env.robot={write_urdf_animal()}", *words])).env
    assert parse_env(settings.model_dump(mode="json")) == settings
    task = settings.task()
    about, model = task.controller(), task.model
    assert about["kp"] == model.actuator_gainprm[:, 0].tolist() == [25, 25, 70, *[25, 25, 60] * 3]
    assert about["kd"] == (-model.actuator_biasprm[:, 2]).tolist() == [0.3, 0.4, 0.5] * 4
    assert about["max_torque"][9:] == model.actuator_forcerange[9:, 1].tolist() == [11, 30, 45]
    assert about["armature"] == model.dof_armature[6:].tolist() == [0.02] * 12
    assert about["home_pose"] == pytest.approx([0, 0.7, -1.4] * 4, abs=0.01)
    assert about["joint_limits"][::3] == [[-0.3, 0.4]] * 4
    assert about["action_scale"][::3] == [0.1] * 4
    assert min(about["action_scale"][1:3]) > 0.4


def test_the_joints_that_home_leaves_out_keep_the_pose_that_a_search_finds():
    found = task_of(write_urdf_animal()).robot.home
    spread = task_of(write_urdf_animal(), home={"*shin*": float(found[2])}).robot
    assert spread.home == pytest.approx(found, abs=0.03)


def test_a_keyframe_in_which_it_sits_does_not_make_it_a_biped():
    sitting = "0 1.2 -2.7 0 0.4 -0.9 0 0.4 -0.9 0 1.2 -2.7"
    robot = write_menagerie_robot([('name="home"', 'name="sit"'), ("0 0.9 -1.8 " * 4, sitting)])
    found = task_of(robot).robot
    assert (found.legs, found.pose_source) == (4, "search")
    with pytest.raises(InputError, match="legs are off the ground in the keyframe 'sit'"):
        task_of(robot, home="sit")
    with pytest.raises(InputError, match=r"no keyframe 'stnd'.*: sit, search"):
        task_of(robot, home="stnd")


@pytest.mark.parametrize(
    ("changes", "settings", "is_symmetric"),
    [
        ([], {}, True),
        ([('pos="0.02 0 0"', 'pos="0.02 0.04 0"')], {}, False),
        ([], {"kp": {"*": 30, "?L_*": 60}, "action_scale": 0.5}, False),
        ([], {"max_torque": {"*": 30, "?L_*": 20}}, False),
        ([], {"action_scale": {"*": 0.5, "FL_*": 0.3}}, False),
        ([], {"joint_limits": {"FL_bend": [-2.2, -0.85]}}, False),
    ],
)
def test_a_policy_is_mirrored_only_if_both_sides_act_alike(changes, settings, is_symmetric):
    assert bool(task_of(write_menagerie_robot(changes), **settings).mirrors()) == is_symmetric


def test_a_humanoid_stands_on_flat_feet_with_its_waist_and_arms_held():
    env = build(robot=write_urdf_humanoid(), stand_share=1, **EXACT)
    about, robot = env.spec.controller, env.task.robot
    assert (robot.legs, robot.joints, robot.model.nv) == (2, 12, 18)
    assert about["joints"][3::6] == ["left_knee_joint", "right_knee_joint"]
    assert len(about["held"]["joints"]) == 5
    assert about["held"]["kp"][about["held"]["joints"].index("left_elbow_joint")] == 20
    assert about["gait_clock"]["trot_offsets"] == about["gait_clock"]["walk_offsets"] == [0, 0.5]
    assert robot.home[3] == pytest.approx(0.66, abs=0.05)  # The knees bend forward.

    data = posed(robot.model, robot.usual_pose)
    mujoco.mj_comPos(robot.model, data)
    corners = data.geom_xpos[robot.feet]
    assert corners[..., 2] == pytest.approx(robot.foot_radius, abs=1e-4)
    assert np.ptp(corners[0, :, :2], axis=0) == pytest.approx([0.2, 0.08], abs=1e-3)
    assert data.subtree_com[1, :2] == pytest.approx(corners.mean(axis=(0, 1))[:2], abs=2e-3)
    steps = play(env, 25, size=0)
    assert not steps.terminated.any()
    assert steps.obs["critic"][-1, :, 3:].all()


def test_held_joints_are_welded_at_their_home_angles_and_driven_ones_have_a_mirror():
    urdf, home = write_urdf_humanoid(), {"*arm*": 0.4, "*elbow*": -1.2}
    held, driven = (task_of(urdf, home=home, upper_body=how).robot for how in ("held", "driven"))
    assert (held.joints, driven.joints, held.pose_source) == (12, 17, "search")
    arms = [
        posed(robot.model, robot.usual_pose).geom_xpos[robot.model.geom_type == 5]
        for robot in (held, driven)
    ]
    np.testing.assert_allclose(*(np.sort(each, axis=0) for each in arms), atol=1e-3)
    names = driven.parts.names.driven
    twins = {
        names[i]: (names[j], driven.mirror.signs[i]) for i, j in enumerate(driven.mirror.sources)
    }
    assert twins["pelvis_joint"] == ("pelvis_joint", -1)
    assert twins["left_elbow_joint"] == ("right_elbow_joint", 1)
    assert twins["right_hip_roll_joint"] == ("left_hip_roll_joint", -1)


def test_a_held_joint_is_stiff_enough_to_pass_for_welded_unless_its_gain_is_given():
    def waist(**settings):
        parts = task_of(write_urdf_humanoid(), **settings).robot.parts
        return parts.motors["pelvis_joint"], parts.model.joint("pelvis_joint").M0[0]

    motor, inertia = waist(max_torque={"pelvis_joint": 5})
    assert (motor.kp, motor.kd) == pytest.approx((400 * inertia, 10 * inertia))
    assert waist(max_torque={"pelvis_joint": 5}, upper_body="driven")[0].kp == 20 < motor.kp
    assert waist(kp={"pelvis_joint": 7})[0].kp == 7


@pytest.mark.parametrize("task", ["getup", "jump", "terrain"])
def test_a_humanoid_has_the_other_tasks_too(task):
    env = build(task, 2, robot=write_urdf_humanoid(), bundles=["movement", "terrain"])
    steps = play(env, 20, size=0.1)
    assert not steps.diverged.any()
    assert not steps.terminated.any()


def crossing_gap(self_collision):
    """How far the left foot stays to the left of the right, when both swing inwards in the air."""
    settings = {"self_collision": self_collision, "action_scale": 0.6, **EXACT}
    env = build(count=1, robot=write_urdf_humanoid(), **settings)
    inwards = np.zeros((1, 12))
    inwards[0, [1, 7]] = -1, 1
    for _ in range(20):
        env.batch.qpos[:, 2], env.batch.qvel[:, 2] = 2, 0
        env.step(inwards)
    left, right = env.batch.bind("geom_xpos")[0, env.task.robot.feet, 1].mean(axis=1)
    return left - right


def test_legs_do_not_pass_through_each_other():
    assert crossing_gap(self_collision=True) > 0.03
    assert crossing_gap(self_collision=False) < -0.2


def test_only_links_that_can_meet_are_paired():
    pairs = task_of(write_urdf_animal(rows=3)).robot.pairs
    shins = {
        frozenset(name.split("_")[0] for name in pair)
        for pair in pairs
        if all("shin" in name for name in pair)
    }
    assert {"left0", "right0"} in shins
    assert {"left0", "left1"} in shins
    assert {"left0", "right2"} not in shins


def test_a_robot_twice_as_long_gets_speeds_and_times_to_match_and_earns_alike():
    def trial(scale):
        gains = {"kp": 30 * scale**4, "kd": scale**4.5, "armature": 0.01 * scale**5}
        env = build(count=32, robot=write_urdf_animal(scale=scale), substeps=5, **gains)
        metrics = play(env, 50, size=0.4).metrics
        return env.spec.controller, {name: x[-1].mean() for name, x in metrics.items()}

    (small, earned), (large, also_earned) = trial(1), trial(2)
    for key in ("vx", "vy", "push"):
        ratio = np.divide(large["trained_with"][key], small["trained_with"][key])
        assert ratio == pytest.approx(2**0.5, rel=0.01)
    hz = np.array(large["gait_clock"]["hz"])
    assert hz * 2**0.5 == pytest.approx(small["gait_clock"]["hz"], rel=0.01)
    assert large["action_scale"] == pytest.approx(small["action_scale"], abs=0.011)
    for term in ("torque", "energy", "height", "velocity_tracking"):
        assert also_earned[f"reward_{term}"] == pytest.approx(earned[f"reward_{term}"], rel=0.4)


@pytest.mark.parametrize("scale", [0.6, 1, 2.5])
def test_a_robot_of_any_size_that_tracks_its_command_has_time_to_cross_its_tile(scale):
    settings = parse_env({"id": "terrain", "robot": write_urdf_animal(scale=scale)})
    task = settings.for_evaluation().task()
    speed = task.draw_commands(np, None, 1)[0, 0]
    tile = task.centres[1, 0] - task.centres[0, 0]
    assert speed * task.episode_length / 50 > 1.5 * np.hypot(tile / 2, tile / 2)


def test_an_evaluation_is_no_easier_than_the_defaults_unless_its_command_says_so():
    easy = {"vx": [0, 1], "vy": 0, "yaw": 0, "push": 0, "noise": 0, "randomize": False}
    easy |= {"stand_share": 0.9, "push_every": 5000, "self_collision": False, "substeps": 2}
    trained = parse_env({"id": "joystick", **easy})
    test = trained.for_evaluation()
    assert (test.vx, test.vy, test.yaw) == ((-0.6, 1), (-0.4, 0.4), (-0.7, 0.7))
    assert (test.push, test.push_every, test.noise, test.stand_share) == (0.4, 200, 1, 0.15)
    assert (test.randomize, test.self_collision, test.substeps) == (RANDOMIZE, True, 5)
    assert trained.for_evaluation(["push"]).push == 0
    small = task_of(write_urdf_animal(scale=0.5)).controller()["trained_with"]
    assert (small["vx"], small["vy"], small["push"]) == ([-0.6, 0.6], [-0.4, 0.4], 0.4)


@pytest.mark.parametrize(
    ("settings", "delay"),
    [({}, [0.02, 0.02]), ({"action_delay": False}, [0, 0]), ({"latency": 3}, [0, 0.012])],
)
def test_the_controller_has_the_delay_and_the_commands_of_training(settings, delay):
    trained = task_of("fourbar", pure_commands={"fast": 0.1}, **settings).controller()[
        "trained_with"
    ]
    assert trained["delay"] == delay
    assert (trained["vx"], trained["height"]) == ([-0.6, 1.2], [0.09, 0.17])


def test_a_run_of_format_1_keeps_its_stances_and_its_clock():
    config = (SAMPLES / "joystick-1" / "config.yaml").read_text()
    Path("config.yaml").write_text(config.replace('robot: "fourbar"', 'robot: "serial"'))
    about = read_for_acting(Path("config.yaml")).env.task().controller()
    assert about["gait_clock"]["hz"] == [1.4, 3.0]
    assert about["stance_poses"][4] == about["home_pose"]
    assert about["action_scale"] == [0.5, 0.8, 0.8] * 4


def test_a_named_robot_comes_from_menagerie(monkeypatch):
    Path("checkout").mkdir()
    monkeypatch.setenv("MENAGERIE_ROOT", str(Path("checkout").absolute()))
    settings = parse_env({"id": "joystick", "robot": "Go2"})
    assert settings.robot == "unitree_go2"
    with pytest.raises(InputError, match="not found under MENAGERIE_ROOT"):
        settings.check()
    Path(write_menagerie_robot()).parent.rename("checkout/unitree_go2")
    assert settings.task().controller()["joints"][0] == "FL_abduct"
    with pytest.raises(InputError, match="Did you mean 'unitree_go2'"):
        parse_env({"id": "joystick", "robot": "unitree_goo2"})


def test_a_teacher_sees_what_its_student_and_the_students_critic_see():
    seen = {"critic_sees": ["base_velocity", "height_map"], "noise": 0, "types": "stairs_up"}
    student, teacher = (
        play(build("terrain", privileged=on, **seen), 3).obs for on in (False, True)
    )
    assert teacher.keys() == {"policy"}
    assert "height_map_points" in build("terrain", privileged=True, **seen).spec.controller
    np.testing.assert_array_equal(
        teacher["policy"], np.dstack([student["policy"], student["critic"]])
    )


def test_the_height_map_is_the_ground_less_the_base_at_the_exported_points():
    env = build("terrain", policy_sees=["height_map"], types="slope_up", difficulty=1, **EXACT)
    env.batch.qpos[:, :2] += 0.7
    env.batch.qpos[:, 2] += 0.5
    seen = play(env, 1, size=0).obs["policy"][0]
    points = np.array(env.spec.controller["height_map_points"])
    for qpos, heights in zip(env.batch.qpos, seen, strict=True):
        yaw = 2 * np.arctan2(qpos[6], qpos[3])
        turn = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
        expected = env.task.ground.heights(np, qpos[:2] + points @ turn) - qpos[2]
        np.testing.assert_allclose(heights, expected, atol=2e-3)
    assert np.ptp(seen, axis=1).min() > 0.05
