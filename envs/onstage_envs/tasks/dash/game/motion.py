"""How each mode answers the button and falls.

`rising` is the vertical speed away from the player's own floor, whichever way gravity points.
"""

import math

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.state import DT, NEVER, Record, speed_of

# By gear. The original rounds speeds on every substep, and accelerations here include that.
JUMP = (573.48, 603.72, 616.68, 606.42, 606.42)
CUBE_GRAVITY = (2747.52, 2799.36, 2786.4, 2799.36, 2799.36)
_KNEE = (101.54, 103.49, 103.38, 103.81, 103.81)
"""A ship and a UFO accelerate differently on either side of this speed."""

# For the full size and then the mini size: (below the knee, above it).
_SHIP_THRUST = ((1399.68, 1114.56), (1645.92, 1308.96))
_SHIP_GRAVITY = ((894.24, 1334.88), (1049.76, 1581.12))
_UFO_GRAVITY = ((1114.56, 1671.84), (1308.96, 1969.92))
_UFO_HOP = (371.034, 358.992)
_FLIGHT_LIMITS = ((-345.6, 432.0), (-406.566, 508.248))

BALL_GRAVITY, _BALL_PUSH = 1671.84, 0.3
FASTEST_FALL = 810.0
_LATE_JUMP_SUBSTEPS, _LATE_FLIP_SUBSTEPS = 10, 16
"""Upside down, a cube and a ball still answer the button for this long after an edge."""


@compiled
def strongest_acceleration(mode: int, mini: bool) -> float:
    """Nearly. A larger change of speed is a jump, a landing or an object's doing."""
    if mode == o.SHIP:
        return _SHIP_THRUST[int(mini)][0]
    if mode == o.UFO:
        return _UFO_GRAVITY[int(mini)][1]
    return BALL_GRAVITY if mode == o.BALL else CUBE_GRAVITY[o.NORMAL_GEAR]


@compiled
def push_share(player: Record) -> float:
    """A mini player gets less of every jump, pad and orb."""
    return 0.8 if player.mini else 1.0


@compiled
def jump_speed(player: Record) -> float:
    return JUMP[player.gear] * player.jump_scale * push_share(player)


@compiled
def slope_launch(player: Record) -> float:
    """The speed that an uphill slope gives. It builds up over the first tenth of a second."""
    steepness = 0.9 * min(1.12 / math.atan(player.climb), 1.54)
    build_up = min(max(10 * player.climbed * DT, 0.4), 1.0)
    share = 1.0 if player.mode == o.CUBE else 0.75
    return steepness * player.climb * speed_of(player) * build_up * share


@compiled
def _can_push_off(player: Record, late_substeps: int) -> bool:
    return bool(player.grounded or (player.up < 0 and player.off_edge < late_substeps))


@compiled
def _leave_the_ground(player: Record) -> None:
    player.armed = player.grounded = False
    player.off_edge, player.climb = NEVER, 0.0


@compiled
def _cube(player: Record, rising: float, new_press: bool) -> float:
    fall = CUBE_GRAVITY[player.gear] * player.gravity_scale * DT
    if not (player.held and _can_push_off(player, _LATE_JUMP_SUBSTEPS)):
        return max(rising - fall, -FASTEST_FALL)
    rising = jump_speed(player)
    if player.climb > 0:
        rising += slope_launch(player) / 4 * push_share(player)
    _leave_the_ground(player)
    # A button that is held through a landing jumps a little higher than a new press.
    return rising - fall if new_press else rising


@compiled
def _ball(player: Record, rising: float, new_press: bool) -> float:
    fall = BALL_GRAVITY * player.gravity_scale * DT
    if not (player.armed and _can_push_off(player, _LATE_FLIP_SUBSTEPS)):
        return min(max(rising - fall, -FASTEST_FALL), FASTEST_FALL)
    player.up = -player.up
    _leave_the_ground(player)
    rising = -_BALL_PUSH * jump_speed(player)
    return rising - fall if new_press else rising


@compiled
def _fly(player: Record, rising: float) -> float:
    # The knee is at one height of vy whichever way gravity points, as it is in the original.
    size, above = int(player.mini), int(rising > _KNEE[player.gear] * player.up)
    if player.mode == o.UFO and player.armed:
        rising = max(rising, _UFO_HOP[size] * player.jump_scale)
        _leave_the_ground(player)
    elif player.mode == o.UFO:
        rising -= _UFO_GRAVITY[size][above] * player.gravity_scale * DT
    elif player.held:
        rising += _SHIP_THRUST[size][above] * player.gravity_scale * DT
    else:
        rising -= _SHIP_GRAVITY[size][above] * player.gravity_scale * DT
    player.armed = False
    return min(max(rising, _FLIGHT_LIMITS[size][0]), _FLIGHT_LIMITS[size][1])


@compiled
def accelerate(player: Record, new_press: bool) -> None:
    """Sets vy for one substep."""
    rising = player.vy * player.up
    if player.mode == o.CUBE:
        rising = _cube(player, rising, new_press)
    elif player.mode == o.BALL:
        rising = _ball(player, rising, new_press)
    elif player.mode == o.WAVE:
        rising = speed_of(player) * (2 if player.mini else 1) * (1 if player.held else -1)
        player.armed = False
    else:
        rising = _fly(player, rising)
    player.vy = rising * player.up
