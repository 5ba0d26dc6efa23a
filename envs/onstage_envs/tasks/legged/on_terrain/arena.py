"""The arena task: walk a metre from the centre of a level. Env i plays tile i modulo the tiles."""

from typing import Any

import numpy as np

from onstage_envs.physics.task import Fields, Random, Scene
from onstage_envs.tasks.legged.joystick.commands import MEASURED_SPEED, Commands
from onstage_envs.tasks.legged.joystick.task import JoystickTransition
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.on_terrain.settings import (
    ARENA_STEPS,
    MAX_REACH,
    SPAWN_JITTER,
    ArenaSettings,
)
from onstage_envs.tasks.legged.on_terrain.task import OnTerrain, time_limit
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.sensing.footing import FEET_REACH, MAP_REACH, SCAN_REACH
from onstage_envs.tasks.legged.settings import CONTROL_STEP
from onstage_envs.tasks.terrain import levels
from onstage_envs.tasks.terrain.arena import MAX_TILES, Arena
from onstage_protos.data.levels import Levels
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_TO_COVER = 1.0


def _sensing_range(settings: ArenaSettings) -> float:
    """How far from its base the reference robot senses the ground, in m."""
    if settings.height_scan:
        return SCAN_REACH
    return MAP_REACH if "height_map" in settings.policy_sees + settings.critic_sees else FEET_REACH


def _check_reach(settings: ArenaSettings, robot: Robot) -> None:
    """Raises InputError if the robot could get to the next level within an episode."""
    size, measured_speed = robot.scales.length, MEASURED_SPEED * robot.scales.command
    speed = measured_speed if settings.measure else Commands(settings, robot).top_speed()
    steps = settings.episode_length or time_limit(ARENA_STEPS, robot)
    reach_at_rest = (SPAWN_JITTER + _sensing_range(settings)) * size
    needed = reach_at_rest + steps * CONTROL_STEP * speed
    available = settings.reach * size
    if needed <= available:
        return
    most_steps = int((available - reach_at_rest) / (CONTROL_STEP * speed))
    remedy = f"Lower env.episode_length to {most_steps}"
    enough_reach = np.ceil(10 * needed / size) / 10
    if enough_reach <= MAX_REACH:
        remedy += f", or raise env.reach to {enough_reach:g}"
    raise InputError(
        f"a robot can reach {needed:.2f} m in {steps} steps at {speed:.3g} m/s, and the "
        f"arena's reach is {available:.2f} m, so it could meet another's level. {remedy}"
    )


class OnArena(OnTerrain):
    # Sensing and physics share one array, so they can't disagree about the ground. It is never
    # batched by env, because Warp would make all envs collide with the first env's heightfield.
    LOOKUP = "hfield_data"
    TILE_RADIUS = levels.PATCH_RADIUS + 1
    episode_length = ARENA_STEPS
    level_space = levels.SPACE

    def __init__(self, settings: ArenaSettings, count: int) -> None:
        super().__init__(settings)
        _check_reach(settings, self.robot)
        self.level_slots = min(count, MAX_TILES)
        self._arena = Arena(
            self.level_slots, settings.reach, self.robot.scales.length, settings.relief
        )
        self.stand_on(self._arena.ground, self._arena.centres)
        self._given: Levels | None = None

    @staticmethod
    def check(settings: ArenaSettings) -> None:
        """Refuses an arena that is too small for the robot, without building the arena."""
        _check_reach(settings, Robot(settings))

    def set_levels(self, levels: Levels) -> None:
        self._given = levels

    def prepare(self, seed: int, count: int) -> Scene:
        self._arena.write(self._given or self.settings.own_levels(seed, self.level_slots))
        self._filmed = None
        return (
            super().prepare(seed, count)._replace(shared={self.LOOKUP: self.ground.field.ravel()})
        )

    def next_tiles(self, xp: Any, random: Random, envs: Array, last: Fields) -> Array:
        return envs % self.level_slots

    def start(self, xp: Any, random: Random, body: Body) -> Fields:
        never = xp.zeros(body.count, bool)
        return super().start(xp, random, body) | {"leaked": never}

    def advance(self, random: Random, step: JoystickTransition) -> tuple[Array, Fields]:
        ended, changes = super().advance(random, step)
        out = step.xp.linalg.norm(self.from_centre(step.xp, step.carry | changes), axis=1)
        free = (self.settings.reach - _sensing_range(self.settings)) * self.robot.scales.length
        return ended, changes | {"leaked": step.carry["leaked"] | (out > free)}

    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields:
        covered = xp.linalg.norm(carry["place"] - carry["spawn"], axis=1)
        return super().results(xp, carry, fell) | {
            "success": (covered >= _TO_COVER * self.robot.scales.length) & ~fell,
            "distance": covered,
            "leak": carry["leaked"],
        }
