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
"""Of the player's side."""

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
        ("bit", "i8"),  # Its place in a player's `spent`, which objects far apart share.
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
        ("armed", "?"),  # A press that has set nothing off yet is still held.
        *[(name, "?") for name in ("ship", "grounded", "held", "dead", "done")],
    ],
    align=True,
)


def lay_out(level: Level, begin: int = 0) -> tuple[Array, Array]:
    """The level's objects, and [1] player at its start, for whom they will be from `begin` on."""
    rows, triggers = [], 0
    for placed in level.in_play:
        kind, width, height, value = o.SHAPES[placed.id]
        if round(placed.rotation / 90) % 2:
            width, height = height, width
        if kind == o.BLUE_PAD:
            value = -1.0 if placed.faces_down else 1.0
        bit = 0 if kind in (o.SOLID, o.HAZARD) else 1 << triggers % 63
        triggers += bool(bit)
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
def _accelerate(p: Record) -> None:
    rising = p.vy * p.up
    if p.ship:
        if p.held:
            rising += (SHIP_STRONGEST if rising < _SHIP_KNEE else 1118.0) * _DT
        else:
            rising -= (1341.0 if rising > _SHIP_KNEE else 894.0) * _DT
        rising = min(max(rising, -_SHIP_DIVE), _SHIP_CLIMB)
    else:
        if p.held and p.grounded:
            rising = _JUMP
        rising = max(rising - GRAVITY * _DT, -_FASTEST_FALL)
    p.vy = rising * p.up


@compiled
def _rest_against(p: Record, surface: float, side: float) -> None:
    """`side` is 1 for a player above the surface, and -1 for one below it."""
    p.y = surface + side * HALF
    if p.vy * side <= 0:
        p.vy = 0.0
        p.grounded = p.grounded or side == p.up


@compiled
def _set_off(p: Record, thing: Record) -> None:
    kind = thing.kind
    if kind == o.BLUE_PAD and thing.value != p.up:  # It acts only on a player who falls onto it.
        return
    if kind >= o.YELLOW_ORB:
        if not p.armed:
            return
        p.armed = False
    p.spent |= thing.bit
    up = p.up
    if kind == o.BLUE_PAD or kind == o.BLUE_ORB:
        p.up = -up
    elif kind >= o.YELLOW_PAD:
        p.vy, p.grounded = thing.value * up, False
    elif kind == o.SPEED_PORTAL:
        p.speed = thing.value
    elif kind <= o.UPRIGHT_PORTAL:
        p.up = 1.0 if kind == o.UPRIGHT_PORTAL else -1.0
    else:
        if p.ship != (kind == o.SHIP_PORTAL):
            p.ship = not p.ship
            p.vy /= 2
        p.floor = corridor_floor(thing.y) if p.ship else 0.0
    p.grounded = p.grounded and p.up == up


@compiled
def _touches(p: Record, thing: Record, half: float) -> bool:
    # Resting on a surface must not count as being inside it, whatever the rounding.
    across = abs(thing.x - p.x) < thing.half_width + half
    return across and abs(thing.y - p.y) < thing.half_height + half - 1e-9


@compiled
def tick(p: Record, objects: Array, held: bool) -> None:
    """Does nothing to a player who is dead or done."""
    p.armed = held and (p.armed or not p.held)
    p.held = held
    x = p.x
    for _ in range(_SUBSTEPS):
        if p.dead or p.done:
            break
        took_off = p.grounded
        _accelerate(p)
        p.x += p.speed * _DT
        p.y += p.vy * _DT
        p.grounded = False
        if p.y <= p.floor + HALF:
            _rest_against(p, p.floor, 1.0)
        if p.ship and p.y >= p.floor + o.CORRIDOR - HALF:
            _rest_against(p, p.floor + o.CORRIDOR, -1.0)

        while p.near < p.end and objects[p.near].x < p.x - _REACH:
            p.spent &= ~objects[p.near].bit
            p.near += 1
        far = p.near
        while far < p.end and objects[far].x < p.x + _REACH:
            thing = objects[far]
            far += 1
            if thing.kind == o.SOLID and _touches(p, thing, HALF):
                side = 1.0 if p.y > thing.y else -1.0
                surface = thing.y + side * thing.half_height
                sunk = HALF - (p.y - surface) * side
                if (p.ship or side == p.up) and p.vy * side <= 0 and sunk <= _LEDGE:
                    _rest_against(p, surface, side)
        for i in range(p.near, far):  # Only now is it known where the player has ended up.
            thing = objects[i]
            if _touches(p, thing, _INNER_HALF if thing.kind == o.SOLID else HALF):
                if not thing.bit:
                    p.dead = True
                elif not p.spent & thing.bit:
                    _set_off(p, thing)

        p.armed = p.armed and not took_off
        p.done = p.x >= p.length
        p.dead = (p.dead or (p.up < 0 and p.y > p.sky)) and not p.done
    p.dx = p.x - x


@compiled
def is_novel(p: Record, button: int, grain: float, seen: Array) -> bool:
    """Whether the hash table `seen` lacked a state within about `grain` units. It has one now."""
    key, flags = 0, p.ship + 2 * p.grounded + 4 * (p.up < 0) + 8 * button + 32 * int(p.floor)
    for part in (int(p.x), int(p.y / grain), int(p.vy / grain / 8), int(p.speed), flags, p.spent):
        key = (key ^ part) * 0x2545F4914F6CDD1D
        key ^= key >> 29
    novel = seen[key % len(seen)] != key
    seen[key % len(seen)] = key
    return novel
