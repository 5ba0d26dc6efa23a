"""A legged robot from the command line to a robot's control loop."""

import json
import re
import runpy
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest
from PIL import Image

import onstage
from harness import ROOT, latest, record, run, succeed
from legged_parts import build, write_menagerie_robot, write_urdf_humanoid
from onstage_envs.tasks.legged.settings import ROBOTS

EXAMPLE = ROOT / "examples" / "drive_quadruped.py"
SMALL = (
    "actor.envs=8",
    "algo.batch_steps=256",
    "algo.minibatch_steps=256",
    "env.episode_length=20",
)


@pytest.mark.long
def test_ones_own_robot_trains_is_scored_and_filmed_and_another_is_refused(start):
    robot = write_menagerie_robot()
    Path("dog.yaml").write_text(f"preset: joystick\nenv:\n  robot: {robot}\n  bundles: movement\n")
    training = start("train", "dog.yaml", *SMALL, "--actors", 1, "--run-dir", "run")
    training.until(lambda: latest("run", "updates") and latest("run", "figures/reward_height"))
    done = run("actor", record("run")["listen"], "env.robot=serial")
    assert (done.returncode, "its robot's joints is ['fl_roll'" in done.stderr) == (2, True)
    assert training.finish(2) == 0

    result = json.loads(succeed("eval", "run", "--json", "--video", "dog.mp4").stdout)
    assert result.keys() >= {"velocity_error", "yaw_error", "fall_rate", "reward_feet_landing"}
    assert Path("dog.mp4").stat().st_size > 5000
    assert onstage.load_policy("run").controller["action_filter"] == 0.3


def test_the_robot_command_shows_what_a_file_comes_to_and_draws_it():
    urdf = write_urdf_humanoid()
    said = succeed("robot", urdf, "env.kp={'*knee*': 150}", "--picture", "it.png").stdout
    assert "with 2 legs of 0.650 m. Its sides mirror each other." in said
    assert "6 motors, and a flat foot on left_foot" in said
    assert re.search(r"right_knee_joint +0\.6\d+ +-0.1 +2.5 +150 +3.75 +90 ", said)
    assert "left_elbow_joint (held)" in said
    assert "guessed: env.armature, env.kd, env.kp." in said
    assert np.array(Image.open("it.png")).std() > 10
    Path("mine.yaml").write_text(f"preset: getup\nenv: {{robot: {urdf}, upper_body: driven}}\n")
    facts = json.loads(succeed("robot", "mine.yaml", "--json").stdout)
    assert (facts["controller"]["task"], len(facts["controller"]["joints"])) == ("getup", 17)


@pytest.mark.long
def test_a_humanoid_resumes_with_wider_commands_and_its_export_drives_the_whole_robot():
    urdf = write_urdf_humanoid()
    words = ("joystick", *SMALL, f"env.robot={urdf}", "--actors", 1, "--run-dir", "run")
    succeed("train", *words, "--steps", 500)
    succeed("train", *words, "--steps", 1500, "env.vx=[-1,2]")
    assert onstage.load_policy("run").controller["trained_with"]["vx"] == [-1, 2]

    onstage.export("run", "policy.onnx")
    result = runpy.run_path(EXAMPLE)["drive"]("policy.onnx", urdf, [0, 0, 0], 0.3, 0)
    assert not result["fell"]
    assert result["height"] == pytest.approx(0.72, abs=0.02)


def test_an_exported_policy_has_all_that_it_takes_to_do_what_the_task_does():
    words = ("env.action_filter=0.4", "algo.lr=0.03", "--steps", 500, "--actors", 1)
    succeed("train", "joystick-biped", "env.mark_time=true", *SMALL, *words, "--run-dir", "run")
    onstage.export("run", "policy.onnx")
    controller, policy = (
        runpy.run_path(EXAMPLE)["Controller"]("policy.onnx"),
        onstage.load_policy("run"),
    )
    settings = {key: controller.about[key] for key in ("action_filter", "action_scale")}
    settings["policy_sees"] = [name for name, _ in controller.about["observations"]]
    settings["mark_time"] = True
    settings |= {"fall_height": 0, "fall_tilt_deg": 180}  # A fall would reset the env alone.
    env = build(count=1, noise=0, stand_share=0.4, command_every=4, **settings)
    controller._clock = env.state.carry["clock"][0]
    for _ in range(20):
        body, command = env.task.sense(np, env._read(env.batch)), env.state.carry["command"][0]
        sensed = (body.gyro[0], body.gravity[0], body.angles[0], body.speeds[0])
        targets, action = controller.step(*sensed, command), policy(env.state.obs)
        env.step(action)
        assert targets == pytest.approx(env.state.carry["targets"][0], abs=5e-3)
    assert np.abs(action).max() > 0.1


def test_a_stored_policy_walks_in_the_examples_own_loop():
    onstage.export(ROOT / "tests" / "samples" / "joystick-1", "policy.onnx")
    said = succeed(EXAMPLE, "policy.onnx", ROBOTS["fourbar"], program=[sys.executable]).stdout
    assert list(map(float, re.findall(r"(\d\.\d+) m ", said))) == pytest.approx([2, 0.13], rel=0.15)


def test_the_examples_height_map_is_of_the_scene_and_turns_with_the_robot():
    step = '<geom type="box" size="1 0.5 0.05" pos="0 0.8 0"/><body name="trunk"'
    example = runpy.run_path(EXAMPLE)
    model = example["load_scene"](write_menagerie_robot([('<body name="trunk"', step)]), [])
    data = mujoco.MjData(model)
    data.qpos[2:7] = 0.3, 1, 0, 0, 1
    mujoco.mj_forward(model, data)
    heights = example["map_heights"](model, data, [(0, 0), (0.5, 0), (0, 0.5)])
    assert heights == pytest.approx([-0.3, -0.25, -0.3])


def test_the_example_names_a_joint_that_the_robot_has_not():
    onstage.export(ROOT / "tests" / "samples" / "joystick-1", "policy.onnx")
    with pytest.raises(SystemExit, match="drives the joint 'fl_roll', which this robot has not"):
        runpy.run_path(EXAMPLE)["drive"]("policy.onnx", write_menagerie_robot(), [0, 0, 0], 1, 0)
