"""Whether a square around the player's centre touches an object."""

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.state import Record

_SPIKED_SLOPE_MARGIN = 4.0


@compiled
def in_box(player: Record, thing: Record, half: float) -> bool:
    """Whether it overlaps the upright box around the object."""
    # Resting on a surface must not count as being inside it, whatever the rounding.
    across = abs(thing.x - player.x) < thing.half_width + half
    return across and abs(thing.y - player.y) < thing.half_height + half - 1e-9


@compiled
def resting_height(player: Record, slope: Record, half: float) -> float:
    """The y of a player who lies against a slope's face. On a slope, the player is a disc."""
    along = slope.side * slope.gradient * (player.x - slope.x)
    above = along + half * (1 + slope.gradient**2) ** 0.5
    return slope.y + slope.side * min(above, slope.half_height + half)


@compiled
def touches(player: Record, thing: Record, half: float) -> bool:
    if thing.outline == o.WEDGE:
        margin = _SPIKED_SLOPE_MARGIN if thing.kind == o.HAZARD else 0.0
        depth = thing.side * (resting_height(player, thing, half) - player.y)
        return in_box(player, thing, half) and depth + margin > 0
    if not in_box(player, thing, half):
        return False
    dx, dy = player.x - thing.x, player.y - thing.y
    if thing.outline == o.DISC:
        # As in the original: a corner of the square is in the disc, or the disc's centre in it.
        across, up = abs(dx) - half, abs(dy) - half
        return bool(max(across, up) < 0 or across**2 + up**2 < thing.half_width**2)
    tilted_half = half * (abs(thing.cos) + abs(thing.sin))
    along = abs(dx * thing.cos + dy * thing.sin) < thing.own_half_width + tilted_half
    return along and abs(dy * thing.cos - dx * thing.sin) < thing.own_half_height + tilted_half
