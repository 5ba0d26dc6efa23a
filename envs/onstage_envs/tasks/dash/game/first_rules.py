"""`env.rules=1`: the simpler cube and ship that runs of format 1 were trained with.

Their policies know a level by heart, and clear it under no other physics.
"""

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.effects import touch
from onstage_envs.tasks.dash.game.overlaps import in_box
from onstage_envs.tasks.dash.game.state import DT, HALF, INNER_HALF, Record, speed_of
from onstage_envs.tasks.dash.game.surfaces import rest_at
from onstage_protos.data.spaces import Array

_GRAVITY, _JUMP, _PINK_ORB, _FASTEST_FALL = 2794.11, 603.72, 434.7, 810.0
_SHIP_KNEE, _SHIP_DIVE, _SHIP_CLIMB = 103.49, 345.6, 432.0
_LEDGE = 10.0


@compiled
def _accelerate(player: Record) -> None:
    rising, dt = player.vy * player.up, DT * player.gravity_scale
    if player.mode == o.SHIP:
        if player.held:
            rising += (1397.0 if rising < _SHIP_KNEE else 1118.0) * dt
        else:
            rising -= (1341.0 if rising > _SHIP_KNEE else 894.0) * dt
        rising = min(max(rising, -_SHIP_DIVE), _SHIP_CLIMB)
    else:
        if player.held and player.grounded:
            rising = _JUMP * player.jump_scale
        rising = max(rising - _GRAVITY * dt, -_FASTEST_FALL)
    player.vy = rising * player.up


@compiled
def _activate(player: Record, thing: Record) -> None:
    kind, up, vy = thing.kind, player.up, player.vy
    if kind not in o.ORBS:
        armed, grounded = player.armed, player.grounded
        touch(player, thing)
        player.armed = armed
        if kind in (o.BLUE_PAD, o.UPRIGHT_PORTAL, o.INVERTED_PORTAL):
            player.vy, player.grounded = vy, grounded
        elif kind in o.PADS:
            player.vy = (864.0 if kind == o.YELLOW_PAD else 561.6) * player.jump_scale * up
    elif player.armed:
        player.spent |= thing.bit
        player.armed = player.grounded = False
        if kind == o.BLUE_ORB:
            player.up = -up
        else:
            player.vy = (_JUMP if kind == o.YELLOW_ORB else _PINK_ORB) * player.jump_scale * up
    player.grounded = player.grounded and player.up == up


@compiled
def substep(player: Record, objects: Array, last: int) -> None:
    took_off = player.grounded
    _accelerate(player)
    player.x += speed_of(player) * DT
    player.y += player.vy * DT
    player.grounded = False
    ceiling = player.floor + o.CORRIDORS[player.mode]
    if player.y <= player.floor + HALF:
        rest_at(player, player.floor + HALF, 1.0)
    if player.y >= ceiling - HALF:
        rest_at(player, ceiling - HALF, -1.0)
    for i in range(player.near, last):
        thing = objects[i]
        if thing.kind == o.SOLID and in_box(player, thing, HALF):
            side = 1.0 if player.y > thing.y else -1.0
            surface = thing.y + side * thing.half_height
            sunk = HALF - (player.y - surface) * side
            can_rest = player.mode == o.SHIP or side == player.up
            if can_rest and player.vy * side <= 0 and sunk <= _LEDGE:
                rest_at(player, surface + side * HALF, side)
    for i in range(player.near, last):
        thing = objects[i]
        if in_box(player, thing, INNER_HALF if thing.kind == o.SOLID else HALF):
            if not thing.bit:
                player.dead = True
            elif not player.spent & thing.bit:
                _activate(player, thing)
    player.armed = player.armed and not took_off
