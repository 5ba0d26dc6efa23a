"""What the policy sees, made from frames alone, so that one policy plays simulated and live games.

The level is seen from the player, and turned over under inverted gravity. Trained policies
depend on every number here: a change needs a new setting, not an edit.
"""

import numpy as np

from onstage_envs.tasks.dash import frames as f
from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.physics import (
    GRAVITY,
    HALF,
    SHIP_STRONGEST,
    Record,
    corridor_floor,
)
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import EnvSpec

# Two grids hold the share of each cell that is solid, and that would kill the player's centre.
# Cells are smallest where timing is decided.
_X_EDGES = np.array([-30.0, -10, 10, 25, 40, 55, 70, 90, 110, 135, 160, 190, 225, 270, 330])
_Y_EDGES = np.array([-240.0, -135, -90, -60, -35, -15, 0, 15, 35, 60, 90, 135, 240])
_COLUMNS, _ROWS = len(_X_EDGES) - 1, len(_Y_EDGES) - 1
_GRID = _COLUMNS * _ROWS
SIGHT = _X_EDGES[-1] + 20

# The nearest pad, the nearest portal and the two nearest orbs each have a slot: x, y and kind.
_SLOT_X = np.array([-35.0, 0, 25, 50, 80, 120, 170, 240, SIGHT])
_SLOT_Y = np.array([-200.0, -80, -35, 0, 35, 80, 200])
_SLOT = len(_SLOT_X) + len(_SLOT_Y) + 4
_SLOTS_AT = 2 * _GRID

_VY = np.array([-810.0, -550, -350, -200, -70, 70, 200, 350, 600, 864])
_DX = np.array(o.SPEEDS) / o.TICKS_PER_SECOND
_VY_AT = _SLOTS_AT + 4 * _SLOT
_DX_AT = _VY_AT + len(_VY)
_FLAGS_AT = _DX_AT + len(_DX)

# Position is shown on three dials: (marks, units between them). No two places less than 100,000
# units apart read alike, so on one level a policy can learn the exact moment for each press.
_DIALS = np.array([(29, 7.79), (31, 23.37), (37, 179.17)])
_DIALS_AT = _FLAGS_AT + 6
SIZE = _DIALS_AT + int(_DIALS[:, 0].sum())

_HALF_SIZES = np.zeros((max(o.SHAPES) + 1, 2))
for _id, _shape in o.SHAPES.items():
    _HALF_SIZES[_id] = _shape.width / 2, _shape.height / 2

_PORTAL_ACROSS, _PORTAL_ALONG = (_HALF_SIZES[13] + HALF).tolist()
PORTAL_REACH = _PORTAL_ALONG + 1
"""A ship portal that is further ahead than this is not touched, however it is turned."""

SENSE = np.dtype(
    [
        *[(name, "f8") for name in ("y", "vy", "floor")],
        *[(name, "?") for name in ("ship", "inverted", "held", "armed")],
    ],
    align=True,
)
"""State that frames don't hold, inferred from the frames so far. Zero at an attempt's start."""


def make_spec(frame_stack: int) -> EnvSpec:
    return EnvSpec(
        observations={"policy": Space(kind="box", shape=(frame_stack * SIZE,))},
        action=Space(kind="discrete", dtype="int64", counts=(2,), starts=(0,)),
    )


@compiled
def _follow_corridor(sense: Record, frame: Array, filled: int) -> None:
    """Infers the ship's corridor, which is not published, from the last portal entered."""
    y = frame[f.Y] - f.Y_OFFSET
    for at in range(f.HEADER, filled, f.PER_OBJECT):
        dx, dy, kind, id = frame[at], frame[at + 1], frame[at + 2], frame[at + 3]
        if not id > 0 or abs(dx) > PORTAL_REACH:
            break
        if kind != o.SHIP_PORTAL:
            continue
        if sense.ship:
            was_inside = _is_in_portal(dx + frame[f.DX], dy + y - sense.y)
            entered = _is_in_portal(dx, dy) and not was_inside
        else:  # The mode has changed, so a portal was touched, though it may be lying on its side.
            entered = abs(dy) < PORTAL_REACH
        if entered:
            sense.floor = corridor_floor(y + dy)


@compiled
def _is_in_portal(dx: float, dy: float) -> bool:
    return bool(abs(dx) < _PORTAL_ACROSS and abs(dy) < _PORTAL_ALONG)


@compiled
def follow(sense: Record, frame: Array, filled: int, held: bool) -> None:
    """Updates `sense`. Call on every tick. Gravity is inferred from the change in vy."""
    vy, ship = frame[f.VY] * f.VY_UNIT, frame[f.MODE] == 1
    if ship:
        _follow_corridor(sense, frame, filled)
    else:
        sense.floor = 0.0
    sense.y, sense.ship = frame[f.Y] - f.Y_OFFSET, ship
    change, was_inverted = vy - sense.vy, sense.inverted
    kicked = abs(change) > 1.2 * (SHIP_STRONGEST if ship else GRAVITY) / o.TICKS_PER_SECOND
    if not kicked and abs(change) > 1 and vy != 0:
        sense.inverted = (change > 0) != (ship and held)
    spent = kicked or frame[f.GROUNDED] != 0 or sense.inverted != was_inverted
    sense.armed = held and (sense.armed or not sense.held) and not spent
    sense.vy, sense.held = vy, held


@compiled
def _cover(out: Array, grid: int, left: float, right: float, low: float, high: float) -> None:
    """Adds the share of each cell that a rectangle covers to the grid at `out[grid:]`."""
    first = 0
    while first < _COLUMNS and _X_EDGES[first + 1] <= left:
        first += 1
    for row in range(_ROWS):
        bottom, top = _Y_EDGES[row], _Y_EDGES[row + 1]
        if bottom >= high:
            break
        if top > low:
            share = (min(high, top) - max(low, bottom)) / (top - bottom)
            for column in range(first, _COLUMNS):
                near, far = _X_EDGES[column], _X_EDGES[column + 1]
                if near >= right:
                    break
                cell = grid + row * _COLUMNS + column
                covered = share * (min(right, far) - max(left, near)) / (far - near)
                out[cell] = min(1.0, out[cell] + covered)


@compiled
def _two_hot(out: Array, at: int, knots: Array, value: float) -> None:
    """Splits a weight of 1 between the two knots around `value`."""
    i = 0
    while i < len(knots) - 2 and value > knots[i + 1]:
        i += 1
    share = min(max((value - knots[i]) / (knots[i + 1] - knots[i]), 0.0), 1.0)
    out[at + i], out[at + i + 1] = 1 - share, share


@compiled
def observe(sense: Record, frame: Array, filled: int, position: bool, out: Array) -> None:
    """Writes [SIZE] numbers to the start of `out`, from `frame[:filled]`."""
    for i in range(SIZE):
        out[i] = 0.0
    up = -1.0 if sense.inverted else 1.0
    y, ship = frame[f.Y] - f.Y_OFFSET, frame[f.MODE] == 1
    for side in range(1 + ship):  # The floor and the ceiling look like rows of blocks.
        middle = up * (sense.floor + (o.CORRIDOR + HALF if side else -HALF) - y)
        _cover(out, 0, -SIGHT, SIGHT, middle - HALF, middle + HALF)

    taken = 0  # A bit for each slot that is filled: portal, pad, first orb, second orb.
    for at in range(f.HEADER, filled, f.PER_OBJECT):
        dx, dy, kind, id = np.float64(frame[at]), up * frame[at + 1], frame[at + 2], frame[at + 3]
        if not id > 0 or dx > SIGHT:
            break
        if kind == o.SOLID or kind == o.HAZARD:
            deadly = kind == o.HAZARD
            known = id < len(_HALF_SIZES) and _HALF_SIZES[int(id), 0] > 0
            fallback_id = 8 if deadly else 1  # An ordinary spike, or an ordinary block.
            shape_id = int(id) if known else fallback_id
            width = _HALF_SIZES[shape_id, 0] * abs(frame[at + 4]) + HALF * deadly
            height = _HALF_SIZES[shape_id, 1] * abs(frame[at + 5]) + HALF * deadly
            _cover(out, _GRID * deadly, dx - width, dx + width, dy - height, dy + height)
        elif dx > _SLOT_X[0] and o.INVERTED_PORTAL <= kind <= o.BLUE_ORB and kind != 7:
            if kind >= o.YELLOW_ORB:
                slot, variety = 2 + (taken >> 2 & 1), int(kind) - o.YELLOW_ORB
            elif kind >= o.YELLOW_PAD:
                slot, variety = 1, int(kind) - o.YELLOW_PAD
            else:
                slot, variety = 0, int(kind) - o.INVERTED_PORTAL
            if not taken >> slot & 1:
                taken |= 1 << slot
                start = _SLOTS_AT + slot * _SLOT
                _two_hot(out, start, _SLOT_X, dx)
                _two_hot(out, start + len(_SLOT_X), _SLOT_Y, dy)
                out[start + len(_SLOT_X) + len(_SLOT_Y) + variety] = 1.0

    _two_hot(out, _VY_AT, _VY, up * sense.vy)
    _two_hot(out, _DX_AT, _DX, np.float64(frame[f.DX]))
    out[_FLAGS_AT] = frame[f.GROUNDED]
    out[_FLAGS_AT + 1] = ship
    out[_FLAGS_AT + 2] = not ship
    out[_FLAGS_AT + 3] = sense.inverted
    out[_FLAGS_AT + 4] = sense.held
    out[_FLAGS_AT + 5] = sense.armed
    at = _DIALS_AT
    for dial in range(len(_DIALS) * position):
        marks, turn = int(_DIALS[dial, 0]), max(0.0, frame[f.X]) / _DIALS[dial, 1]
        out[at + int(turn) % marks] = 2 * (1 - turn % 1)
        out[at + (int(turn) + 1) % marks] = 2 * (turn % 1)
        at += marks


def stack_onto(obs: Array, before: Array, fresh: Array) -> None:
    """Fills in the older frames of [B, stack x SIZE] `obs`. A `fresh` attempt repeats its first."""
    if obs.shape[1] > SIZE:
        obs[:, SIZE:] = before[:, :-SIZE]
        obs[fresh] = np.tile(obs[fresh, :SIZE], obs.shape[1] // SIZE)
