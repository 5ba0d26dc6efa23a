"""The drivers of the two rigs. They would serve real ones with the same sensors."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from onstage_envs.realtime.driver import Sample
from onstage_envs.realtime.wire.driver import WireDriver
from onstage_envs.tasks.legged.defaults import SENSES
from onstage_envs.tasks.legged.joystick import gait
from onstage_envs.tasks.rig import swing_up
from onstage_envs.tasks.rig.walking import Walking
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_FALLEN = math.cos(math.radians(66))
_SENSED = (*SENSES, "angle_changes", "action_before", "filtered_action", "command", "gait_phase")


class _RigDriver(WireDriver):
    emulated_by: str
    shape: tuple[int, int]

    def __init__(self, port: str, baud: int = 115_200) -> None:
        super().__init__(port, baud)
        if (found := (*self.observation_space.shape, *self.action_space.shape)) != self.shape:
            self.close()
            raise InputError(
                f"{port} has {found[0]} sensors and {found[1]} actions, and a {self.emulated_by} "
                f"has {self.shape[0]} and {self.shape[1]}"
            )


class PendulumDriver(_RigDriver):
    emulated_by, shape = "pendulum", (2, 1)
    episode_length = swing_up.EPISODE_LENGTH

    def __init__(self, port: str, baud: int = 115_200) -> None:
        super().__init__(port, baud)
        self.observation_space = Box(-np.inf, np.inf, (3,))
        self.angle, self.speed, self._held, self._action = math.pi, 0.0, 0, 0.0

    def interpret(self, sample: Sample) -> Sample:
        self.angle, self.speed = sample.observation.tolist()
        self._held = swing_up.held(np, self._held, self.angle)
        return sample._replace(
            observation=swing_up.observe(np, self.angle, self.speed),
            reward=swing_up.reward(np, self.angle, self.speed, self._action),
            figures={"success": self._held >= swing_up.HELD_STEPS * self.hz / 50},
        )

    def write(self, action: Any) -> None:
        self._action = float(action[0])
        super().write(action)

    def reset(self) -> Iterator[Any]:
        """Tips the pendulum over, and brakes it until it hangs still."""
        while math.cos(self.angle) > 0.7:
            yield [math.copysign(0.5, self.angle)]
        while math.cos(self.angle) > -0.98 or abs(self.speed) > 1:
            yield [-0.3 * self.speed]
        self._held = 0
        yield [0.0]


class QuadrupedDriver(_RigDriver):
    """It runs a `joystick` policy from simulation, or learns to follow one command by itself.

    Args:
        controller: the policy's. Only one from simulation names a task.
        command: forward, sideways and turning speeds, and if given a height.
    """

    emulated_by, shape = "quadruped", (33, 12)

    def __init__(
        self,
        port: str,
        controller: Mapping[str, Any],
        command: Sequence[float] = (0.4, 0, 0),
        baud: int = 921_600,
    ) -> None:
        self._walking = None if "task" in controller else Walking()
        self._controller = controller = self._walking.controller if self._walking else controller
        if controller["task"] != "joystick":
            raise InputError(
                "the quadruped driver supports only policies trained on the joystick task"
            )
        for name, _ in controller["observations"]:
            if name not in _SENSED:
                raise InputError(f"the policy sees '{name}', which the quadruped has no sensor for")
        if np.shape(command) not in ((3,), (4,)):
            raise InputError(
                "device.kwargs.command must be [forward, sideways, turning] speeds, with an "
                "optional height as a fourth number"
            )
        super().__init__(port, baud)
        heights, poses = controller["stance_heights"], np.array(controller["stance_poses"])
        self._command = np.array([*command, np.median(heights)][:4], float)
        self._stance = np.array([np.interp(self._command[3], heights, joint) for joint in poses.T])
        self._home, self._scale = (np.array(controller[k]) for k in ("home_pose", "action_scale"))
        self._limits = np.transpose(controller["joint_limits"])
        size = sum(size for _, size in controller["observations"])
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (size,)), Box(-1, 1, (12,))
        self._begin()

    def _begin(self) -> None:
        self._action = self._action_before = self._filtered = np.zeros(12)
        self._angles: deque[Array] = deque(maxlen=3)
        self._clock = np.zeros(1)
        self._gait = gait.gait(np, self._controller["gait_clock"], self._clock, self._command[None])
        self._totals, self._readings = np.zeros(3), 0

    def interpret(self, sample: Sample) -> Sample:
        gyro, gravity, angles, speeds, velocity = np.split(sample.observation, [3, 6, 18, 30])
        self._angles.append(angles)
        values = {"gyro": gyro, "gravity": gravity, "angles": angles - self._home, "speeds": speeds}
        values |= {"angle_changes": angles - self._angles[0], "filtered_action": self._filtered}
        values |= {"last_action": self._action, "action_before": self._action_before}
        values |= {"command": self._command, "gait_phase": gait.observe(np, self._gait)[0]}
        obs = np.concatenate([values[name] for name, _ in self._controller["observations"]])
        off_course = np.append(velocity[:2], gyro[2]) - self._command[:3]
        errors = np.array([np.hypot(*off_course[:2]), abs(off_course[2])])
        self._totals += np.append(errors, velocity[0])
        self._readings += 1
        fell, (linear, yaw, speed) = -gravity[2] < _FALLEN, self._totals / self._readings
        if self._walking:
            reward = self._walking.reward(errors, angles - self._stance, self._clock, self._command)
        else:
            reward = math.exp(-(errors[0] ** 2) / 0.25)
        return sample._replace(
            observation=obs,
            reward=reward / self.hz,
            terminated=fell,
            figures={"fall": fell, "velocity_error": linear, "yaw_error": yaw, "speed": speed},
            applied=None,  # The device reports servo targets, not the policy's action.
        )

    def write(self, action: Any) -> None:
        keep = self._controller["action_filter"]
        self._action_before, self._action = self._action, action
        self._filtered = keep * self._filtered + (1 - keep) * action
        super().write(np.clip(self._stance + self._scale * self._filtered, *self._limits))
        self._clock = (self._clock + self._gait.hz / self.hz) % 1
        self._gait = gait.gait(np, self._controller["gait_clock"], self._clock, self._command[None])

    def reset(self) -> Iterator[Any]:
        yield from super().reset()
        for _ in range(round(self.hz / 2)):
            yield np.zeros(12)
        self._begin()
