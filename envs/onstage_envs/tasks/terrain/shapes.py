"""Square patches of heights, `nodes` to a side, from which tiles and levels are made."""

import numpy as np

from onstage_envs.tasks.terrain.ground import CELL
from onstage_protos.data.spaces import Array


def axis(nodes: int) -> Array:
    """Where the nodes are, from the middle."""
    return (np.arange(nodes) - (nodes - 1) / 2) * CELL


def ramp(distance: Array, start: float, stop: float) -> Array:
    """From 0 at `start` to 1 at `stop`."""
    return np.clip((distance - start) / (stop - start), 0, 1)


def noise(random: np.random.Generator, nodes: int, spacing: float) -> Array:
    """From -1 to 1: random heights `spacing` apart, with slopes between them."""
    knots = np.arange(int(nodes * CELL / spacing) + 2)
    weights = np.maximum(0, 1 - np.abs(np.arange(nodes)[:, None] * CELL / spacing - knots))
    return weights @ _lattice(random, len(knots), -1) @ weights.T


def blocks(random: np.random.Generator, nodes: int, width: float) -> Array:
    """From 0 to 1: flat squares of random heights."""
    which = (np.arange(nodes) * CELL / width).astype(int)
    return _lattice(random, which[-1] + 1, 0)[np.ix_(which, which)]


def _lattice(random: np.random.Generator, side: int, low: float) -> Array:
    """Always draws a 64 x 64 grid, so that a small change of scale changes the ground little."""
    return random.uniform(low, 1, (64, 64))[:side, :side]
