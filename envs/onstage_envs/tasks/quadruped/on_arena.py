"""Get a metre from the pad of a level. Env i plays tile i, going round where there are more."""

from typing import Any

from onstage_envs.physics.task import Fields, Random, Scene
from onstage_envs.tasks.quadruped.body import Body
from onstage_envs.tasks.quadruped.joystick import Stride
from onstage_envs.tasks.quadruped.on_terrain import OnTerrain
from onstage_envs.tasks.quadruped.terrain_settings import ARENA_STEPS, ArenaSettings
from onstage_envs.tasks.terrain import levels
from onstage_envs.tasks.terrain.arena import MAX_TILES, Arena
from onstage_protos.data.levels import Levels
from onstage_protos.data.spaces import Array

_TO_COVER = 1.0


class OnArena(OnTerrain):
    # One array for both, so what is sensed can't fall out of step with what is stood on.
    LOOKUP = "hfield_data"
    TILE_RADIUS = levels.PATCH_RADIUS + 1
    episode_length = ARENA_STEPS
    level_space = levels.SPACE

    def __init__(self, settings: ArenaSettings, count: int) -> None:
        super().__init__(settings)
        settings.check_reach(self.robot.size)
        self.level_slots = min(count, MAX_TILES)
        self._arena = Arena(self.level_slots, settings.reach, self.robot.size)
        self.stand_on(self._arena.ground, self._arena.centres)
        self._given: Levels | None = None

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

    def advance(self, random: Random, m: Stride) -> tuple[Array, Fields]:
        ended, changes = super().advance(random, m)
        out = m.xp.linalg.norm(self.from_centre(m.xp, m.carry | changes), axis=1)
        free = (self.settings.reach - self.settings.sensing()) * self.robot.size
        return ended, changes | {"leaked": m.carry["leaked"] | (out > free)}

    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields:
        covered = xp.linalg.norm(carry["place"] - carry["spawn"], axis=1)
        return super().results(xp, carry, fell) | {
            "success": (covered >= _TO_COVER * self.robot.size) & ~fell,
            "distance": covered,
            "leak": carry["leaked"],
        }
