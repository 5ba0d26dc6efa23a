"""A frame: the 608 numbers in which a live instance publishes each frame that it draws."""

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game.objects import BREAKABLE, CUBE, SPEED_PORTAL, WAVE
from onstage_envs.tasks.dash.game.state import Record
from onstage_protos.data.spaces import Array

X, Y, VY, DX, GROUNDED, DEAD, ONE, MODE = range(8)
HEADER, PER_OBJECT, MAX_IN_VIEW = 8, 6, 100
FRAME_SIZE = HEADER + PER_OBJECT * MAX_IN_VIEW

VY_UNIT = 54.0
Y_OFFSET = 90.0
VIEW_BEHIND, VIEW_AHEAD = 100.0, 2000.0

INPUT_DELAY = 1
"""Frames. The game reads the button as it publishes a frame, so an answer to frame n is read with
frame n + 1, and is first felt in frame n + 2. The simulator does the same."""


def first_decision(repeat: int) -> int:
    """The tick of an attempt, counting from 1, that is answered first.

    With a frame for each tick, the button then changes only after multiples of `repeat` ticks.
    """
    return max(1, repeat - INPUT_DELAY)


@compiled
def shown_mode(mode: int) -> int:
    """The mod shows a wave as a cube."""
    return CUBE if mode == WAVE else mode


@compiled
def write_player(player: Record, frame: Array) -> None:
    frame[X] = player.x
    frame[Y] = player.y + Y_OFFSET
    frame[VY] = player.vy / VY_UNIT
    frame[DX] = player.dx
    frame[GROUNDED] = player.grounded
    frame[DEAD] = player.dead
    frame[ONE] = 1.0
    frame[MODE] = shown_mode(player.mode)


@compiled
def write_objects(player: Record, objects: Array, ahead: float, frame: Array) -> int:
    """Writes the visible objects, nearest first, up to `ahead` units in front of the player.

    Returns the length of the filled part of `frame`. The rest is left as it was.
    """
    right = player.near
    while right < player.end and objects[right].x < player.x:
        right += 1
    left, filled = right - 1, HEADER
    while filled < FRAME_SIZE:
        to_left = player.x - objects[left].x if left >= player.begin else 1e9
        to_right = objects[right].x - player.x if right < player.end else 1e9
        if to_left <= min(to_right, VIEW_BEHIND):
            thing = objects[left]
            left -= 1
        elif to_right <= ahead:
            thing = objects[right]
            right += 1
        else:
            break
        if thing.kind not in (SPEED_PORTAL, BREAKABLE):
            frame[filled] = thing.x - player.x
            frame[filled + 1] = thing.y - player.y
            frame[filled + 2] = thing.kind
            frame[filled + 3] = thing.id
            frame[filled + 4] = thing.scale_x
            frame[filled + 5] = thing.scale_y
            filled += PER_OBJECT
    return filled
