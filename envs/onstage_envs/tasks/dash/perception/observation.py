"""The observation. The level is seen from the player, and turned over under inverted gravity.

Trained policies depend on every number here: a change needs a new setting, not an edit.
"""

from typing import NamedTuple

import numpy as np

from onstage_envs.tasks.dash import frames as f
from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.state import HALF, Record, half_size
from onstage_protos.data.spaces import Array

# Two grids hold the share of each cell that is solid, and that would kill the player's centre.
# Cells are smallest where timing is decided.
_X_EDGES = np.array([-30.0, -10, 10, 25, 40, 55, 70, 90, 110, 135, 160, 190, 225, 270, 330])
_Y_EDGES = np.array([-240.0, -135, -90, -60, -35, -15, 0, 15, 35, 60, 90, 135, 240])
_COLUMNS, _ROWS = len(_X_EDGES) - 1, len(_Y_EDGES) - 1
_GRID = _COLUMNS * _ROWS
SIGHT = _X_EDGES[-1] + 20

# The nearest few portals, pads and orbs each have a slot: x, y, and four marks for the kind.
_SLOT_X = np.array([-35.0, 0, 25, 50, 80, 120, 170, 240, SIGHT])
_SLOT_Y = np.array([-200.0, -80, -35, 0, 35, 80, 200])
_MARKS_AT = len(_SLOT_X) + len(_SLOT_Y)
_SLOT = _MARKS_AT + 4

_VY = np.array([-810.0, -550, -350, -200, -70, 70, 200, 350, 600, 864])
_SPEEDS = np.array(o.SPEEDS[:4])
_VY_AT = 2 * _GRID + 4 * _SLOT
_SPEED_AT = _VY_AT + len(_VY)
_FLAGS_AT = _SPEED_AT + len(_SPEEDS)
_LATER_AT = _FLAGS_AT + 6
"""`env.rules=1` has nothing from here on but the dials."""
_LATER_FLAGS_AT = _LATER_AT + 2 * _SLOT
_END = _LATER_FLAGS_AT + 8

_SLOTS_AT = np.array([*range(2 * _GRID, _VY_AT, _SLOT), _LATER_AT, _LATER_AT + _SLOT])
_PORTAL_SLOTS, _PAD_SLOTS, _ORB_SLOTS, _LATER_PORTAL_SLOTS = 0b1, 0b100010, 0b1100, 0b10000
_SLOTS_OF = np.zeros(o.KINDS, int)
_MARKS = np.zeros((o.KINDS, 4))
for _slots, _kinds in {
    _PORTAL_SLOTS: (o.INVERTED_PORTAL, o.UPRIGHT_PORTAL, o.SHIP_PORTAL, o.CUBE_PORTAL),
    _PAD_SLOTS: o.PADS,
    _ORB_SLOTS: (o.YELLOW_ORB, o.PINK_ORB, o.BLUE_ORB, o.RED_ORB),
    _LATER_PORTAL_SLOTS: (o.BALL_PORTAL, o.UFO_PORTAL, o.WAVE_PORTAL, o.MINI_PORTAL),
}.items():
    _SLOTS_OF[list(_kinds)], _MARKS[list(_kinds)] = _slots, np.eye(4)
_SLOTS_OF[o.GREEN_ORB], _MARKS[o.GREEN_ORB] = _ORB_SLOTS, (1, 0, 1, 0)
_SLOTS_OF[o.BLACK_ORB], _MARKS[o.BLACK_ORB] = _ORB_SLOTS, (0, 0, 0, -1)
_SLOTS_OF[o.FULL_SIZE_PORTAL], _MARKS[o.FULL_SIZE_PORTAL] = _LATER_PORTAL_SLOTS, (0, 0, 0, -1)

# Position is shown on three dials: (marks, units between them). No two places less than 100,000
# units apart read alike, so on one level a policy can learn the exact moment for each press.
_DIALS = np.array([(29, 7.79), (31, 23.37), (37, 179.17)])

# By rules and id: half the width, half the height, and the outline.
_SHAPES = np.zeros((o.RULES + 1, max(o.SHAPES) + 1, 3))
for _rules, _shapes in o.SHAPES_BY_RULES.items():
    for _id, _shape in _shapes.items():
        _SHAPES[_rules, _id] = _shape.width / 2, _shape.height / 2, _shape.outline


class View(NamedTuple):
    """The settings that decide what is in an observation."""

    rules: int
    position: bool

    @property
    def size(self) -> int:
        dials = int(_DIALS[:, 0].sum())
        return _LATER_AT + dials if self.rules == 1 else _END + dials * self.position


@compiled
def _cover(
    out: Array, grid: int, x: float, y: float, width: float, height: float, weight: float
) -> None:
    """Adds the share of each cell that a rectangle covers to the grid at `out[grid:]`.

    `width` and `height` are half the rectangle's.
    """
    left, right, low, high = x - width, x + width, y - height, y + height
    first = 0
    while first < _COLUMNS and _X_EDGES[first + 1] <= left:
        first += 1
    for row in range(_ROWS):
        bottom, top = _Y_EDGES[row], _Y_EDGES[row + 1]
        if bottom >= high:
            break
        if top > low:
            share = weight * (min(high, top) - max(low, bottom)) / (top - bottom)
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
def _see_objects(sense: Record, frame: Array, filled: int, rules: int, out: Array) -> None:
    up, half = -1.0 if sense.inverted else 1.0, half_size(sense.mode, sense.mini)
    free_slots = 0b1111 if rules == 1 else 0b111111
    for at in range(f.HEADER, filled, f.PER_OBJECT):
        dx, dy = np.float64(frame[at]), up * frame[at + 1]
        kind, id = int(frame[at + 2]), int(frame[at + 3])
        if id <= 0 or dx > SIGHT:
            break
        if kind in o.LASTING:
            if id >= _SHAPES.shape[1] or not _SHAPES[rules, id, 0]:
                id = 8 if kind == o.HAZARD else 1  # An ordinary spike, or an ordinary block.
            width = _SHAPES[rules, id, 0] * abs(frame[at + 4])
            height = _SHAPES[rules, id, 1] * abs(frame[at + 5])
            # Frames don't say which way a slope faces, so it half fills its box.
            weight = 0.5 if _SHAPES[rules, id, 2] == o.WEDGE else 1.0
            if kind != o.HAZARD:
                _cover(out, 0, dx, dy, width, height, weight)
            elif _SHAPES[rules, id, 2] == o.DISC:
                width = height = max(width, height)
                middle, flank = width / 2 + half, width / 4
                _cover(out, _GRID, dx, dy, middle, height + half, 1.0)
                for x in (dx - middle - flank, dx + middle + flank):
                    _cover(out, _GRID, x, dy, flank, 0.6 * height + half, 1.0)
            else:
                _cover(out, _GRID, dx, dy, width + half, height + half, weight)
        elif dx > _SLOT_X[0] and 0 <= kind < o.KINDS:
            for slot in range(len(_SLOTS_AT)):
                if 1 << slot & free_slots & _SLOTS_OF[kind]:
                    free_slots -= 1 << slot
                    start = _SLOTS_AT[slot]
                    _two_hot(out, start, _SLOT_X, dx)
                    _two_hot(out, start + len(_SLOT_X), _SLOT_Y, dy)
                    for mark in range(4):
                        out[start + _MARKS_AT + mark] = _MARKS[kind, mark]
                    break


@compiled
def observe(
    sense: Record, frame: Array, filled: int, rules: int, position: bool, out: Array
) -> None:
    """Writes one observation, from `frame[:filled]`, to the start of `out`, which holds zeros."""
    up = -1.0 if sense.inverted else 1.0
    y, mode = frame[f.Y] - f.Y_OFFSET, sense.mode
    # The floor and the ceiling look like rows of blocks.
    for middle in (sense.floor - HALF, sense.floor + o.CORRIDORS[mode] + HALF):
        _cover(out, 0, 0.0, up * (middle - y), SIGHT, HALF, 1.0)
    _see_objects(sense, frame, filled, rules, out)

    _two_hot(out, _VY_AT, _VY, up * sense.vy)
    _two_hot(out, _SPEED_AT, _SPEEDS, sense.speed)
    out[_FLAGS_AT] = frame[f.GROUNDED]
    out[_FLAGS_AT + 1] = mode == o.SHIP
    out[_FLAGS_AT + 2] = mode == o.CUBE
    out[_FLAGS_AT + 3] = sense.inverted
    out[_FLAGS_AT + 4] = sense.held
    out[_FLAGS_AT + 5] = sense.armed
    if rules > 1:
        at, tick = _LATER_FLAGS_AT, o.SUBSTEPS_PER_TICK
        out[at], out[at + 1], out[at + 2] = mode == o.BALL, mode == o.UFO, mode == o.WAVE
        out[at + 3], out[at + 4] = sense.mini, sense.clock.gear == len(_SPEEDS)
        # How much later than at 120 frames a second this answer will be felt, and the next one.
        frame_length = max(sense.clock.frame, 1.0)
        next_step = frame_length * max(1.0, np.rint(sense.wait / frame_length))
        out[at + 5] = min((frame_length - tick) / tick, 3.0)
        out[at + 6] = min((next_step - sense.step) / tick, 3.0)
        out[at + 7] = sense.armed and not frame[f.GROUNDED]

    at = _LATER_AT if rules == 1 else _END
    for dial in range(len(_DIALS) * position):
        marks, turn = int(_DIALS[dial, 0]), max(0.0, frame[f.X]) / _DIALS[dial, 1]
        out[at + int(turn) % marks] = 2 * (1 - turn % 1)
        out[at + (int(turn) + 1) % marks] = 2 * (turn % 1)
        at += marks


def stack_onto(obs: Array, before: Array, fresh: Array, size: int) -> None:
    """Fills in the older frames of [B, stack x size] `obs`. A `fresh` attempt repeats its first."""
    if obs.shape[1] > size:
        obs[:, size:] = before[:, :-size]
        obs[fresh] = np.tile(obs[fresh, :size], obs.shape[1] // size)
