"""A level and its player, as the records that the kernels work on."""

import functools
import math
from typing import Any

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.levels.level import TRIGGERS_IN_REACH, Level, Placed
from onstage_protos.data.spaces import Array

Record = Any
"""One element of a structured array, which a kernel changes in place."""

DT = 1 / o.SUBSTEPS_PER_SECOND
HALF = 15.0
"""Half the side of a full-sized player's square."""
INNER_HALF = 4.5
"""Half the side of the square in the player's middle, which a block must not touch."""
NEVER = 1000
"""A count of substeps that is longer than any that matters."""

_SKY = 150.0

OBJECT = np.dtype(
    [
        *[(name, "f8") for name in ("x", "y")],
        ("bit", "i8"),  # Its bit in a player's `spent`. Objects far apart may share a bit.
        *[(name, "f8") for name in ("half_width", "half_height")],  # Of the upright box around it.
        *[(name, "i4") for name in ("kind", "outline", "id", "gear")],
        ("side", "f8"),  # 1 if a slope or a pad faces up, and -1 if it faces down.
        ("gradient", "f8"),  # Of a slope's face.
        # A tilted box has these half sides of its own, turned anticlockwise by this angle.
        *[(name, "f8") for name in ("own_half_width", "own_half_height", "cos", "sin")],
        *[(name, "f4") for name in ("scale_x", "scale_y")],
    ],
    align=True,
)

PLAYER = np.dtype(
    [
        *[(name, "f8") for name in ("x", "y", "vy", "dx")],
        ("up", "f8"),  # 1, or -1 under inverted gravity.
        ("floor", "f8"),  # Of its corridor. A cube's is the ground, at 0.
        ("length", "f8"),
        ("sky", "f8"),  # An inverted cube that falls past this can meet nothing more, and dies.
        ("reach", "f8"),  # No object whose centre is further ahead or behind can be touched.
        *[(name, "f8") for name in ("gravity_scale", "jump_scale", "speed_scale")],
        ("climb", "f8"),  # The gradient that it stands on, above 0 for uphill.
        # The block that a cube last stood on, and how far past its centre the cube was.
        *[(name, "f8") for name in ("stair_x", "stair_y", "stair_offset")],
        ("spent", "i8"),  # The objects within reach that act once, and have.
        *[(name, "i4") for name in ("begin", "end")],  # Its level is objects[begin:end].
        ("near", "i4"),  # The first object that is not out of reach behind it.
        ("climbed", "i4"),  # Substeps that it has been on slopes for.
        ("off_edge", "i4"),  # Substeps since it ran off an edge, or NEVER.
        *[(name, "i1") for name in ("mode", "gear", "rules")],
        ("armed", "?"),  # The button is held, and this press has not been used yet.
        *[(name, "?") for name in ("mini", "grounded", "on_stair", "held", "dead", "done")],
    ],
    align=True,
)


@compiled
def half_size(mode: int, mini: bool) -> float:
    """Half the side of the player's square."""
    return (5.0 if mode == o.WAVE else HALF) * (0.6 if mini else 1.0)


@compiled
def speed_of(player: Record) -> float:
    return o.SPEEDS[player.gear] * player.speed_scale


@compiled
def corridor_floor(mode: int, portal_y: float) -> float:
    """A corridor is centred on its portal, lowered onto the grid, and above the ground."""
    # The small margin keeps a height that has been through float32 on the same row of the grid.
    rows = math.floor((portal_y + 0.01 - o.CORRIDORS[mode] / 2) / o.BLOCK)
    return max(0.0, rows * o.BLOCK)


def lay_out(level: Level, begin: int = 0) -> tuple[Array, Array]:
    """Returns the level's objects, and a [1] array with a player at the start.

    The player expects to find the objects at index `begin` of the array that `play` is given.
    """
    rows, triggers, shapes = [], 0, level.shapes
    for placed in level.in_play:
        bit = 0
        if shapes[placed.id].kind not in o.LASTING:
            bit = 1 << (triggers % TRIGGERS_IN_REACH)
            triggers += 1
        rows.append((placed.x, placed.y, bit, *_pose(level.rules, placed.id, *placed[3:])))
    objects = np.array(rows, OBJECT)
    player = np.zeros(1, PLAYER)
    start = {
        "y": HALF,
        "up": -1 if level.inverted else 1,
        "length": level.length,
        "sky": (objects["y"] + objects["half_height"]).max(initial=o.CORRIDORS[o.SHIP]) + _SKY,
        "reach": level.reach,
        "gravity_scale": 1,
        "jump_scale": 1,
        "speed_scale": 1,
        "begin": begin,
        "end": begin + len(objects),
        "near": begin,
        "off_edge": NEVER,
        "mode": level.mode,
        "gear": level.gear,
        "rules": level.rules,
        "mini": level.mini,
        "grounded": not level.inverted,
    }
    for name, value in start.items():
        player[name] = value
    return objects, player


@functools.lru_cache(4096)
def _pose(rules: int, id: int, *turn_and_scale: Any) -> tuple[float, ...]:
    """An OBJECT's fields after `bit`. The game scales and flips first, and then turns clockwise."""
    placed, shape = Placed(id, 0, 0, *turn_and_scale), o.SHAPES_BY_RULES[rules][id]
    own_width, own_height = shape.width * placed.scale_x / 2, shape.height * placed.scale_y / 2
    rotation = placed.rotation
    if shape.outline == o.DISC:
        own_width = own_height = max(own_width, own_height)
        rotation = 0
    elif rules == 1:
        rotation = 90 * round(rotation / 90)
    elif rotation % 90 and (shape.outline == o.WEDGE or shape.kind in (o.SOLID, o.BREAKABLE)):
        rotation = 0  # What can be stood on turns only by quarter turns.
    cos = round(math.cos(math.radians(rotation)), 12)
    sin = round(-math.sin(math.radians(rotation)), 12)
    width = abs(cos) * own_width + abs(sin) * own_height
    height = abs(sin) * own_width + abs(cos) * own_height

    side, gradient = -1.0 if placed.faces_down else 1.0, 0.0
    if shape.outline == o.WEDGE:
        # The corner with the right angle, which is at the bottom right of a plain slope.
        across, up = -1.0 if placed.mirrored else 1.0, 1.0 if placed.flipped else -1.0
        across, up = across * cos - up * sin, across * sin + up * cos
        side, gradient = -up, -up * across * height / width
    return (
        *(width, height, shape.kind, shape.outline, id, shape.gear, side, gradient),
        *(own_width, own_height, cos, sin, placed.scale_x, placed.scale_y),
    )
