"""The base's velocity, as a robot can work it out from its encoders, its gyro and the gait's clock.

One step's readings are too noisy for a biped to place its feet by.
"""

from typing import Any

import numpy as np

from onstage_envs.physics.task import Fields, Random
from onstage_envs.tasks.legged.controller import rounded
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.sensing.catalogue import CATALOGUE
from onstage_envs.tasks.legged.settings import CONTROL_STEP
from onstage_protos.data.spaces import Array

_KEEP = 0.8
"""The share of the last estimate that is kept at each step."""


class Odometry:
    """It takes the feet in the first half of their stride to be still on the ground."""

    def __init__(self, robot: Robot, noise: float) -> None:
        self._feet, self._noise = robot.foot_jacobians[:, :2], noise

    def describe(self) -> dict[str, Any]:
        return {"foot_jacobians": rounded(self._feet), "keep": _KEEP}

    def _read(self, random: Random, name: str, true: Array) -> Array:
        return true + self._noise * CATALOGUE[name].noise * random.uniform(-1, 1, true.shape)

    def begin(self, xp: Any, body: Body) -> Fields:
        return {"odometry": xp.zeros((body.count, 2)), "odometry_angles": body.angles}

    def advance(self, xp: Any, random: Random, carry: Fields, body: Body, sines: Array) -> Fields:
        """`sines` is [envs, legs]: those of `gait_phase`."""
        angles = self._read(random, "angles", body.angles)
        gyro = self._read(random, "gyro", body.gyro)
        moved = xp.einsum("lxj,nj->nlx", self._feet, angles - carry["odometry_angles"])
        is_down = (sines >= 0)[..., None]
        sweep = (moved * is_down).sum(axis=1) / xp.maximum(is_down.sum(axis=1), 1) / CONTROL_STEP
        tipping = carry["command"][:, 3:] * gyro[:, 1::-1] * np.array([1, -1])
        estimate = _KEEP * carry["odometry"] + (1 - _KEEP) * (tipping - sweep)
        return {"odometry": estimate, "odometry_angles": angles}
