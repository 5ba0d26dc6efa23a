"""Removes needless jumps from an attempt, so that a policy that imitates it does not hop."""

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.frames import INPUT_DELAY, first_decision
from onstage_envs.tasks.dash.game.objects import CUBE
from onstage_envs.tasks.dash.game.physics import tick
from onstage_envs.tasks.dash.game.state import Record
from onstage_protos.data.spaces import Array

_LONGEST_CUT_TICKS = 180
_REJOIN_TICKS = 600


def prune(start: Record, objects: Array, pressed: Array, repeat: int) -> Array:
    """Returns fewer presses that take a player from `start` to exactly the same end.

    A run of the cube's presses is removed if, without it, the player soon rejoins the same path.
    """
    players, pressed = np.repeat(start, 3), pressed.copy()
    _prune(players, objects, pressed, first_decision(repeat), repeat)
    return pressed


@compiled
def _prune(players: Array, objects: Array, pressed: Array, lead_in: int, repeat: int) -> None:
    for _ in range(lead_in):
        tick(players[0], objects, False)
    fewer = pressed.copy()
    for step in range(len(pressed)):
        if pressed[step] and players[0].mode == CUBE:
            stop = min(step + 1 + _LONGEST_CUT_TICKS // repeat, len(pressed))
            for last in range(step, stop):
                if pressed[last]:
                    fewer[last] = False
                    if _rejoins(players, objects, pressed, fewer, step, last, repeat):
                        for i in range(step, last + 1):
                            pressed[i] = False
                        break
            for i in range(step, stop):
                fewer[i] = pressed[i]
        _step(players[0], objects, pressed, step, repeat)


@compiled
def _rejoins(
    players: Array, objects: Array, pressed: Array, fewer: Array, first: int, last: int, repeat: int
) -> bool:
    """The two lists differ from step `first`, where `players[0]` is, to step `last`."""
    players[1] = players[2] = players[0]
    a, b = players[1], players[2]
    for step in range(first, min(last + 2 + _REJOIN_TICKS // repeat, len(pressed))):
        _step(a, objects, pressed, step, repeat)
        _step(b, objects, fewer, step, repeat)
        if a.dead or b.dead:
            break
        if a.x == b.x and (b.done or (step > last and _same_state(a, b))):
            return True
    return False


@compiled
def _same_state(a: Record, b: Record) -> bool:
    moving = a.y == b.y and a.vy == b.vy and a.gear == b.gear and a.up == b.up
    touching = a.grounded == b.grounded and a.armed == b.armed and a.spent == b.spent
    flying = a.mode == b.mode and a.mini == b.mini and a.floor == b.floor
    stairs = a.on_stair == b.on_stair and (
        not a.on_stair or (a.stair_x == b.stair_x and a.stair_offset == b.stair_offset)
    )
    ground = stairs and a.climbed == b.climbed and a.off_edge == b.off_edge
    return bool(moving and touching and flying and ground and a.held == b.held)


@compiled
def _step(player: Record, objects: Array, pressed: Array, step: int, repeat: int) -> None:
    for i in range(repeat):
        felt = step - (i < INPUT_DELAY)
        tick(player, objects, felt >= 0 and pressed[felt])
