"""Levels, as all parts see them: some numbers from 0 to 1, and a seed."""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

MAX_NUMBERS = 64
MAX_LEVELS = 4096
"""That one actor plays at a time."""
SEEDS = 1 << 31
"""Which even the oldest seeding code takes."""


class Visit(NamedTuple):
    """A level, as it is given to one env."""

    number: int
    numbers: tuple[float, ...]
    seed: int


class Levels(NamedTuple):
    numbers: Array
    """[levels, numbers], in float32."""
    seeds: Array

    def of_env(self, env: int) -> Visit:
        """Envs share the levels, if there are fewer of those."""
        index = env % len(self.seeds)
        return Visit(index, tuple(self.numbers[index].tolist()), int(self.seeds[index]))


class LevelSpace(BaseModel):
    """`easiest` has each number's value in the easiest level, or None where any will do."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    names: tuple[Annotated[str, Field(min_length=1, max_length=40)], ...] = Field(
        min_length=1, max_length=MAX_NUMBERS
    )
    easiest: tuple[Annotated[float, Field(ge=0, le=1)] | None, ...]

    @model_validator(mode="after")
    def _one_value_each(self) -> Self:
        if not len(self.easiest) == len(self.names) == len(set(self.names)):
            raise ValueError(
                "each of a level's numbers needs a unique name and one entry in `easiest`"
            )
        return self

    def __str__(self) -> str:
        return str(dict(zip(self.names, self.easiest, strict=True)))

    def check(self, numbers: Any) -> Array:
        """Returns one level's numbers as an array."""
        given, size = np.asarray(numbers, float), len(self.names)
        if given.shape != (size,):
            raise InputError(
                f"a level has {size} numbers, not {given.size}: {', '.join(self.names)}"
            )
        for name, value in zip(self.names, given.tolist(), strict=True):
            if not 0 <= value <= 1:
                raise InputError(f"a level's {name} must be from 0 to 1, not {value:g}")
        return given

    def draw(self, random: np.random.Generator, count: int, scale: float = 1.0) -> Levels:
        """Uniform levels, moved towards the easiest until `scale` of the way is left.

        The first ones are the same for any count.
        """
        draws = random.random((count, len(self.names) + 1))
        numbers, easiest = draws[:, 1:], np.array(self.easiest, float)
        numbers = np.where(np.isnan(easiest), numbers, easiest + scale * (numbers - easiest))
        return Levels(numbers.astype(np.float32), (draws[:, 0] * SEEDS).astype(np.uint32))

    def draw_tilted(self, random: np.random.Generator, powers: Array) -> Levels:
        """A level for each power, to which its numbers' distances from the easiest are raised.

        So a power of 1 gives a uniform level, a higher one an easier, and a lower one a harder.
        """
        numbers, seeds = self.draw(random, len(powers))
        easiest = np.array(self.easiest, float)
        room = np.where(numbers < easiest, -easiest, 1 - easiest)
        shares = (numbers - easiest) / np.where(room, room, 1)
        tilted = easiest + room * shares ** powers[:, None]
        return Levels(np.where(np.isnan(easiest), numbers, tilted).astype(np.float32), seeds)

    def difficulty(self, numbers: Array) -> Array:
        """[..., numbers] to [...]: from 0 for the easiest level, to 1 for the furthest from it."""
        easiest = np.array(self.easiest, float)
        counts = ~np.isnan(easiest)
        away = np.abs(numbers - easiest) / np.maximum(easiest, 1 - easiest)
        return away[..., counts].sum(axis=-1) / max(1, counts.sum())


def level_columns(space: LevelSpace) -> list[tuple[str, str, tuple[int, ...]]]:
    """What a snippet says of its level. It holds the level itself, so it can't be mistaken."""
    return [
        ("visit", "<u8", ()),
        ("level", "<f4", (len(space.names),)),
        ("level_seed", "<u4", ()),
        ("replayed", "?", ()),
        ("ends_visit", "?", ()),
    ]
