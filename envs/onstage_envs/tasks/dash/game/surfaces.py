"""Standing on and sliding along things: the corridor, blocks and slopes.

Throughout, `side` is 1 for a player above a surface, and -1 for one below it.
"""

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.motion import slope_launch
from onstage_envs.tasks.dash.game.overlaps import in_box, resting_height
from onstage_envs.tasks.dash.game.state import DT, NEVER, Record, speed_of
from onstage_protos.data.spaces import Array

_LEDGE, _FLYING_LEDGE = 10.0, 7.0
"""A player who has sunk no further than this into a block is lifted onto it."""
_FATAL_BUMP = 10.0
"""An inverted cube that meets the ground faster than this dies."""
_DOWNHILL_SHARE = 0.9
_LEAST_LIFT = 0.1

# By gear: how far on the next block of a stair is, when it is one block down, one up, or two up.
_STAIRS = ((120, 90, 60), (150, 120, 90), (180, 150, 120), (225, 180, 135), (150, 120, 90))
_STAIR_RISES = (-o.BLOCK, o.BLOCK, 2 * o.BLOCK)
_MINI_STAIR = 90
_STAIR_SNAP = (1.0, 1.0, 2.0, 2.0, 1.0)


@compiled
def rest_at(player: Record, y: float, side: float) -> None:
    player.y = y
    if player.vy * side <= 0:
        player.vy = 0.0
        player.grounded = player.grounded or side == player.up


@compiled
def keep_in_corridor(player: Record, half: float) -> None:
    if player.mode == o.WAVE:
        half *= 2
    lowest, highest = player.floor + half, player.floor + o.CORRIDORS[player.mode] - half
    if player.y <= lowest:
        player.dead |= player.mode == o.CUBE and player.up < 0 and player.vy < -_FATAL_BUMP
        player.on_stair = False
        rest_at(player, lowest, 1.0)
    elif player.y >= highest:
        rest_at(player, highest, -1.0)


@compiled
def _snap_to_stair(player: Record, block: Record) -> None:
    """Nudges a cube to where it stood on the last step, so that a held button climbs any stair."""
    slack = _STAIR_SNAP[player.gear]
    run, rise = block.x - player.stair_x, (block.y - player.stair_y) * player.up
    for i in range(len(_STAIR_RISES)):
        shortened = i == 1 and player.mini and player.gear < 4
        step = _MINI_STAIR if shortened else _STAIRS[player.gear][i]
        if abs(run - step) <= slack and abs(rise - _STAIR_RISES[i]) <= slack:
            player.x += min(max(block.x + player.stair_offset - player.x, -slack), slack)


@compiled
def _is_under_a_slope(block: Record, side: float, objects: Array, first: int, last: int) -> bool:
    for i in range(first, last):
        slope = objects[i]
        if slope.kind == o.SLOPE and slope.side == side:
            gap = side * (slope.y - block.y) - slope.half_height - block.half_height
            if abs(gap) < 2 and abs(slope.x - block.x) + block.half_width < slope.half_width + 2:
                return True
    return False


@compiled
def meet_blocks(
    player: Record, objects: Array, first: int, last: int, half: float, was_grounded: bool
) -> None:
    """Lands on a block, or on a slope's flat side. All but a cube also slide along ceilings."""
    ledge = _FLYING_LEDGE if player.mode in (o.SHIP, o.UFO) else _LEDGE
    for i in range(last - 1, first - 1, -1):
        block = objects[i]
        is_block = block.kind in (o.SOLID, o.BREAKABLE) and not player.spent & block.bit
        if not ((is_block or block.kind == o.SLOPE) and in_box(player, block, half + 1e-6)):
            continue
        side = 1.0 if player.y > block.y else -1.0
        resting = block.y + side * (block.half_height + half)
        sunk, underfoot = side * (resting - player.y), side == player.up
        in_reach = sunk <= ledge if underfoot else player.mode != o.CUBE and sunk <= ledge - 1
        if not in_reach or player.vy * side > 0 or (not is_block and side == block.side):
            continue
        # On a slope, the player's corner dips into the blocks that are further up it.
        is_uphill = underfoot and player.climb * (block.x - player.x) > 0
        if is_uphill or _is_under_a_slope(block, side, objects, first, last):
            continue
        if underfoot and player.mode == o.CUBE:
            if player.on_stair and not (was_grounded or player.grounded):
                _snap_to_stair(player, block)
            player.on_stair, player.stair_offset = True, player.x - block.x
            player.stair_x, player.stair_y = block.x, block.y
        rest_at(player, resting, side)


@compiled
def meet_slopes(player: Record, objects: Array, first: int, last: int, half: float) -> None:
    """Follows the slopes' faces. Running off the end of one keeps some of its vertical speed."""
    run = speed_of(player) * DT
    falling = player.vy * player.up <= 0
    height, climb, found = -1e9, 0.0, False
    for i in range(first, last):
        slope = objects[i]
        if slope.kind != o.SLOPE or abs(slope.x - player.x) >= slope.half_width + half:
            continue
        side, resting = slope.side, resting_height(player, slope, half)
        gradient, sunk = side * slope.gradient, side * (resting - player.y)
        lift = side * (resting - slope.y) - half
        # A player who is going downhill stays on the face, though it drops away.
        sticks = side == player.up and falling and gradient < 0 and player.off_edge == 0
        least = 1.5 * gradient * run if sticks else 0.0
        if lift < -slope.half_height or not least <= sunk <= _LEDGE:
            continue
        if lift >= slope.half_height - 1e-9:
            gradient = 0.0  # At its tip, it is a block.
        if side != player.up:
            if player.mode != o.CUBE:
                rest_at(player, resting, side)
        elif side * resting > height:
            height, climb, found = side * resting, gradient, True

    if found and climb == 0 and player.climb > 0:
        # It has come to the tip. It is thrown off on the first substep that does not lift it.
        found, climb = height - player.y * player.up > _LEAST_LIFT, player.climb
        player.y = height * player.up
    if found:
        player.y = height * player.up
        if player.vy * player.up <= max(climb, 0.0) * speed_of(player):
            player.vy, player.grounded = 0.0, True
            player.climb, player.climbed = climb, player.climbed + 1
            return
    elif player.climb > 0:
        player.vy = player.up * max(player.vy * player.up, slope_launch(player))
        player.off_edge = NEVER
    elif player.climb < 0 and falling:
        player.vy = player.up * player.climb * speed_of(player) * _DOWNHILL_SHARE
    player.climb, player.climbed = 0.0, 0
