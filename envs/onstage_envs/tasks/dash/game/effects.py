"""What pads, orbs and portals do to the player."""

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.motion import FASTEST_FALL, jump_speed, push_share
from onstage_envs.tasks.dash.game.state import NEVER, Record, corridor_floor

_PAD_SPEED = 864.0

# For a cube, a ship, a ball and a UFO: a pad's share of _PAD_SPEED, or an orb's of a cube's jump.
# Blue and green ones turn gravity over first. Nothing pushes a wave.
_PUSHES = np.zeros((o.KINDS, 4))
_PUSHES[o.YELLOW_PAD] = 1.0, 1.0, 0.6, 1.0
_PUSHES[o.PINK_PAD] = 0.65, 0.35, 0.42, 0.4
_PUSHES[o.RED_PAD] = 1.25, 0.95, 0.75, 0.98
_PUSHES[o.BLUE_PAD] = -0.4, -0.4, -0.24, -0.4
_PUSHES[o.YELLOW_ORB] = 1.0, 1.0, 0.7, 1.0
_PUSHES[o.PINK_ORB] = 0.72, 0.37, 0.539, 0.42
_PUSHES[o.RED_ORB] = 1.38, 1.4, 0.938, 1.36
_PUSHES[o.BLUE_ORB] = -0.4, -0.4, -0.28, -0.4
_PUSHES[o.GREEN_ORB] = 1.0, 0.7, 0.7, 1.0

# The share of vy that is kept from the mode of a row, to the mode of a column.
_KEPT = np.array(
    [
        [1.0, 0.5, 1.0, 0.5, 1.0],
        [0.5, 1.0, 0.5, 0.25, 1.0],
        [1.0, 0.5, 1.0, 0.5, 1.0],
        [0.5, 0.25, 0.5, 1.0, 1.0],
        [0.225, 0.225, 0.9, 0.45, 1.0],
    ]
)

MODE_OF_PORTAL = np.full(o.KINDS, -1)
MODE_OF_PORTAL[list(o.MODE_PORTALS)] = range(len(o.MODES))


@compiled
def _launch(player: Record, kind: int, speed: float) -> None:
    if kind in (o.BLUE_PAD, o.BLUE_ORB, o.GREEN_ORB):
        player.up = -player.up
    if player.mode != o.WAVE:
        rising = -FASTEST_FALL if kind == o.BLACK_ORB else speed * _PUSHES[kind, player.mode]
        player.vy = rising * player.up
    player.grounded, player.off_edge, player.climb = False, NEVER, 0.0


@compiled
def use_orb(player: Record, orb: Record) -> None:
    player.spent |= orb.bit
    player.armed = False
    _launch(player, orb.kind, jump_speed(player))


@compiled
def _change_mode(player: Record, mode: int) -> None:
    player.vy *= _KEPT[player.mode, mode]
    # A button that is held through some portals counts as a new press.
    was_steered = player.mode == o.SHIP or (player.mode == o.WAVE and mode == o.UFO)
    if was_steered or mode == o.BALL:
        player.armed = player.held
    player.mode = mode


@compiled
def touch(player: Record, thing: Record) -> None:
    """A pad or a portal acts, unless it is a blue pad that does not face the player's fall."""
    kind = thing.kind
    if kind == o.BLUE_PAD and thing.side != player.up:
        return
    player.spent |= thing.bit
    if kind in o.PADS:
        _launch(player, kind, _PAD_SPEED * player.jump_scale * push_share(player))
    elif kind == o.SPEED_PORTAL:
        player.gear = thing.gear
    elif kind in (o.MINI_PORTAL, o.FULL_SIZE_PORTAL):
        player.mini = kind == o.MINI_PORTAL
    elif kind in (o.UPRIGHT_PORTAL, o.INVERTED_PORTAL):
        up = 1.0 if kind == o.UPRIGHT_PORTAL else -1.0
        if up != player.up:
            player.up, player.vy = up, player.vy / 2
            player.off_edge, player.climb = NEVER, 0.0
    else:
        mode = MODE_OF_PORTAL[kind]
        if mode != player.mode:
            _change_mode(player, mode)
        player.floor = corridor_floor(mode, thing.y)
