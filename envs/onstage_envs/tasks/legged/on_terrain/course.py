"""The course task: cross a tile. Envs move between the rows of a type as they do well or badly."""

from typing import Any

import numpy as np

from onstage_envs.physics.task import Fields, Random, Scene
from onstage_envs.tasks.legged.joystick.task import JoystickTransition
from onstage_envs.tasks.legged.on_terrain.settings import CourseSettings
from onstage_envs.tasks.legged.on_terrain.task import OnTerrain
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.settings import CONTROL_STEP
from onstage_envs.tasks.legged.task import pick
from onstage_envs.tasks.terrain import course
from onstage_protos.data.spaces import Array

_TYPES = len(course.TYPES)
_FIRST_ROWS = 3


class OnCourse(OnTerrain):
    LOOKUP = "lookup"
    TILE_RADIUS = course.TILE / 2 + 0.1
    episode_length = 500

    def __init__(self, settings: CourseSettings) -> None:
        super().__init__(settings)
        length = self.robot.scales.length
        self.stand_on(settings.ground(length), length * course.CENTRES.reshape(-1, 2))
        self._rows, self._types = settings.rows(), settings.type_numbers()
        # The order of tiles in a test. Any stretch of it covers the types and rows evenly.
        turns, across = np.divmod(np.arange(len(self._rows) * len(self._types)), len(self._types))
        self._order = self._rows[(turns + 3 * across) % len(self._rows)] * _TYPES
        self._order += self._types[across]
        self._turn_of = np.zeros(len(self.centres), int)
        self._turn_of[self._order] = np.arange(len(self._order))

    def prepare(self, seed: int, count: int) -> Scene:
        self._count = count
        return super().prepare(seed, count)._replace(shared={self.LOOKUP: self.ground.lookup})

    def next_tiles(self, xp: Any, random: Random, envs: Array, last: Fields) -> Array:
        if self.settings.measure:
            turn = xp.asarray(self._turn_of)[last["tile"][envs]] + self._count if last else envs
            return xp.asarray(self._order)[turn % len(self._order)]
        own_types = xp.asarray(self._types)[envs % len(self._types)]
        if not last:
            return pick(xp, random, self._rows[:_FIRST_ROWS], len(envs)) * _TYPES + own_types
        last = {name: last[name][envs] for name in last}
        rows, types = self._next_rows(xp, last), last["tile"] % _TYPES
        # Past the top, it goes to any row, so that easier rows are not forgotten. Half of the envs
        # go to any type too, and so gather on the types that are still to be learned.
        roams = envs // len(self._types) % 2 == 1
        new_types = xp.where(roams, pick(xp, random, self._types, len(envs)), own_types)
        anywhere = pick(xp, random, self._rows, len(envs)) * _TYPES + new_types
        return xp.where(rows > self._rows[-1], anywhere, rows * _TYPES + types)

    def _next_rows(self, xp: Any, last: Fields) -> Array:
        """A success moves up a row, and a slow walk moves down."""
        up = self._crossed(xp, last) & ~last["fell"]
        down = ~up & (last["covered"] < last["commanded"] / 2)
        return xp.maximum(last["tile"] // _TYPES + up - down, self._rows[0])

    def _crossed(self, xp: Any, carry: Fields) -> Array:
        return (
            xp.abs(self.from_centre(xp, carry)).max(axis=1)
            > course.TILE / 2 * self.robot.scales.length
        )

    def start(self, xp: Any, random: Random, body: Body) -> Fields:
        zeros = xp.zeros(body.count)
        return super().start(xp, random, body) | {"covered": zeros, "commanded": zeros}

    def advance(self, random: Random, step: JoystickTransition) -> tuple[Array, Fields]:
        xp, carry, wanted = step.xp, step.carry, step.carry["command"][:, :2]
        ended, changes = super().advance(random, step)
        speed = xp.hypot(wanted[:, 0], wanted[:, 1])
        along = (step.body.velocity[:, :2] * wanted).sum(axis=1) / xp.maximum(speed, 1e-6)
        # An episode that ends early is charged with the distance commanded for all its time left.
        time_limit = self.settings.episode_length or self.episode_length
        steps = xp.where(ended, time_limit - carry["age"], 1)
        return ended, changes | {
            "covered": carry["covered"] + along * CONTROL_STEP,
            "commanded": carry["commanded"] + speed * steps * CONTROL_STEP,
        }

    def cuts_short(self, xp: Any, carry: Fields) -> Array:
        return self._crossed(xp, carry)

    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields:
        results = super().results(xp, carry, fell) | {
            "success": self._crossed(xp, carry) & ~fell,
            "difficulty": xp.asarray(course.DIFFICULTIES)[carry["tile"] // _TYPES],
        }
        return results | {"tile": carry["tile"]} if self.settings.measure else results
