"""The `env` section for a legged robot on terrain."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from onstage_envs.env import Evaluation
from onstage_envs.physics.task import Task
from onstage_envs.registry import find_builder
from onstage_envs.tasks.legged.settings import JoystickSettings, Names, Span
from onstage_envs.tasks.terrain import course, levels
from onstage_envs.tasks.terrain.arena import MAX_TILES, Arena
from onstage_envs.tasks.terrain.ground import Ground
from onstage_protos.data.levels import SEEDS, Levels
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import suggestion
from onstage_protos.runtime.settings import Share, as_list

SPAWN_JITTER = 0.15
ARENA_STEPS = 300

_MEASURED_COURSE = SEEDS
"""The seed of the test course. It is out of `env.terrain_seed`'s range, so never trained on."""
_EPISODES_PER_TILE = 4
MAX_REACH = 20.0
_RESET_FOR_TEST = ("types", "difficulty", "level", "level_scale", "reach")


class TerrainSettings(JoystickSettings):
    HEIGHTS = (0.13, 0.17)

    measure: bool = Field(
        False,
        description="Makes every command a walk straight ahead, as a test. `terrain` also "
        "switches to a course that training never uses. `onstage eval` turns it on.",
    )
    terrain_seed: int = Field(
        0,
        ge=0,
        lt=SEEDS,
        description="Random seed of the training course. In the arena, it seeds the ground only "
        "if `level` is set.",
    )

    @abstractmethod
    def ground(self, length: float, tiles: int = 1, seed: int = 0) -> Ground:
        """Builds the ground. Only the arena uses `tiles` and `seed`."""

    def gpu_backend(self) -> str | None:
        """Warp's contacts with a heightfield have been checked with the built-in robots alone."""
        chosen = super().gpu_backend()
        return "mjx" if chosen == "warp" and not self.is_built_in() else chosen

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        """The same test for any policy, whatever it was trained with."""
        settings = super().for_evaluation(given)
        if "measure" in given and not self.measure:
            return settings
        fixed = {"measure": True, "on_base_contact": True, "push": 0.0, "episode_length": None}
        fixed |= {
            k: field.default for k, field in type(self).model_fields.items() if k in _RESET_FOR_TEST
        }
        return settings.model_copy(update={k: v for k, v in fixed.items() if k not in given})


class CourseSettings(TerrainSettings):
    types: Names = Field(
        tuple(course.TYPES),
        min_length=1,
        description="The course's tile types to play, such as `stairs_up` or `rubble`.",
    )
    difficulty: Span = Field(
        (0.0, 1.0),
        description="Difficulty of the course's tiles to play, from 0 to 1, as one number or a "
        "range. It is rounded to the nearest of the 10 rows.",
    )

    @field_validator("types")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in set(names) - course.TYPES.keys():
            hint = suggestion(name, course.TYPES) or f" Choose from {', '.join(course.TYPES)}."
            raise ValueError(f"there is no tile type '{name}'.{hint}")
        return tuple(dict.fromkeys(names))

    @field_validator("difficulty")
    @classmethod
    def _in_range(cls, span: tuple[float, float]) -> tuple[float, float]:
        if span[0] < 0 or span[1] > 1:
            raise ValueError("the difficulty must be from 0 to 1")
        return span

    def rows(self) -> Array:
        first, last = (np.abs(course.DIFFICULTIES - d).round(6).argmin() for d in self.difficulty)
        return np.arange(first, last + 1)

    def type_numbers(self) -> Array:
        return np.array([list(course.TYPES).index(name) for name in self.types])

    def ground(self, length: float, tiles: int = 1, seed: int = 0) -> Ground:
        return course.build_course(_MEASURED_COURSE if self.measure else self.terrain_seed, length)

    def evaluation(self) -> Evaluation:
        tiles = len(self.rows()) * len(self.types)
        whole = tiles == np.prod(course.SHAPE)
        picture = None
        if self.measure:
            picture = "course.png" if whole else ""
        episodes = _EPISODES_PER_TILE * tiles
        # An env keeps its randomized physics, so fewer would try each tile with one robot only.
        return Evaluation(episodes, max(episodes, 16), picture)

    def report(
        self, episodes: Sequence[Mapping[str, float]], picture: Path | None
    ) -> dict[str, Any]:
        from onstage_envs.tasks.terrain import scores

        if not self.measure:
            return {}
        rates = scores.by_tile(episodes)
        if picture:
            scores.draw(self.ground(1), rates).save(picture)
        return {"tile_mean": None, "success_table": scores.as_table(rates)}


class ArenaSettings(TerrainSettings):
    reach: float = Field(
        10.0,
        ge=levels.PATCH_RADIUS + 0.5,
        le=MAX_REACH,
        description="Horizontal distance from a robot's start to the neighbouring level's ground, "
        "in m, scaled by leg length. It must exceed how far the robot can walk and sense in one "
        "episode.",
    )
    level: Annotated[tuple[float, ...], BeforeValidator(as_list)] = Field(
        (),
        description="One level for every env to play, as 8 numbers from 0 to 1. If empty, levels "
        "are drawn at random. A curriculum overrides it.",
    )
    level_scale: Share = Field(
        1.0,
        description="Difficulty of the random levels that are played without a curriculum. 0 "
        "makes them flat, and 1 draws them uniformly from the whole range.",
    )
    relief: float = Field(
        1.0,
        gt=0,
        le=4,
        description="Multiplier of all ground heights in every level, in both training and "
        "evaluation.",
    )

    @field_validator("level")
    @classmethod
    def _is_a_level(cls, numbers: tuple[float, ...]) -> tuple[float, ...]:
        return numbers and tuple(levels.SPACE.check(numbers).tolist())

    def own_levels(self, seed: int, count: int) -> Levels:
        """The levels to play with no curriculum, drawn from another stream than a curriculum's."""
        if self.level:
            return Levels(np.tile(self.level, (count, 1)), self.terrain_seed + np.arange(count))
        return levels.SPACE.draw(np.random.default_rng([seed, SEEDS]), count, self.level_scale)

    def ground(self, length: float, tiles: int = 1, seed: int = 0) -> Ground:
        arena = Arena(tiles, self.reach, length, self.relief)
        arena.write(self.own_levels(seed, tiles))
        return arena.ground

    def check(self) -> None:
        super().check()
        find_builder(self.id).check(self)

    def evaluation(self) -> Evaluation:
        return Evaluation(MAX_TILES, MAX_TILES)

    def task(self, count: int = 1) -> Task:
        return find_builder(self.id)(self, count)
