"""A level: where its objects are, and how the player starts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from onstage_envs.tasks.dash.game.objects import BLUE_PAD_ID, SHAPES, SPEEDS
from onstage_envs.tasks.dash.levels.catalogue import PLAIN_DECORATION
from onstage_envs.tasks.dash.levels.text import FLIP_Y, ROTATION, Entry, X, Y, read_entries
from onstage_envs.tasks.dash.levels.unsimulated import (
    is_untouchable,
    may_affect_play,
    refuse_unsimulated,
)
from onstage_protos.runtime.errors import InputError

MAX_OBJECTS = 100_000
"""The most objects that may take part in play. Decoration is limited only by the file's size."""
MAX_COORDINATE = 500_000

_RUN_OUT = 300.0
_HEADER_SPEEDS = (SPEEDS[1], SPEEDS[0], SPEEDS[2], SPEEDS[3])


class Placed(NamedTuple):
    id: int
    x: float
    y: float
    rotation: float = 0.0
    flipped: bool = False
    """Top to bottom. It matters only to a blue pad."""

    @property
    def faces_down(self) -> bool:
        return self.flipped != (self.rotation % 360 == 180)


@dataclass(frozen=True)
class Level:
    objects: tuple[Placed, ...]
    """Decoration included."""
    ship: bool = False
    speed: float = SPEEDS[1]

    @cached_property
    def length(self) -> float:
        return max(0.0, *(placed.x for placed in self.objects)) + _RUN_OUT

    @cached_property
    def in_play(self) -> list[Placed]:
        """The objects that are not decoration, from left to right."""
        known = (placed for placed in self.objects if placed.id in SHAPES)
        return sorted(known, key=lambda placed: (placed.x, placed.y, placed.id))

    def to_text(self) -> str:
        """The level as plain text. The only decoration kept is an object that sets its length."""
        last = max(self.objects, key=lambda placed: (placed.x, placed.id in SHAPES))
        records = [f"kA2,{self.ship:d},kA4,{_HEADER_SPEEDS.index(self.speed)}"]
        kept = self.in_play if last.id in SHAPES else [*self.in_play, last]
        for placed in kept:
            turn = f",6,{placed.rotation:.10g}" if placed.rotation else ""
            flip = ",5,1" if placed.flipped else ""
            records.append(f"1,{placed.id},2,{placed.x:.10g},3,{placed.y:.10g}{flip}{turn}")
        return ";".join(records) + ";"

    @classmethod
    def from_text(cls, text: str, stored: bool = False) -> Self:
        """Refuses a level that needs anything that is not simulated.

        Args:
            stored: the text is a run's copy, from `to_text`. It is the level that the run played,
                and the object that sets its length may have any id.
        """
        header, entries = read_entries(text)
        objects, suspects = [], []
        for entry in entries:
            objects.append(_place(entry))
            if not stored and may_affect_play(entry):
                suspects.append(entry)
        refuse_unsimulated(header, suspects)
        speed = _HEADER_SPEEDS[int(header.number("kA4"))]
        level = cls(tuple(objects), bool(header.number("kA2")), speed)
        if len(level.in_play) > MAX_OBJECTS:
            raise InputError(
                f"it has {len(level.in_play):,} objects in play, and the limit is {MAX_OBJECTS:,}"
            )
        return level


def _place(entry: Entry) -> Placed:
    x, y = entry.number(X), entry.number(Y)  # The game leaves out a coordinate that is zero.
    if max(abs(x), abs(y)) > MAX_COORDINATE:
        raise InputError(f"{entry.where} is at ({x:g}, {y:g}), and the limit is {MAX_COORDINATE:,}")
    id = PLAIN_DECORATION if is_untouchable(entry) else entry.id
    flipped = id == BLUE_PAD_ID and bool(entry.number(FLIP_Y))
    return Placed(id, x, y, entry.number(ROTATION), flipped)
