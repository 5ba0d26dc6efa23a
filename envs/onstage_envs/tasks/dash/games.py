"""Simulated games as records, and the kernels that step them from one decision to the next."""

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.frames import FRAME_SIZE, HEADER, write_objects, write_player
from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.conditions import FRAME_TIMER, next_frame
from onstage_envs.tasks.dash.game.physics import play
from onstage_envs.tasks.dash.game.state import PLAYER, Record, lay_out
from onstage_envs.tasks.dash.levels.level import Level
from onstage_envs.tasks.dash.perception.observation import SIGHT, observe
from onstage_envs.tasks.dash.perception.sense import PORTAL_REACH, SENSE, follow, new_sense
from onstage_protos.data.spaces import Array

GAME = np.dtype(
    [
        ("player", PLAYER),
        ("sense", SENSE),
        ("timer", FRAME_TIMER),
        ("steps", "i8"),  # Since the level's start, or -1 before the first decision.
        ("pending", "?"),  # The button, as the next frame will have it.
    ],
    align=True,
)

_SENSED_PORTALS = sum(1 << kind for kind in (*o.MODE_PORTALS, o.MINI_PORTAL, o.FULL_SIZE_PORTAL))


def new_game(level: Level, repeat: int, begin: int = 0) -> tuple[Array, Array]:
    """As `lay_out`, with a whole game in place of the player. Its timer has yet to be set."""
    game = np.zeros(1, GAME)
    objects, game["player"] = lay_out(level, begin)
    game["sense"], game["steps"] = new_sense(level, repeat), -1
    return objects, game


@compiled
def _is_near_a_portal(player: Record, objects: Array) -> bool:
    i = player.near
    while i > player.begin and objects[i - 1].x >= player.x - PORTAL_REACH:
        i -= 1
    while i < player.end and objects[i].x <= player.x + PORTAL_REACH:
        if 1 << objects[i].kind & _SENSED_PORTALS:
            return True
        i += 1
    return False


@compiled
def _step(game: Record, objects: Array, press: bool, frame: Array) -> None:
    player, is_due = game.player, False
    while not (is_due or player.dead or player.done):
        play(player, objects, game.pending, next_frame(game.timer))
        write_player(player, frame)
        filled = HEADER  # Between decisions, no objects but portals matter.
        if _is_near_a_portal(player, objects):
            filled = write_objects(player, objects, PORTAL_REACH, frame)
        is_due = follow(game.sense, frame, filled, game.pending)
        game.pending = press
    game.steps += 1


@compiled
def advance(
    games: Array, objects: Array, press: Array, fresh: Array, position: bool, obs: Array
) -> None:
    """Steps every game but the `fresh` ones, which only go on to their first decision.

    `obs` holds zeros, and is given the observations.
    """
    frame = np.empty(FRAME_SIZE, np.float32)
    for i in range(len(games)):
        game = games[i]
        if not fresh[i] or game.steps < 0:
            _step(game, objects, press[i] and not fresh[i], frame)
        write_player(game.player, frame)
        filled = write_objects(game.player, objects, SIGHT + 1, frame)
        observe(game.sense, frame, filled, game.player.rules, position, obs[i])
