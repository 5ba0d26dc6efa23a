"""The rules of the game: one tick of one player.

Speeds and accelerations follow players' measurements of Geometry Dash. The contact rules are
simpler than its own, so the two do not match frame for frame.
"""

import math
from typing import Any

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.levels.level import Level
from onstage_protos.data.spaces import Array

Record = Any
"""One element of a structured array, which a kernel changes in place."""

GRAVITY = 2794.11
SHIP_STRONGEST = 1397.0
HALF = 15.0
"""Half the side of the player's square."""

_SUBSTEPS = 2
_DT = 1 / (o.TICKS_PER_SECOND * _SUBSTEPS)
_JUMP, _FASTEST_FALL = 603.72, 810.0
_SHIP_KNEE, _SHIP_DIVE, _SHIP_CLIMB = 103.49, 345.6, 432.0
_INNER_HALF, _LEDGE = 4.5, 10.0
_REACH = HALF + max(max(shape.width, shape.height) for shape in o.SHAPES.values()) / 2
_SKY = 150.0

OBJECT = np.dtype(
    [
        *[(name, "f8") for name in ("x", "y", "half_width", "half_height", "value")],
        *[(name, "i4") for name in ("kind", "id")],
        ("bit", "i8"),  # Its bit in a player's `spent`. Objects far apart may share a bit.
    ],
    align=True,
)

PLAYER = np.dtype(
    [
        *[(name, "f8") for name in ("x", "y", "vy", "dx", "speed")],
        ("up", "f8"),  # 1, or -1 under inverted gravity.
        ("floor", "f8"),  # Of a ship's corridor. A cube's is the ground, at 0.
        ("length", "f8"),
        ("sky", "f8"),  # An inverted cube that falls past this can meet nothing more, and dies.
        ("begin", "i8"),  # Its level is objects[begin:end].
        ("end", "i8"),
        ("near", "i8"),  # The first object that is not out of reach behind it.
        ("spent", "i8"),  # The pads, orbs and portals within reach that have had their effect.
        ("armed", "?"),  # The button is held, and this press has not been used yet.
        *[(name, "?") for name in ("ship", "grounded", "held", "dead", "done")],
    ],
    align=True,
)


def lay_out(level: Level, begin: int = 0) -> tuple[Array, Array]:
    """Returns the level's objects, and a [1] array with a player at the start.

    The player expects to find the objects at index `begin` of the array that `tick` is given.
    """
    rows, triggers = [], 0
    for placed in level.in_play:
        kind, width, height, value = o.SHAPES[placed.id]
        if round(placed.rotation / 90) % 2:
            width, height = height, width
        if kind == o.BLUE_PAD:
            value = -1.0 if placed.faces_down else 1.0
        bit = 0
        if kind not in (o.SOLID, o.HAZARD):
            bit = 1 << (triggers % 63)
            triggers += 1
        rows.append((placed.x, placed.y, width / 2, height / 2, value, kind, placed.id, bit))
    objects = np.array(rows, OBJECT)
    player = np.zeros(1, PLAYER)
    start = {
        "y": HALF,
        "speed": level.speed,
        "up": 1,
        "length": level.length,
        "sky": objects["y"].max(initial=o.CORRIDOR) + _SKY,
        "begin": begin,
        "end": begin + len(objects),
        "near": begin,
        "ship": level.ship,
        "grounded": True,
    }
    for name, value in start.items():
        player[name] = value
    return objects, player


@compiled
def corridor_floor(portal_y: float) -> float:
    """The corridor is centred on the ship's portal, lowered onto the grid, and above the ground."""
    # The small margin keeps a height that has been through float32 on the same row of the grid.
    rows = math.floor((portal_y + 0.01 - o.CORRIDOR / 2) / o.BLOCK)
    return max(0.0, rows * o.BLOCK)


@compiled
def _accelerate(player: Record) -> None:
    rising = player.vy * player.up
    if player.ship:
        if player.held:
            rising += (SHIP_STRONGEST if rising < _SHIP_KNEE else 1118.0) * _DT
        else:
            rising -= (1341.0 if rising > _SHIP_KNEE else 894.0) * _DT
        rising = min(max(rising, -_SHIP_DIVE), _SHIP_CLIMB)
    else:
        if player.held and player.grounded:
            rising = _JUMP
        rising = max(rising - GRAVITY * _DT, -_FASTEST_FALL)
    player.vy = rising * player.up


@compiled
def _rest_against(player: Record, surface: float, side: float) -> None:
    """`side` is 1 for a player above the surface, and -1 for one below it."""
    player.y = surface + side * HALF
    if player.vy * side <= 0:
        player.vy = 0.0
        player.grounded = player.grounded or side == player.up


@compiled
def _activate(player: Record, thing: Record) -> None:
    kind = thing.kind
    if (
        kind == o.BLUE_PAD and thing.value != player.up
    ):  # It acts only on a player who falls onto it.
        return
    if kind >= o.YELLOW_ORB:
        if not player.armed:
            return
        player.armed = False
    player.spent |= thing.bit
    up = player.up
    if kind == o.BLUE_PAD or kind == o.BLUE_ORB:
        player.up = -up
    elif kind >= o.YELLOW_PAD:
        player.vy, player.grounded = thing.value * up, False
    elif kind == o.SPEED_PORTAL:
        player.speed = thing.value
    elif kind <= o.UPRIGHT_PORTAL:
        player.up = 1.0 if kind == o.UPRIGHT_PORTAL else -1.0
    else:
        if player.ship != (kind == o.SHIP_PORTAL):
            player.ship = not player.ship
            player.vy /= 2
        player.floor = corridor_floor(thing.y) if player.ship else 0.0
    player.grounded = player.grounded and player.up == up


@compiled
def _touches(player: Record, thing: Record, half: float) -> bool:
    # Resting on a surface must not count as being inside it, whatever the rounding.
    across = abs(thing.x - player.x) < thing.half_width + half
    return across and abs(thing.y - player.y) < thing.half_height + half - 1e-9


@compiled
def tick(player: Record, objects: Array, held: bool) -> None:
    """Does nothing to a player who is dead or done."""
    player.armed = held and (player.armed or not player.held)
    player.held = held
    x = player.x
    for _ in range(_SUBSTEPS):
        if player.dead or player.done:
            break
        took_off = player.grounded
        _accelerate(player)
        player.x += player.speed * _DT
        player.y += player.vy * _DT
        player.grounded = False
        if player.y <= player.floor + HALF:
            _rest_against(player, player.floor, 1.0)
        if player.ship and player.y >= player.floor + o.CORRIDOR - HALF:
            _rest_against(player, player.floor + o.CORRIDOR, -1.0)

        while player.near < player.end and objects[player.near].x < player.x - _REACH:
            player.spent &= ~objects[player.near].bit
            player.near += 1
        far = player.near
        while far < player.end and objects[far].x < player.x + _REACH:
            thing = objects[far]
            far += 1
            if thing.kind == o.SOLID and _touches(player, thing, HALF):
                side = 1.0 if player.y > thing.y else -1.0
                surface = thing.y + side * thing.half_height
                sunk = HALF - (player.y - surface) * side
                if (player.ship or side == player.up) and player.vy * side <= 0 and sunk <= _LEDGE:
                    _rest_against(player, surface, side)
        for i in range(player.near, far):  # Only now is it known where the player has ended up.
            thing = objects[i]
            if _touches(player, thing, _INNER_HALF if thing.kind == o.SOLID else HALF):
                if not thing.bit:
                    player.dead = True
                elif not player.spent & thing.bit:
                    _activate(player, thing)

        player.armed = player.armed and not took_off
        player.done = player.x >= player.length
        player.dead = (player.dead or (player.up < 0 and player.y > player.sky)) and not player.done
    player.dx = player.x - x


@compiled
def is_novel(player: Record, button: int, grain: float, seen: Array) -> bool:
    """Whether the hash table `seen` has no state within about `grain` units. Adds this state."""
    key, flags = (
        0,
        player.ship
        + 2 * player.grounded
        + 4 * (player.up < 0)
        + 8 * button
        + 32 * int(player.floor),
    )
    for part in (
        int(player.x),
        int(player.y / grain),
        int(player.vy / grain / 8),
        int(player.speed),
        flags,
        player.spent,
    ):
        key = (key ^ part) * 0x2545F4914F6CDD1D
        key ^= key >> 29
    novel = seen[key % len(seen)] != key
    seen[key % len(seen)] = key
    return novel
