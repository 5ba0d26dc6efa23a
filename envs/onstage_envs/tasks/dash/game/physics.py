"""The rules of the game: one player, a substep at a time.

The figures follow two public simulators of Geometry Dash, camila314/pathfinder and Open-GD/OpenGD.
"""

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import first_rules
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.effects import touch, use_orb
from onstage_envs.tasks.dash.game.motion import accelerate
from onstage_envs.tasks.dash.game.overlaps import touches
from onstage_envs.tasks.dash.game.state import DT, INNER_HALF, NEVER, Record, half_size, speed_of
from onstage_envs.tasks.dash.game.surfaces import keep_in_corridor, meet_blocks, meet_slopes
from onstage_protos.data.spaces import Array

_NEARBY = 30.0
"""In one substep, a player touches nothing whose box is further than this from its centre."""

# Sets of kinds, with a bit for each.
_ORBS = sum(1 << kind for kind in o.ORBS)
_SLOPES = 1 << o.SLOPE
_SURFACES = 1 << o.SOLID | 1 << o.BREAKABLE | _SLOPES
_OBSTACLES = _SURFACES | 1 << o.HAZARD
_PADS_AND_PORTALS = (1 << o.KINDS) - 1 - _ORBS - _OBSTACLES


@compiled
def _find_nearby(player: Record, objects: Array) -> tuple[int, int, int]:
    """Returns a range of objects that holds all that are nearby, and the set of their kinds."""
    while player.near < player.end and objects[player.near].x < player.x - player.reach:
        player.spent &= ~objects[player.near].bit
        player.near += 1
    first, last, kinds = player.end, 0, 0
    for i in range(player.near, player.end):
        thing = objects[i]
        if thing.x > player.x + player.reach:
            break
        across = abs(thing.x - player.x) - thing.half_width
        if max(across, abs(thing.y - player.y) - thing.half_height) < _NEARBY:
            first, last, kinds = min(first, i), i + 1, kinds | 1 << thing.kind
    return first, last, kinds


@compiled
def _meet_obstacles(player: Record, objects: Array, first: int, last: int, half: float) -> None:
    for i in range(first, last):
        thing = objects[i]
        if not 1 << thing.kind & _OBSTACLES:
            continue
        whole = thing.kind == o.HAZARD or (thing.kind == o.SLOPE and player.mode == o.WAVE)
        if touches(player, thing, half if whole else min(half, INNER_HALF)):
            player.spent |= thing.bit
            player.dead |= thing.kind != o.BREAKABLE


@compiled
def _substep(player: Record, objects: Array, new_press: bool) -> None:
    first, last, kinds = _find_nearby(player, objects)
    if player.rules == 1:
        first_rules.substep(player, objects, last)
        return
    mini = player.mini  # A change of size is felt from the next substep on.
    half = half_size(player.mode, mini)
    if player.armed and kinds & _ORBS:
        for i in range(first, last):
            orb = objects[i]
            if 1 << orb.kind & _ORBS and not player.spent & orb.bit and touches(player, orb, half):
                use_orb(player, orb)
                break

    was_grounded = player.grounded
    accelerate(player, new_press)
    # The original keeps x in float32, which over a long level moves it on by a few units.
    player.x = np.float32(player.x + speed_of(player) * DT)
    player.y += player.vy * DT
    player.grounded = False

    if kinds & _PADS_AND_PORTALS:
        for i in range(first, last):
            thing = objects[i]
            unspent = 1 << thing.kind & _PADS_AND_PORTALS and not player.spent & thing.bit
            if unspent and touches(player, thing, half):
                touch(player, thing)
        half = half_size(player.mode, mini)
    if player.mode != o.WAVE:
        if kinds & _SLOPES or player.climbed:
            meet_slopes(player, objects, first, last, half)
        if kinds & _SURFACES:
            meet_blocks(player, objects, first, last, half, was_grounded)
    keep_in_corridor(player, half)
    if kinds & _OBSTACLES:  # Only now is it known where the player has ended up.
        _meet_obstacles(player, objects, first, last, half)
    player.off_edge = 0 if player.grounded else min(player.off_edge + 1, NEVER)


@compiled
def play(player: Record, objects: Array, held: bool, substeps: int) -> None:
    """Plays one frame. It does nothing to a player who is dead or done."""
    x = player.x
    for _ in range(substeps):
        if player.dead or player.done:
            break
        new_press = held and not player.held
        player.armed = new_press or (held and player.armed)
        player.held = held
        _substep(player, objects, new_press)
        player.done = player.x >= player.length
        lost = player.mode == o.CUBE and player.up < 0 and player.y > player.sky
        player.dead = (player.dead or lost) and not player.done
    player.dx = player.x - x


@compiled
def tick(player: Record, objects: Array, held: bool) -> None:
    play(player, objects, held, o.SUBSTEPS_PER_TICK)
