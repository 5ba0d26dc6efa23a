"""Drops robots on terrain, to check that a back end's ground matches the height lookup."""

from typing import Any, NamedTuple

import numpy as np

from onstage_envs.tasks.legged.loading.shapes import posed
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.on_terrain.settings import (
    ArenaSettings,
    CourseSettings,
    TerrainSettings,
)
from onstage_envs.tasks.legged.settings import FINE_SUBSTEPS
from onstage_envs.tasks.terrain import levels
from onstage_protos.data.levels import Levels

TOLERANCE = 0.004

_DROP, _STEPS = 0.03, 40
_FLAT = [0.5 if easiest is None else easiest for easiest in levels.SPACE.easiest]
_PIT = np.where(np.array(levels.SPACE.names) == "slope", 1, _FLAT)


class Landing(NamedTuple):
    tile: str
    pad: float
    """The height of the tile's centre pad, according to the lookup."""
    error: float
    """The lowest foot's resting height above the pad, minus that above a flat floor."""
    sound: bool


def drop_robots(settings: TerrainSettings) -> list[Landing]:
    """Drops one robot on each type of tile, or in the arena on flat, a pit and `env.level`."""
    changes: dict[str, Any] = {
        "push": 0.0,
        "encoder": 0.0,
        "stagger": False,
        "substeps": FINE_SUBSTEPS,
        "episode_length": _STEPS + 1,
    }
    robot = Robot(settings)
    tallest = robot.stances.heights[-1] / robot.scales.size
    changes |= {"randomize": {}, "measure": False, "height": (tallest, tallest)}
    if isinstance(settings, ArenaSettings):
        tiles: dict[str, Any] = {"flat": _FLAT, "pit": _PIT}
        if settings.level:
            tiles["env.level"] = settings.level
    else:
        assert isinstance(settings, CourseSettings)
        tiles = dict.fromkeys(settings.types)
        changes["difficulty"] = (settings.difficulty[1],) * 2
    env: Any = settings.model_copy(update=changes).build(len(tiles))
    task = env.task
    task.drop = _DROP * task.robot.scales.step
    if env.spec.levels:
        env.set_levels(
            Levels(np.array(list(tiles.values())), np.full(len(tiles), settings.terrain_seed))
        )
    env.reset(0)
    stands = np.ones(len(tiles), bool)
    for _ in range(_STEPS):
        stands &= ~env.step(np.zeros((len(tiles), robot.joints), np.float32)).terminated
    qpos = env.qpos()
    env.close()
    pads = task.ground.heights(np, qpos[:, :2])
    on_a_floor, *dropped = (
        posed(task.model, pose).geom_xpos[task.robot.feet, 2].min()
        for pose in (task.robot.stances.settled[0], *qpos)
    )
    errors = np.array(dropped) - pads - on_a_floor
    sound = stands & (np.abs(errors) < TOLERANCE * task.robot.scales.length)
    return list(map(Landing, tiles, pads.tolist(), errors.tolist(), sound.tolist()))
