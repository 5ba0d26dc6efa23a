"""A level: 8 numbers and a seed, drawn as a round patch. It is alike in every direction."""

import math

import numpy as np

from onstage_envs.tasks.terrain import shapes
from onstage_envs.tasks.terrain.ground import CELL, PAD_RADIUS
from onstage_protos.data.levels import LevelSpace
from onstage_protos.data.spaces import Array

PATCH_RADIUS = 3.0
NODES = 2 * round(PATCH_RADIUS / CELL) + 1
SPAN = 6.0
"""Of heights, around 0: room for the steepest slope with the steepest stairs on it."""

RANGES = {
    "noise_height": (0.0, 0.1),
    "noise_wavelength": (0.2, 1.0),
    "slope": (-20.0, 18.0),
    "stair_rise": (-0.08, 0.05),
    "stair_tread": (0.15, 0.6),
    "gap_width": (0.0, 0.06),
    "block_height": (0.0, 0.06),
    "block_width": (0.15, 0.6),
}
"""What 0 and 1 stand for, in m and degrees."""

# The easiest level is flat: every height is zero. Lengths, which can't be zero, don't matter then.
SPACE = LevelSpace(
    names=tuple(RANGES),
    easiest=tuple(None if low > 0 else abs(low) / (high - low) for low, high in RANGES.values()),
)

_GAP_DEPTH, _GAP_EVERY = 0.15, 0.6
_LOWS, _HIGHS = np.array(list(RANGES.values())).T
_X = shapes.axis(NODES)
_PAD = PAD_RADIUS + 1.5 * CELL
_END = PATCH_RADIUS - _PAD
_FROM_PAD = np.clip(np.hypot(_X, _X[:, None]) - _PAD, 0, _END)
"""How far each node is from the pad, up to the rim."""
_FADE = shapes.ramp(_FROM_PAD, 0, 0.12) * shapes.ramp(_FROM_PAD, _END, _END - 0.12)


def draw(numbers: Array, seed: int) -> Array:
    """[NODES, NODES] heights, with the rim at 0."""
    values = _LOWS + (_HIGHS - _LOWS) * SPACE.check(numbers)
    noise, wavelength, slope, rise, tread, gap, block, width = values
    random = np.random.default_rng(seed)
    heights = math.tan(math.radians(slope)) * _FROM_PAD + rise * np.ceil(_FROM_PAD / tread)
    bumps = noise / 2 * shapes.noise(random, NODES, wavelength / 2)
    bumps += block * shapes.blocks(random, NODES, width)
    # A gap narrower than a cell would be scattered holes, so make it a cell wide, and shallower.
    in_gap = max(gap, CELL) > (_FROM_PAD + _GAP_EVERY / 2) % _GAP_EVERY
    bumps -= _GAP_DEPTH * min(1, gap / CELL) ** 2 * in_gap
    return heights - heights[0, 0] + bumps * _FADE
