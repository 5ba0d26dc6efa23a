"""The height of the ground under and around the robot."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from onstage_envs.tasks.legged.model.robot import Robot
from onstage_protos.data.spaces import Array

Heights = Callable[[Array], Array]
"""From points [..., 2] to the ground's height at each."""

SCAN_WIDTH = 5
_ACROSS = np.linspace(-0.3, 0.3, SCAN_WIDTH)
SCAN = np.array([(x, y) for x in np.linspace(0.65, 1.45, 5) for y in _ACROSS])
"""[25, 2]: the height scan's points, in m ahead of the base and to its left."""
MAP = np.array([(x, y) for x in np.linspace(-0.3, 0.6, 10) for y in _ACROSS * 2 / 3])
"""[50, 2]: the height map's, which lie where the feet are about to land."""
FEET_REACH = 0.35
SCAN_REACH, MAP_REACH = (round(math.hypot(*points[-1]), 2) for points in (SCAN, MAP))
"""How far from its base a robot senses the ground."""

_SCAN_CLIP, _ROUGH_SPREAD = 0.3, 0.05
_RING = np.array([(math.cos(a), math.sin(a)) for a in np.arange(8) * math.pi / 4])
_SOLE = np.concatenate([[(0, 0)], 0.45 * _RING[::2], 0.8 * _RING[1::2]])
"""Points on a foot's underside, in radii."""
_SOLE_RISE = 1 - np.sqrt(1 - (_SOLE**2).sum(axis=1))


class Footing:
    """The ground of a robot on a flat floor. Each array has a leading env axis.

    Attributes:
        floor: the height that the robot stands on.
        under_feet: [envs, legs, spheres]: how high each one's bottom would be if put straight down.
        roughness: from 0, to 1 where the heights nearby spread 5 cm.
    """

    floor: Array = 0.0
    under_feet: Array = 0.0
    roughness: Array = 0.0
    touch = 0.001
    """A foot that is this near the ground counts as in contact."""

    def __init__(
        self, xp: Any, robot: Robot, position: Array, rotation: Array, feet: Array
    ) -> None:
        self._xp, self._robot = xp, robot
        self._position, self._rotation = position, rotation
        self._feet = feet.reshape(len(feet), -1, 3)

    def _ground(self, points: Array) -> Array:
        return self._xp.zeros(points.shape[:-1])

    def _around(self, points: Array) -> Array:
        """The ground's heights at points that turn with the robot's heading."""
        xp, ahead = self._xp, self._rotation[:, :2, 0]
        ahead = ahead / xp.maximum(xp.hypot(ahead[:, :1], ahead[:, 1:]), 1e-6)
        axes = xp.stack([ahead, ahead[:, ::-1] * np.array([-1, 1])], 1)
        offsets = xp.asarray(self._robot.scales.length * points) @ axes
        return self._ground(self._position[:, None, :2] + offsets)

    @cached_property
    def height_map(self) -> Array:
        """[envs, 50]: the ground's heights less the base's, as a robot's own mapping gives them."""
        return self._around(MAP) - self._position[:, 2:]

    @cached_property
    def scan(self) -> Array:
        """[envs, 25]: the height scan, relative to the ground under the lowest foot."""
        xp, size, heights = self._xp, self._robot.scales.length, self._around(SCAN)
        lowest = xp.argmin(self._feet[..., 2], axis=1)
        heights = heights - self._ground(self._feet[xp.arange(len(lowest)), lowest, None, :2])
        return xp.clip(heights, -_SCAN_CLIP * size, _SCAN_CLIP * size)

    @cached_property
    def base_touches(self) -> Array:
        belly = self._xp.asarray(self._robot.belly) @ self._rotation.swapaxes(1, 2)
        belly = belly + self._position[:, None]
        return (belly[..., 2] < self._ground(belly[..., :2])).any(axis=1)


class TerrainFooting(Footing):
    touch = 0.004  # A foot's underside is only sampled.

    def __init__(
        self, heights: Heights, xp: Any, robot: Robot, position: Array, rotation: Array, feet: Array
    ) -> None:
        super().__init__(xp, robot, position, rotation, feet)
        self._heights, radius, length = heights, robot.foot_radius[..., None], robot.scales.length
        soles = heights(feet[..., None, :2] + radius[..., None] * _SOLE)
        self.under_feet = (soles - radius * _SOLE_RISE).max(axis=3)
        self.floor = self.under_feet.max(axis=2).mean(axis=1)
        ring = heights(position[:, None, :2] + FEET_REACH * length * _RING)
        nearby = xp.concatenate([ring, soles[:, :, 0, 0]], 1)
        spread = nearby.max(axis=1) - nearby.min(axis=1)
        self.roughness = xp.minimum(spread / (_ROUGH_SPREAD * length), 1)

    def _ground(self, points: Array) -> Array:
        return self._heights(points)
