"""Infers what frames leave out: time, gravity, size, the wave, the corridor, and a used press."""

import numpy as np

from onstage_envs.tasks.dash import frames as f
from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.effects import MODE_OF_PORTAL
from onstage_envs.tasks.dash.game.motion import strongest_acceleration
from onstage_envs.tasks.dash.game.state import DT, HALF, Record, corridor_floor, half_size
from onstage_envs.tasks.dash.levels.level import Level
from onstage_envs.tasks.dash.perception.clock import CLOCK, elapsed, start_clock
from onstage_protos.data.spaces import Array

_PORTAL_ACROSS, _PORTAL_ALONG = o.SHAPES[13].width / 2, o.SHAPES[13].height / 2
_SIZE_PORTAL_ACROSS, _SIZE_PORTAL_ALONG = o.SHAPES[101].width / 2, o.SHAPES[101].height / 2
_DOUBT_SUBSTEPS = 1.5
"""A frame among uneven ones may be this much longer than the clock says."""
_SLOWEST_LIMIT = 340.0
PORTAL_REACH = _SIZE_PORTAL_ALONG + HALF + 1
"""A portal that is further ahead than this is not touched, however it is turned."""

SENSE = np.dtype(
    [
        ("clock", CLOCK),
        *[(name, "f8") for name in ("x", "y", "vy", "floor")],
        ("speed", "f8"),
        ("step", "f8"),  # The length of a step, in substeps.
        ("wait", "f8"),  # Substeps until the next decision is due.
        ("mode", "i1"),
        *[(name, "?") for name in ("mini", "inverted", "held", "armed")],
    ],
    align=True,
)


def new_sense(level: Level | None, repeat: int) -> Array:
    """A [1] array, for the start of an attempt. With no level, it expects the usual start."""
    level, sense = level or Level(()), np.zeros(1, SENSE)
    start_clock(sense[0]["clock"], level.gear)
    sense["mode"], sense["mini"], sense["inverted"] = level.mode, level.mini, level.inverted
    sense["speed"] = o.SPEEDS[level.gear]
    sense["step"] = repeat * o.SUBSTEPS_PER_TICK
    sense["wait"] = f.first_decision(repeat) * o.SUBSTEPS_PER_TICK
    return sense


@compiled
def _has_entered(sense: Record, dx: float, dy: float, moved: float, risen: float) -> bool:
    """Frames don't say how a portal is turned, so it counts both upright and on its side."""
    half = half_size(sense.mode, sense.mini)
    across, along = _PORTAL_ACROSS + half, _PORTAL_ALONG + half
    if abs(dx) < across and abs(dy) < along:
        return not (abs(dx + moved) < across and abs(dy + risen) < along)
    return bool(abs(dx) < along and dy * (dy + risen) < 0)


@compiled
def _is_at_size_portal(sense: Record, dx: float, dy: float) -> bool:
    """Nothing confirms a change of size later, so here early is better than never."""
    half = half_size(sense.mode, sense.mini)
    nearer, further = min(abs(dx), abs(dy)), max(abs(dx), abs(dy))
    return nearer < _SIZE_PORTAL_ACROSS + half and further < _SIZE_PORTAL_ALONG + half


@compiled
def _follow_portals(sense: Record, frame: Array, filled: int, moved: float) -> None:
    y, shown = frame[f.Y] - f.Y_OFFSET, int(frame[f.MODE])
    if not o.CUBE <= shown <= o.UFO:
        shown = o.CUBE
    changed = shown != f.shown_mode(sense.mode)
    mode = shown if changed else sense.mode
    for at in range(f.HEADER, filled, f.PER_OBJECT):
        dx, dy, kind, id = frame[at], frame[at + 1], int(frame[at + 2]), frame[at + 3]
        if not id > 0 or abs(dx) > PORTAL_REACH:
            break
        if kind in (o.MINI_PORTAL, o.FULL_SIZE_PORTAL):
            if _is_at_size_portal(sense, dx, dy):
                sense.mini = kind == o.MINI_PORTAL
        elif kind in o.MODE_PORTALS and f.shown_mode(MODE_OF_PORTAL[kind]) == shown:
            # If the mode has changed, a portal was touched, however it is turned.
            touched = changed and abs(dy) < PORTAL_REACH
            if touched or (not changed and _has_entered(sense, dx, dy, moved, y - sense.y)):
                mode = MODE_OF_PORTAL[kind]
                sense.floor = corridor_floor(mode, y + dy)
    if mode == o.CUBE:
        sense.floor = 0.0
    sense.y, sense.mode = y, mode


@compiled
def _follow_gravity(sense: Record, frame: Array, held: bool, substeps: float) -> None:
    vy, was_inverted = frame[f.VY] * f.VY_UNIT, sense.inverted
    change = vy - sense.vy
    kicked = abs(change) > 1.2 * strongest_acceleration(sense.mode, sense.mini) * substeps * DT
    if sense.mode == o.WAVE and vy != 0:
        sense.inverted = (vy > 0) != held
    elif not kicked and abs(change) > 1 and vy != 0:
        pushed = (sense.mode == o.SHIP and held) or (sense.mode == o.UFO and held > sense.held)
        sense.inverted = (change > 0) != pushed
    elif not kicked and abs(vy) > _SLOWEST_LIMIT:  # It is at the limit of its speed.
        sense.inverted = (vy > 0) != (sense.mode == o.SHIP and held)
    spent = kicked or frame[f.GROUNDED] != 0 or sense.inverted != was_inverted
    sense.armed = held and (sense.armed or not sense.held) and not spent
    sense.vy, sense.held = vy, held


@compiled
def follow(sense: Record, frame: Array, filled: int, held: bool) -> bool:
    """Takes an attempt's next frame. Returns whether it is the nearest to a decision's time."""
    if frame[f.X] == sense.x:
        return False
    # The mod measures an attempt's first dx from where the last attempt ended.
    moved = np.float64(frame[f.DX] if frame[f.DX] > 0 or sense.x else frame[f.X])
    substeps = elapsed(sense.clock, moved) if moved > 0 else sense.clock.frame
    if moved > 0:
        sense.speed = moved / (substeps * DT)
    sense.x = frame[f.X]
    _follow_portals(sense, frame, filled, moved)
    doubt = _DOUBT_SUBSTEPS if sense.clock.variance else 0.0
    _follow_gravity(sense, frame, held, max(substeps, 1.0) + doubt)
    sense.wait -= substeps
    if sense.wait >= sense.clock.frame / 2:
        return False
    sense.wait = max(sense.wait + sense.step, 0.0)
    return True
