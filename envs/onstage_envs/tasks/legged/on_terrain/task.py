"""The joystick task on ground with tiles: what the course and the arena share."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from onstage_envs.physics.task import Fields, Random
from onstage_envs.tasks.legged.joystick.commands import MEASURED_HEIGHT, MEASURED_SPEED
from onstage_envs.tasks.legged.joystick.task import Joystick, JoystickTransition
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.on_terrain.settings import SPAWN_JITTER, TerrainSettings
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.sensing.footing import TerrainFooting
from onstage_envs.tasks.terrain.ground import Ground, nearest_boxes
from onstage_protos.data.spaces import Array

BOXES_ON_MJX = 10


def time_limit(reference_steps: int, robot: Robot) -> int:
    """Long enough for the robot to cover its own distances at its own speeds."""
    return round(reference_steps * max(robot.scales.pace, 1))


class OnTerrain(Joystick):
    """A subclass calls `stand_on`, and puts the lookup among the scene's arrays as `LOOKUP`.

    Attributes:
        centres: [tiles, 2].
        drop: how far above its pad a robot starts.
    """

    LOOKUP: str
    TILE_RADIUS: float
    drop = 0.0

    def __init__(self, settings: TerrainSettings) -> None:
        super().__init__(settings)
        self.episode_length = time_limit(self.episode_length, self.robot)
        self.view = self.view._replace(elevation=-22, height=None)
        self._filmed: tuple[int, Any] | None = None

    def stand_on(self, ground: Ground, centres: Array) -> None:
        self.ground, self.centres = ground, centres
        # MJX tries every pair of geoms, so it gets a few boxes, which `surroundings` keeps moving.
        self._few_boxes = self.settings.backend == "mjx" and len(ground.boxes) > BOXES_ON_MJX
        if self._few_boxes:
            ground = replace(ground, boxes=ground.boxes[:BOXES_ON_MJX])
        self.model = self.robot.stand_on(ground)

    def surroundings(self, xp: Any, qpos: Array) -> Fields:
        if not self._few_boxes:
            return {}
        boxes = nearest_boxes(xp, self.ground.boxes, qpos[:, :2], BOXES_ON_MJX)
        fields = {}
        for name, values in (("geom_pos", boxes[..., :3]), ("geom_size", boxes[..., 3:])):
            usual = xp.tile(getattr(self.model, name), (len(qpos), 1, 1))
            fields[name] = usual.at[:, 1 : 1 + BOXES_ON_MJX].set(values)
        return fields

    @abstractmethod
    def next_tiles(self, xp: Any, random: Random, envs: Array, last: Fields) -> Array: ...

    def spawn(
        self, xp: Any, random: Random, envs: Array, shared: Fields, last: Fields
    ) -> tuple[Array, Array]:
        qpos, qvel = super().spawn(xp, random, envs, shared, last)
        count = (len(envs), 1)
        bearing, half_yaw = random.uniform(0, 2 * math.pi, count), random.uniform(0, math.pi, count)
        jitter = SPAWN_JITTER * self.robot.scales.length * xp.sqrt(random.uniform(0, 1, count))
        place = xp.asarray(self.centres)[self.next_tiles(xp, random, envs, last)]
        place = place + jitter * xp.concatenate([xp.cos(bearing), xp.sin(bearing)], 1)
        height = qpos[:, 2] + self.ground.heights(xp, place, shared[self.LOOKUP]) + self.drop
        quaternion = qpos[:, 3:7]
        quaternion = xp.cos(half_yaw) * quaternion + xp.sin(half_yaw) * quaternion[
            :, ::-1
        ] * np.array([-1, -1, 1, 1])
        return xp.concatenate([place, height[:, None], quaternion, qpos[:, 7:]], 1), qvel

    def sense(self, xp: Any, data: Fields) -> Body:
        heights = partial(self.ground.heights, xp, lookup=data.get(self.LOOKUP))
        return Body(xp, self.robot, data, partial(TerrainFooting, heights))

    def draw_commands(self, xp: Any, random: Random, count: int) -> Array:
        if not self.settings.measure:
            return super().draw_commands(xp, random, count)
        scales = self.robot.scales
        height = np.clip(MEASURED_HEIGHT * scales.size, *self.robot.stances.span)
        return xp.zeros((count, 4)) + np.array([MEASURED_SPEED * scales.command, 0, 0, height])

    def first_height(self, xp: Any, body: Body, drawn: Array) -> Array:
        return drawn if self.settings.measure else super().first_height(xp, body, drawn)

    def start(self, xp: Any, random: Random, body: Body) -> Fields:
        place = body.position[:, :2]
        tile = self._tile_at(xp, place)
        return super().start(xp, random, body) | {"tile": tile, "spawn": place, "place": place}

    def _tile_at(self, xp: Any, place: Array) -> Array:
        return xp.abs(place[:, None] - self.centres).sum(axis=2).argmin(axis=1)

    def from_centre(self, xp: Any, carry: Fields) -> Array:
        """[envs, 2]: each robot's position relative to the centre of its tile."""
        return carry["place"] - xp.asarray(self.centres)[carry["tile"]]

    def advance(self, random: Random, step: JoystickTransition) -> tuple[Array, Fields]:
        ended, changes = super().advance(random, step)
        return ended, changes | {"place": step.body.position[:, :2]}

    def filmed(self, carry: Fields) -> Any:
        """A model with only the first env's tile, since the whole ground has millions of cells."""
        tile = int(carry["tile"][0])
        if self._filmed is None or self._filmed[0] != tile:
            part = self.ground.around(
                self.centres[tile], self.TILE_RADIUS * self.robot.scales.length
            )
            self._filmed = tile, self.robot.model_to_draw(part)
        return self._filmed[1]
