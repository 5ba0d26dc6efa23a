"""The things that levels are made of. Lengths are in units, 30 to a block."""

from typing import NamedTuple

BLOCK = 30.0
CORRIDOR = 300.0
"""From a ship's floor to its ceiling."""
SPEEDS = (251.16, 311.58, 387.42, 468.0)
TICKS_PER_SECOND = 120

# What an object does. The numbers are the ones that a live instance publishes.
SOLID, HAZARD = 0, 2
INVERTED_PORTAL, UPRIGHT_PORTAL, SHIP_PORTAL, CUBE_PORTAL = 3, 4, 5, 6
YELLOW_PAD, PINK_PAD, BLUE_PAD = 8, 9, 10
YELLOW_ORB, PINK_ORB, BLUE_ORB = 11, 12, 13
SPEED_PORTAL = -1
"""Never published."""


class Shape(NamedTuple):
    kind: int
    width: float
    height: float
    value: float = 0.0
    """The vertical speed that a pad or an orb gives, or the speed that a portal sets."""


SLAB_ID, BLUE_PAD_ID = 40, 67

SHAPES = {
    **dict.fromkeys((1, 2, 3, 4, 6, 7), Shape(SOLID, 30, 30)),
    SLAB_ID: Shape(SOLID, 30, 14),
    **dict.fromkeys((62, 65, 66, 68), Shape(SOLID, 30, 16)),
    8: Shape(HAZARD, 6, 12),
    9: Shape(HAZARD, 9, 11),
    39: Shape(HAZARD, 6, 6),
    103: Shape(HAZARD, 4, 8),
    35: Shape(YELLOW_PAD, 25, 4, 864.0),
    140: Shape(PINK_PAD, 25, 4, 561.6),
    BLUE_PAD_ID: Shape(BLUE_PAD, 25, 4),
    36: Shape(YELLOW_ORB, 36, 36, 603.72),
    141: Shape(PINK_ORB, 36, 36, 434.7),
    84: Shape(BLUE_ORB, 36, 36),
    10: Shape(UPRIGHT_PORTAL, 34, 86),
    11: Shape(INVERTED_PORTAL, 34, 86),
    12: Shape(CUBE_PORTAL, 34, 86),
    13: Shape(SHIP_PORTAL, 34, 86),
    **{200 + i: Shape(SPEED_PORTAL, 34, 86, speed) for i, speed in enumerate(SPEEDS)},
}
"""By the id that level files use."""
