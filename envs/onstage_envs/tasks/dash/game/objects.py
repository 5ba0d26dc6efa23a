"""The things that levels are made of. Lengths are in units, 30 to a block."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onstage_envs.tasks.dash.game import hitboxes
from onstage_envs.tasks.dash.game.hitboxes import parse_ids

BLOCK = 30.0
SPEEDS = (251.16, 311.58, 387.42, 468.0, 576.0)
"""In units a second. A `gear` is an index into these."""
NORMAL_GEAR = 1
TICKS_PER_SECOND = 120
SUBSTEPS_PER_TICK = 2
SUBSTEPS_PER_SECOND = TICKS_PER_SECOND * SUBSTEPS_PER_TICK

MODES = ("cube", "ship", "ball", "ufo", "wave")
CUBE, SHIP, BALL, UFO, WAVE = range(len(MODES))
CORRIDORS = (1e9, 300.0, 240.0, 300.0, 300.0)
"""By mode, from the floor to the ceiling. A cube has no ceiling."""

# What an object does. The numbers are the original's, which a live instance publishes.
SOLID, HAZARD, SLOPE = 0, 2, 25
INVERTED_PORTAL, UPRIGHT_PORTAL = 3, 4
SHIP_PORTAL, CUBE_PORTAL, BALL_PORTAL, UFO_PORTAL, WAVE_PORTAL = 5, 6, 16, 19, 26
FULL_SIZE_PORTAL, MINI_PORTAL = 17, 18
YELLOW_PAD, PINK_PAD, BLUE_PAD, RED_PAD = 8, 9, 10, 34
YELLOW_ORB, PINK_ORB, BLUE_ORB, GREEN_ORB, BLACK_ORB, RED_ORB = 11, 12, 13, 29, 32, 35
SPEED_PORTAL, BREAKABLE = 20, 21
"""These two are never published."""
KINDS = 36

MODE_PORTALS = (CUBE_PORTAL, SHIP_PORTAL, BALL_PORTAL, UFO_PORTAL, WAVE_PORTAL)
"""By mode."""
LASTING = (SOLID, HAZARD, SLOPE)
"""Every other kind acts once in an attempt."""
PADS = (YELLOW_PAD, PINK_PAD, BLUE_PAD, RED_PAD)
ORBS = (YELLOW_ORB, PINK_ORB, BLUE_ORB, GREEN_ORB, BLACK_ORB, RED_ORB)

BOX, DISC, WEDGE = range(3)


class Shape(NamedTuple):
    kind: int
    width: float
    height: float
    outline: int = BOX
    gear: int = 0
    """Of a speed portal."""


def _shapes(kind: int, outline: int, ids_by_size: Mapping[Any, str]) -> dict[int, Shape]:
    return {
        id: Shape(kind, width, height, outline)
        for (width, height), ids in ids_by_size.items()
        for id in parse_ids(ids)
    }


_SAWS = {(2 * radius, 2 * radius): ids for radius, ids in hitboxes.SAWS_BY_RADIUS.items()}

SHAPES = {
    **_shapes(SOLID, BOX, hitboxes.BLOCKS),
    **_shapes(HAZARD, BOX, hitboxes.SPIKES),
    **_shapes(HAZARD, DISC, _SAWS),
    **_shapes(SLOPE, WEDGE, hitboxes.SLOPES),
    **_shapes(HAZARD, WEDGE, hitboxes.SPIKED_SLOPES),
    143: Shape(BREAKABLE, 30, 30),
    35: Shape(YELLOW_PAD, 25, 4),
    140: Shape(PINK_PAD, 25, 5),
    67: Shape(BLUE_PAD, 25, 6),
    1332: Shape(RED_PAD, 29, 7),
    36: Shape(YELLOW_ORB, 36, 36),
    141: Shape(PINK_ORB, 36, 36),
    84: Shape(BLUE_ORB, 36, 36),
    1022: Shape(GREEN_ORB, 36, 36),
    1330: Shape(BLACK_ORB, 36, 36),
    1333: Shape(RED_ORB, 36, 36),
    10: Shape(UPRIGHT_PORTAL, 25, 75),
    11: Shape(INVERTED_PORTAL, 25, 75),
    12: Shape(CUBE_PORTAL, 34, 86),
    13: Shape(SHIP_PORTAL, 34, 86),
    47: Shape(BALL_PORTAL, 34, 86),
    111: Shape(UFO_PORTAL, 34, 86),
    660: Shape(WAVE_PORTAL, 34, 86),
    99: Shape(FULL_SIZE_PORTAL, 31, 90),
    101: Shape(MINI_PORTAL, 31, 90),
    200: Shape(SPEED_PORTAL, 35, 44, gear=0),
    201: Shape(SPEED_PORTAL, 33, 56, gear=1),
    202: Shape(SPEED_PORTAL, 51, 56, gear=2),
    203: Shape(SPEED_PORTAL, 65, 56, gear=3),
    1334: Shape(SPEED_PORTAL, 69, 56, gear=4),
}
"""By the id that level files use."""

_FIRST_SIZES = {
    9: (9, 11),
    39: (6, 6),
    103: (4, 8),
    **dict.fromkeys((67, 140), (25, 4)),
    **dict.fromkeys((10, 11, 200, 201, 202, 203), (34, 86)),
}
_FIRST_SHAPES = {id: SHAPES[id] for id in parse_ids("1-4 6-8 12-13 35-36 40 62 65-66 68 84 141")}
_FIRST_SHAPES |= {id: SHAPES[id]._replace(width=w, height=h) for id, (w, h) in _FIRST_SIZES.items()}

RULES = 2
SHAPES_BY_RULES = {1: _FIRST_SHAPES, RULES: SHAPES}
"""By `env.rules`."""
