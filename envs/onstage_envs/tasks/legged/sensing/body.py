"""The robot's true state, in the terms that rewards and observations use."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from onstage_envs.physics.task import Fields
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.sensing.footing import Footing
from onstage_protos.data.spaces import Array


def _rotation_table() -> Array:
    """[16, 9]: from the products of a unit quaternion's parts, to its matrix."""
    table, eye = np.zeros((4, 4, 3, 3)), np.eye(3)
    table[0, 0] = eye
    table[0, 1:] = 2 * np.cross(eye[:, None], eye).swapaxes(1, 2)
    table[1:, 1:] = 2 * np.einsum("ai,bj->abij", eye, eye) - np.einsum("ab,ij->abij", eye, eye)
    return table.reshape(16, 9)


_ROTATION = _rotation_table()


class Body:
    """Each array has a leading env axis. `gyro`, `gravity` and `velocity` are in the base's frame.

    The feet's positions and velocities, and the torques, are one physics step old, as MuJoCo leaves
    them. Heights are measured from the ground.
    """

    def __init__(
        self, xp: Any, robot: Robot, data: Fields, footing: Callable[..., Footing] = Footing
    ) -> None:
        self._robot = robot
        qpos, qvel = data["qpos"], data["qvel"]
        self.count = len(qpos)
        quaternion = qpos[:, 3:7]
        products = quaternion[:, :, None] * quaternion[:, None]
        rotation = (products.reshape(-1, 16) @ _ROTATION).reshape(-1, 3, 3)
        self.gravity = -rotation[:, 2]
        self.upright = rotation[:, 2, 2]
        """The cosine of its tilt."""
        self.position = qpos[:, :3]
        self.world_velocity = qvel[:, :3]
        self.velocity = (qvel[:, None, :3] @ rotation)[:, 0]
        self.gyro = qvel[:, 3:6]
        self.planar_speeds = xp.concatenate([self.velocity[:, :2], self.gyro[:, 2:]], 1)
        """[envs, 3]: forward, sideways and turning."""
        self.angles, self.speeds = qpos[:, robot.qpos], qvel[:, robot.dofs]
        self.toggles = qpos[:, robot.toggles]
        self.torques = data["actuator_force"]
        # Not from sensors, since MJX 4.2 can't hand those of a frame's velocity to Warp.
        spheres, motion = data["geom_xpos"][:, robot.feet], data["cvel"][:, robot.foot_bodies]
        self._foot_spins, arms = motion[..., :3], spheres.mean(axis=2) - data["subtree_com"][:, 1:2]
        self.foot_velocities = motion[..., 3:] + xp.cross(self._foot_spins, arms)
        self._spheres, self._rotation = spheres, rotation
        self.footing = footing(xp, robot, self.position, rotation, spheres)
        self.height = qpos[:, 2] - self.footing.floor
        clearances = spheres[..., 2] - robot.foot_radius - self.footing.under_feet
        self.foot_heights = clearances.min(axis=2)
        self.contacts = self.foot_heights < self.footing.touch * robot.scales.step

    @cached_property
    def foot_places(self) -> Array:
        """[envs, legs, 3]: in the base's frame."""
        return (self._spheres.mean(axis=2) - self.position[:, None]) @ self._rotation

    @cached_property
    def slip_squared(self) -> Array:
        """[envs, legs]: the squared speed of each foot's underside, so that rolling is not slip."""
        velocity, spin = self.foot_velocities, self._foot_spins
        radius = self._robot.foot_radius[:, 0]
        along = velocity[..., 0] - spin[..., 1] * radius
        across = velocity[..., 1] + spin[..., 0] * radius
        return along * along + across * across

    @cached_property
    def toggle(self) -> Array:
        """The largest toggle angle, in radians. Zero for a robot with no linkage."""
        return self.toggles.max(axis=1, initial=0)
