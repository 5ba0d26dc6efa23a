"""Runs a trained `joystick` policy as a robot would: from its ONNX file alone.

Plain MuJoCo stands in for the hardware.

    onstage export runs/joystick --onnx joystick.onnx
    pip install onnxruntime
    python examples/drive_quadruped.py joystick.onnx \
        envs/onstage_envs/tasks/quadruped/robots/fourbar.xml
"""

import json
import sys

import mujoco
import numpy as np
import onnxruntime


class Controller:
    def __init__(self, file: str) -> None:
        self._network = onnxruntime.InferenceSession(file)
        self.about = json.loads(self._network.get_modelmeta().custom_metadata_map["controller"])
        self._clock, self._action, self._filtered = 0.0, np.zeros(12), np.zeros(12)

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
        return np.concatenate([np.sin(angles), np.cos(angles)]) * (speed > 0)

    def step(self, gyro, gravity, angles, speeds, command) -> np.ndarray:
        """Returns the servos' targets."""
        about = self.about
        values = {"gyro": gyro, "gravity": gravity, "speeds": speeds, "command": command}
        values |= {"angles": angles - about["home_pose"], "gait_phase": self._gait_phase(command)}
        values |= {"last_action": self._action, "filtered_action": self._filtered}
        obs = np.concatenate([values[name] for name, _ in about["observations"]], dtype=np.float32)
        self._action = self._network.run(None, {"observation": obs[None]})[0][0]
        keep = about["action_filter"]
        self._filtered = keep * self._filtered + (1 - keep) * self._action
        targets = self.stance(command[3]) + about["action_scale"] * self._filtered
        return np.clip(targets, *np.transpose(about["joint_limits"]))


def main(policy: str, mjcf: str) -> None:
    controller, spec = Controller(policy), mujoco.MjSpec.from_file(mjcf)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), conaffinity=1)
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION  # The servos are below.
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_forward(model, data)
    joints = [model.joint(name).id for name in controller.about["joints"]]
    qpos, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    model.dof_damping[dofs] = 0  # Many models keep the servos' damping here, and `kd` includes it.
    command = np.array([0.4, 0, 0, np.median(controller.about["stance_heights"])])
    hz = controller.about["control_hz"]
    kp, kd, most = (np.array(controller.about[name]) for name in ("kp", "kd", "max_torque"))
    targets = controller.stance(command[3])
    for _ in range(5 * hz):
        held = targets  # They take effect one step late, as on a robot.
        sensed = data.qvel[3:6], -data.xmat[1, 6:], data.qpos[qpos], data.qvel[dofs]
        targets = controller.step(*sensed, command)
        for _ in range(round(1 / hz / model.opt.timestep)):
            torques = kp * (held - data.qpos[qpos]) - kd * data.qvel[dofs]
            data.qfrc_applied[dofs] = np.clip(torques, -most, most)
            mujoco.mj_step(model, data)
    print(f"Asked for {command[0]} m/s, it went {data.qpos[0]:.2f} m in 5 s.")
    print(f"It stands {data.qpos[2]:.2f} m high.")


if __name__ == "__main__":
    main(*sys.argv[1:])
