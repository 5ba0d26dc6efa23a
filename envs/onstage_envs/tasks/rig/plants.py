"""The mechanisms that the rigs emulate. Each differs from its simulator, as real hardware would."""

import math
from abc import ABC, abstractmethod
from typing import Any

import mujoco
import numpy as np

from onstage_envs.physics.task import View
from onstage_envs.tasks.legged.settings import JoystickSettings
from onstage_envs.tasks.rig import swing_up
from onstage_protos.data.spaces import Array


class Plant(ABC):
    """`low` and `high` bound the action. `noise` is the standard deviation of each sensor."""

    low: Array
    high: Array
    noise: Array

    def __init__(self, model: Any, view: View) -> None:
        self.model, self.data, self.view = model, mujoco.MjData(model), view

    @abstractmethod
    def sense(self) -> Array: ...

    def model_to_draw(self) -> Any:
        return self.model

    def command(self, action: Array) -> None:
        self.data.ctrl = action

    def stop(self) -> None:
        self.data.ctrl = 0

    def reset(self) -> None:  # noqa: B027
        """What a person beside it would do between episodes."""


class Pendulum(Plant):
    """It senses its angle from upright, and its speed."""

    low, high, noise = np.array([-1.0]), np.array([1.0]), np.array([0.003, 0.05])

    def __init__(self) -> None:
        task = swing_up.SwingUp()
        model = task.model
        model.opt.timestep = 0.001
        model.body_mass *= 1.2
        model.body_inertia *= 1.2
        model.dof_damping *= 2
        model.dof_frictionloss = 0.005
        model.actuator_gear *= 0.9
        super().__init__(model, task.view)
        mujoco.mj_setConst(model, self.data)
        self.data.qpos = math.pi

    def sense(self) -> Array:
        return np.array([math.remainder(self.data.qpos[0], math.tau), self.data.qvel[0]])


class Quadruped(Plant):
    """It takes its servos' targets, and when stopped they only damp.

    It senses its gyro, gravity, angles and speeds, and as motion capture would, its velocity.
    """

    noise = np.repeat([0.05, 0.01, 0.003, 0.3, 0.01], [3, 3, 12, 12, 3])

    def __init__(self) -> None:
        task: Any = JoystickSettings.parse("env", {"id": "joystick"}).task()
        self._robot, model = task.robot, task.model
        self.low, self.high = self._robot.low, self._robot.high
        model.body_mass[1] *= 1.15
        model.geom_friction[:, 0] *= 0.8
        model.dof_frictionloss[self._robot.dofs] += 0.01
        self._stiffness = 0.9 * model.actuator_gainprm[:, 0]
        super().__init__(model, task.view)
        mujoco.mj_setConst(model, self.data)
        self.reset()

    def model_to_draw(self) -> Any:
        """The simulated one has only the geoms that collide."""
        return self._robot.model_to_draw()

    def _stiffen(self, stiffness: Array) -> None:
        self.model.actuator_gainprm[:, 0], self.model.actuator_biasprm[:, 1] = stiffness, -stiffness

    def sense(self) -> Array:
        data, turn = self.data, self.data.xmat[1].reshape(3, 3)
        joints = data.qpos[self._robot.qpos], data.qvel[self._robot.dofs]
        return np.concatenate([data.qvel[3:6], -turn[2], *joints, data.qvel[:3] @ turn])

    def command(self, action: Array) -> None:
        self._stiffen(self._stiffness)
        super().command(action)

    def stop(self) -> None:
        self._stiffen(0)

    def reset(self) -> None:
        stances, data = self._robot.stances, self.data
        data.qpos, data.qvel = stances.settled[len(stances.settled) // 2], 0
        self.command(data.qpos[self._robot.qpos])
        mujoco.mj_forward(self.model, data)


PLANTS: dict[str, type[Pendulum | Quadruped]] = {"pendulum": Pendulum, "quadruped": Quadruped}
