"""Small levels, and games played tick by tick."""

import itertools
import secrets

import numpy as np

from onstage_envs.registry import parse_env
from onstage_envs.tasks.dash.game.physics import tick
from onstage_envs.tasks.dash.game.state import lay_out
from onstage_envs.tasks.dash.levels.level import Level, Placed
from onstage_envs.tasks.dash.live.instance import Game

THREE_SPIKES = "kA2,0,kA4,0;1,8,2,525,3,15;1,8,2,975,3,15;1,8,2,1455,3,15;"


def dash(**settings):
    return parse_env({"id": "dash", **settings})


def level_of(*objects, **header):
    """With decoration far on, so that it does not end too soon."""
    return Level((*(Placed(*placed) for placed in objects), Placed(999, 5000, 0)), **header)


def high_ship(portal_y):
    """With no press, a cube rises to a roof, and leaves it as an upright ship at `portal_y`."""
    roof = [(1, x, portal_y + 30) for x in range(15, 480, 30)]
    return [(11, 45, 15), *roof, (13, 495, portal_y), (10, 525, portal_y)]


def run_level(level, held=lambda tick: False, ticks=1000):
    """The player after each tick, up to a death or a finish."""
    objects, player = lay_out(level)
    states = []
    while len(states) < ticks and not (player["dead"] or player["done"]):
        tick(player[0], objects, bool(held(len(states))))
        states.append(player.copy())
    return np.concatenate(states)


def game_on(settings):
    return Game(itertools.repeat(settings.fixed_level()), settings.conditions())


def new_segment_name():
    return f"/onstage-test-{secrets.token_hex(6)}"
