"""The quadruped rig's reward, for learning to walk without a simulator."""

from typing import Any

import numpy as np

from onstage_envs.tasks.legged.settings import JoystickSettings
from onstage_protos.data.spaces import Array

_SEEN = ("gyro", "gravity", "angles", "angle_changes", "gait_phase")
_WORST_SPEED_ERROR, _WORST_YAW_ERROR, _WORST_ANGLE_ERROR = 0.5, 2.0, 0.25
"""Errors at which each term of the reward is down to zero, in m/s, rad/s and radians."""


class Walking:
    """It takes the robot's stance and the gait's stride from its model, and no simulated steps."""

    def __init__(self) -> None:
        settings = JoystickSettings.parse("env", {"id": "joystick", "policy_sees": _SEEN})
        task: Any = settings.task()
        self.controller, self._script = task.controller(), task.script

    def reward(self, errors: Array, offsets: Array, cycle: Array, command: Array) -> float:
        """From 0 to 1. With a reward for speed alone, the robot would drag itself along.

        Args:
            errors: in velocity, and in yaw rate.
            offsets: of the joints from the stance, in radians.
        """
        stride = self._script.stride(np, cycle, command[None, :3])[0]
        off_stride = np.abs(offsets - stride * self.controller["action_scale"]).mean()
        worst = _WORST_SPEED_ERROR, _WORST_YAW_ERROR, _WORST_ANGLE_ERROR
        terms = np.maximum(1 - np.array([*errors, off_stride]) / worst, 0)
        return float(terms @ (0.55, 0.1, 0.35))
