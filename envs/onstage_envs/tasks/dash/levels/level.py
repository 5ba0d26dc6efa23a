"""A level: where its objects are, and how the player starts."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.levels import text as keys
from onstage_envs.tasks.dash.levels.catalogue import PLAIN_DECORATION
from onstage_envs.tasks.dash.levels.text import Entry, read_entries
from onstage_envs.tasks.dash.levels.unsimulated import (
    is_untouchable,
    may_affect_play,
    refuse_unsimulated,
)
from onstage_protos.runtime.errors import InputError

MAX_OBJECTS = 100_000
"""The most objects that may take part in play. Decoration is limited only by the file's size."""
MAX_COORDINATE = 500_000
MIN_SCALE, MAX_SCALE = 0.001, 100
TRIGGERS_IN_REACH = 63
"""The most pads, orbs, portals and breakable blocks that may be within the player's reach."""

_RUN_OUT = 300.0
_PLAYER_REACH = 20.0
_HEADER_GEARS = (1, 0, 2, 3, 4)


class Placed(NamedTuple):
    id: int
    x: float
    y: float
    rotation: float = 0.0
    """Clockwise, in degrees."""
    flipped: bool = False
    """Top to bottom."""
    mirrored: bool = False
    """Left to right."""
    scale_x: float = 1.0
    scale_y: float = 1.0

    @property
    def faces_down(self) -> bool:
        return self.flipped != (90 < self.rotation % 360 < 270)

    def to_text(self) -> str:
        pairs = {keys.ID: self.id, keys.X: self.x, keys.Y: self.y}
        optional = {
            keys.FLIP_X: (self.mirrored, False),
            keys.FLIP_Y: (self.flipped, False),
            keys.ROTATION: (self.rotation, 0),
            keys.SCALE_X: (self.scale_x, 1),
            keys.SCALE_Y: (self.scale_y, 1),
        }
        pairs |= {key: value for key, (value, usual) in optional.items() if value != usual}
        return ",".join(f"{key},{value:.10g}" for key, value in pairs.items())


@dataclass(frozen=True)
class Level:
    objects: tuple[Placed, ...]
    """Decoration included."""
    mode: int = o.CUBE
    gear: int = o.NORMAL_GEAR
    mini: bool = False
    inverted: bool = False
    rules: int = o.RULES

    @property
    def shapes(self) -> dict[int, o.Shape]:
        return o.SHAPES_BY_RULES[self.rules]

    @cached_property
    def length(self) -> float:
        return max(0.0, *(placed.x for placed in self.objects)) + _RUN_OUT

    @cached_property
    def in_play(self) -> list[Placed]:
        """The objects that are not decoration, from left to right."""
        shapes = self.shapes
        known = (placed for placed in self.objects if placed.id in shapes)
        return sorted(known, key=lambda placed: (placed.x, placed.y, placed.id))

    @cached_property
    def reach(self) -> float:
        """No object whose centre is further ahead of the player, or behind it, can be touched."""
        sizes = {(placed.id, max(placed.scale_x, placed.scale_y)) for placed in self.in_play}
        diagonals = (math.hypot(*self.shapes[id][1:3]) * scale for id, scale in sizes)
        return _PLAYER_REACH + max(diagonals, default=0) / 2

    def to_text(self) -> str:
        """The level as plain text. The only decoration kept is an object that sets its length."""
        last = max(self.objects, key=lambda placed: (placed.x, placed.id in self.shapes))
        header = f"kA2,{self.mode},kA4,{_HEADER_GEARS.index(self.gear)}"
        header += ",kA3,1" * self.mini + ",kA11,1" * self.inverted
        kept = self.in_play if last.id in self.shapes else [*self.in_play, last]
        return ";".join([header, *(placed.to_text() for placed in kept)]) + ";"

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
        level = cls(
            tuple(objects),
            mode=int(header.number("kA2")),
            gear=_HEADER_GEARS[int(header.number("kA4"))],
            mini=header.is_on("kA3"),
            inverted=header.is_on("kA11"),
        )
        if len(level.in_play) > MAX_OBJECTS:
            raise InputError(
                f"it has {len(level.in_play):,} objects in play, and the limit is {MAX_OBJECTS:,}"
            )
        if not stored:
            level._refuse_crowds()
        return level

    def _refuse_crowds(self) -> None:
        xs = [placed.x for placed in self.in_play if self.shapes[placed.id].kind not in o.LASTING]
        for x, later in zip(xs, xs[TRIGGERS_IN_REACH:], strict=False):
            if later - x <= 2 * self.reach:
                raise InputError(
                    f"from x = {x:g} to {later:g} it has more than {TRIGGERS_IN_REACH} pads, orbs, "
                    "portals and breakable blocks, which is the limit within the player's reach"
                )

    def first_use_of_later_rules(self) -> str | None:
        """Names something in the level that `env.rules=1` lacks, if there is anything."""
        if self.mode > o.SHIP or self.gear > 3 or self.mini or self.inverted:
            return "the start that its header asks for"
        for placed in self.in_play:
            thing = f"the object (id {placed.id}) at x = {placed.x:g}, y = {placed.y:g}"
            if placed.id not in o.SHAPES_BY_RULES[1]:
                return thing
            if placed.rotation % 90 or (placed.scale_x, placed.scale_y) != (1, 1):
                return f"the tilt or the scale of {thing}"
        return None


def _place(entry: Entry) -> Placed:
    x, y = entry.number(keys.X), entry.number(keys.Y)  # The game leaves out a zero.
    if max(abs(x), abs(y)) > MAX_COORDINATE:
        raise InputError(
            f"{entry.where} is at ({x:g}, {y:g}), and the limit is {MAX_COORDINATE:,} "
            "for a coordinate"
        )
    id = PLAIN_DECORATION if is_untouchable(entry) else entry.id
    rotation = entry.number(keys.ROTATION)
    if id not in o.SHAPES:
        return Placed(id, x, y, rotation)
    scale_x, scale_y = _scale(entry, keys.SCALE_X), _scale(entry, keys.SCALE_Y)
    # Flips change nothing for a hitbox that is symmetric.
    has_a_face = o.SHAPES[id].outline == o.WEDGE or o.SHAPES[id].kind in (o.BLUE_PAD, o.HAZARD)
    flipped = has_a_face and entry.is_on(keys.FLIP_Y) != (scale_y < 0)
    mirrored = has_a_face and entry.is_on(keys.FLIP_X) != (scale_x < 0)
    return Placed(id, x, y, rotation, flipped, mirrored, abs(scale_x), abs(scale_y))


def _scale(entry: Entry, key: str) -> float:
    """Along one axis. The game reads 0 as not set."""
    scale = (entry.number(keys.SCALE) or 1.0) * (entry.number(key) or 1.0)
    if not MIN_SCALE <= abs(scale) <= MAX_SCALE:
        raise InputError(
            f"{entry.where} is scaled by {scale:g}, and the limits are {MIN_SCALE} and {MAX_SCALE}"
        )
    return scale
