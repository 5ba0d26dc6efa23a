"""Runs a trained `joystick` policy as a robot would: from its ONNX file alone.

Plain MuJoCo stands in for the hardware, with the scene's own solver options and collisions. The
robot may have any number of legs.

    onstage export runs/joystick --onnx joystick.onnx
    pip install onnxruntime
    python examples/drive_quadruped.py joystick.onnx \
        envs/onstage_envs/tasks/legged/robots/fourbar.xml
"""

import argparse
import json
from collections import deque
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime


class Controller:
    def __init__(self, file: str) -> None:
        self._network = onnxruntime.InferenceSession(file)
        self.about = json.loads(self._network.get_modelmeta().custom_metadata_map["controller"])
        self._clock, self._angles, self._velocity = 0.0, deque(maxlen=3), np.zeros(2)
        self._action = self._before = self._filtered = np.zeros(len(self.about["joints"]))
        inputs = {each.name: each.shape for each in self._network.get_inputs()}
        self._memory = (
            {"state": np.zeros((1, inputs["state"][1]), "f")} if "state" in inputs else {}
        )

    def stance(self, height: float) -> np.ndarray:
        heights, poses = self.about["stance_heights"], np.array(self.about["stance_poses"])
        return np.array([np.interp(height, heights, joint) for joint in poses.T])

    def _gait_phase(self, command: np.ndarray) -> np.ndarray:
        c = self.about["gait_clock"]
        speed = np.hypot(*command[:2]) + c["turn_radius"] * abs(command[2])
        trot = np.interp(speed, c["trot_speeds"], [0, 1])
        offsets = (1 - trot) * np.array(c["walk_offsets"]) + trot * np.array(c["trot_offsets"])
        angles = 2 * np.pi * (self._clock + offsets)
        self._clock += np.interp(speed, c["speeds"], c["hz"]) / self.about["control_hz"]
        return np.concatenate([np.sin(angles), np.cos(angles)]) * (speed > 0 or "mark_time" in c)

    def _odometry(self, gyro, height: float, gait_phase: np.ndarray) -> np.ndarray:
        """The base's velocity, if the feet in the first half of their stride stay in place."""
        if "odometry" in self.about and len(self._angles) > 1:
            feet, keep = (self.about["odometry"][key] for key in ("foot_jacobians", "keep"))
            is_down = gait_phase[: len(feet)] >= 0
            moved = np.array(feet)[is_down] @ (self._angles[-1] - self._angles[-2])
            sweep = moved.sum(axis=0) / max(is_down.sum(), 1) * self.about["control_hz"]
            tipping = height * np.array([gyro[1], -gyro[0]])
            self._velocity = keep * self._velocity + (1 - keep) * (tipping - sweep)
        return self._velocity

    def step(self, gyro, gravity, angles, speeds, command, height_map=None) -> np.ndarray:
        """Returns the servos' targets."""
        about = self.about
        values = {"gyro": gyro, "gravity": gravity, "speeds": speeds, "command": command}
        values |= {"angles": angles - about["home_pose"], "gait_phase": self._gait_phase(command)}
        self._angles.append(angles)
        values["angle_changes"] = angles - self._angles[0]
        values |= {"last_action": self._action, "filtered_action": self._filtered}
        values["action_before"], self._before = self._before, self._action
        values["odometry"] = self._odometry(gyro, command[3], values["gait_phase"])
        values["height_map"] = height_map
        if unknown := [name for name, _ in about["observations"] if name not in values]:
            raise SystemExit(f"the policy sees {', '.join(unknown)}, which this loop can't sense")
        obs = np.concatenate([values[name] for name, _ in about["observations"]], dtype=np.float32)
        actions, *state = self._network.run(None, {"observation": obs[None], **self._memory})
        self._action, self._memory = actions[0], dict(zip(self._memory, state, strict=True))
        keep = about["action_filter"]
        self._filtered = keep * self._filtered + (1 - keep) * self._action
        targets = self.stance(command[3]) + about["action_scale"] * self._filtered
        return np.clip(targets, *np.transpose(about["joint_limits"]))


def add_servos(spec: mujoco.MjSpec, about: dict) -> None:
    """The motors' own loops, which run at every physics step."""
    for i, name in enumerate(about["joints"]):
        if not spec.joint(name):
            raise SystemExit(f"the policy drives the joint '{name}', which this robot has not")
        servo = spec.add_actuator(trntype=mujoco.mjtTrn.mjTRN_JOINT, target=name)
        servo.set_to_position(kp=about["kp"][i], kv=about["kd"][i])
        servo.gear, servo.damping[0], servo.ctrllimited = [1, 0, 0, 0, 0, 0], 0, False
        servo.forcerange = [-about["max_torque"][i], about["max_torque"][i]]
        servo.forcelimited = True
        # Many models keep the servos' damping in the joints, and `kd` includes it. Some leave out
        # the rotors' inertia.
        joint = spec.joint(name)
        joint.damping[0] = about["joint_damping"][i] if "joint_damping" in about else 0
        joint.armature = about["armature"][i] if "armature" in about else joint.armature


def load_scene(file: str, groups: list[dict]) -> mujoco.MjModel:
    """Its actuators are the servos of each group of joints in turn."""
    spec = mujoco.MjSpec.from_file(file)
    if file.lower().endswith(".urdf"):  # It has no free joint, and no solver options.
        spec.worldbody.first_body().add_freejoint()
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if not spec.worldbody.geoms:  # The robot alone needs a floor.
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), conaffinity=1)
    for part in (*spec.sensors, *spec.actuators):
        spec.delete(part)
    for key in spec.keys:
        key.ctrl, key.act = [], []
    for group in groups:
        add_servos(spec, group)
    model = spec.compile()
    model.geom_group = model.body_rootid[model.geom_bodyid] == 1  # So that rays pass the robot.
    if model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE:
        raise SystemExit(f"the first joint of {file} must be the robot's free joint")
    return model


def map_heights(model: mujoco.MjModel, data: mujoco.MjData, points: list) -> np.ndarray:
    """The ground's height less the base's, at points that turn with the robot's heading."""
    ahead = data.xmat[1, [0, 3]] / np.hypot(*data.xmat[1, [0, 3]])
    down, ground, heights = np.array([0, 0, -1.0]), np.eye(6, dtype=np.uint8)[0], []
    for forward, left in points:
        start = data.xpos[1] + [*(forward * ahead + left * np.array([-ahead[1], ahead[0]])), 0]
        heights.append(-mujoco.mj_ray(model, data, start, down, ground, 1, -1, None))
    return np.array(heights)


def drive(policy: str, scene: str, speeds: list[float], seconds: float, heading: float) -> dict:
    """Returns how far it went along its own x and y, how far it turned, and how it ended."""
    controller = Controller(policy)
    about = controller.about
    held = about.get("held", {"joints": [], "pose": []})
    model = load_scene(scene, [about, held])
    data, joints = mujoco.MjData(model), model.actuator_trnid[:, 0]
    driven = slice(len(about["joints"]))
    angles, dofs = model.jnt_qposadr[joints[driven]], model.jnt_dofadr[joints[driven]]
    command = np.array([*speeds, np.median(about["stance_heights"])])
    if model.neq:  # A linkage's passive joints are right only in a keyframe.
        mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qpos[2:7] = [command[3], np.cos(heading / 2), 0, 0, np.sin(heading / 2)]
    data.qpos[model.jnt_qposadr[joints]] = [*about["home_pose"], *held["pose"]]
    data.ctrl = [*controller.stance(command[3]), *held["pose"]]
    mujoco.mj_forward(model, data)

    period, travel, least_upright = 1 / about["control_hz"], np.zeros(3), 1.0
    delay = np.mean(about.get("trained_with", {}).get("delay", period))
    for _ in range(round(seconds / period)):
        turn = data.xmat[1].reshape(3, 3)
        travel += period * np.append((data.qvel[:3] @ turn)[:2], data.qvel[5])
        least_upright = min(least_upright, turn[2, 2])
        sensed = data.qvel[3:6], -turn[2], data.qpos[angles], data.qvel[dofs]
        heights = map_heights(model, data, about.get("height_map_points", []))
        targets = controller.step(*sensed, command, heights)
        for substep in range(round(period / model.opt.timestep)):
            if substep == round(delay / model.opt.timestep):  # They arrive late, as on a robot.
                data.ctrl[driven] = targets
            mujoco.mj_step(model, data)
        data.ctrl[driven] = targets
    fell = least_upright < 0.5 or data.qpos[2] < 0.5 * command[3]
    return {"travel": travel.tolist(), "height": float(data.qpos[2]), "fell": bool(fell)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy", help="an ONNX file")
    parser.add_argument("scene", help="an MJCF or URDF file")
    parser.add_argument("--command", type=float, nargs=3, default=[0.4, 0, 0], help="vx, vy, yaw")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--heading", type=float, default=0, help="in radians, at the start")
    args = parser.parse_args()
    for file in (args.policy, args.scene):
        if not Path(file).is_file():
            parser.error(f"{file} is not a file")
    result = drive(args.policy, args.scene, args.command, args.seconds, args.heading)
    forward, left, turned = result["travel"]
    print(f"It went {forward:.2f} m forward and {left:.2f} left, and turned by {turned:.2f} rad.")
    print("It fell." if result["fell"] else f"It stands {result['height']:.2f} m high.")
