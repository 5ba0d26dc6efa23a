"""The course: a tile of each type in each of ten rows of rising difficulty, after legged_gym."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from onstage_envs.tasks.terrain import shapes
from onstage_envs.tasks.terrain.ground import CELL, PAD_RADIUS, Ground
from onstage_protos.data.spaces import Array

TILE = 3.0
DIFFICULTIES = np.linspace(0, 1, 10)
"""By row. Rows go along y, and types along x."""

_CELLS, _BORDER_CELLS = round(TILE / CELL), 50
_X = shapes.axis(_CELLS + 1)
_FROM_CENTRE = np.maximum(abs(_X), abs(_X[:, None]))
"""Each node's distance from its tile's centre, along x or y, whichever is greater."""
_PAD = PAD_RADIUS + CELL
_FADE = shapes.ramp(np.hypot(_X, _X[:, None]), _PAD + CELL, _PAD + 0.2) * shapes.ramp(
    _FROM_CENTRE, TILE / 2 - 1e-9, TILE / 2 - 0.16
)
"""A factor on heights, which is zero on the centre pad and at the tile's edge."""
_RISERS = _PAD + 0.24 * np.arange(4)
_BOXES, _STONES = 20, 260

Box = tuple[float, ...]
Tile = tuple[Array, list[Box]]


def _box(x: float, y: float, half_x: float, half_y: float, top: float, floor: float = 0) -> Box:
    """It goes well into the floor, so that no foot is pushed out through its bottom."""
    half_z = (top - floor + 0.1) / 2
    return x, y, top - half_z, half_x, half_y, half_z


def _rough(random: np.random.Generator, difficulty: float) -> Tile:
    return (0.005 + 0.035 * difficulty) * shapes.noise(random, len(_X), 0.16) * _FADE, []


def _slope(sign: int, random: np.random.Generator, difficulty: float) -> Tile:
    return sign * math.tan(0.4 * difficulty) * (
        np.maximum(_FROM_CENTRE, _PAD) - _FROM_CENTRE.max()
    ), []


def _stairs_up(random: np.random.Generator, difficulty: float) -> Tile:
    """Out of a pit. The top step hides where the heightfield climbs back."""
    rise, rim = 0.02 + 0.07 * difficulty, TILE / 2 - CELL
    floor, boxes = -rise * len(_RISERS), []
    for step, (inner, outer) in enumerate(zip(_RISERS, [*_RISERS[1:], rim], strict=True), 1):
        half, top = (outer - inner) / 2, floor + step * rise
        for middle in (inner + half, -inner - half):
            boxes += [
                _box(middle, 0, half, outer, top, floor),
                _box(0, middle, inner, half, top, floor),
            ]
    return floor * (rim - CELL / 2 > _FROM_CENTRE), boxes


def _stairs_down(random: np.random.Generator, difficulty: float) -> Tile:
    rise = 0.02 + 0.07 * difficulty
    return 0 * _FROM_CENTRE, [
        _box(0, 0, half, half, rise * n) for n, half in enumerate(_RISERS[::-1], 1)
    ]


def _boxes(random: np.random.Generator, difficulty: float) -> Tile:
    """Boxes in evenly spread directions, so that there is no way around them all."""
    boxes: list[Box] = []
    while len(boxes) < _BOXES:
        angle = 2 * math.pi * (len(boxes) + random.random()) / _BOXES
        place = random.uniform(_PAD, TILE * 0.6) * np.array([math.cos(angle), math.sin(angle)])
        # Their sides fall halfway between nodes.
        place, halves = CELL * np.rint(place / CELL), CELL * random.integers(3, 6, 2)
        off_the_pad = np.hypot(*np.maximum(abs(place) - halves, 0)) > _PAD
        if off_the_pad and (abs(place) + halves).max() < TILE / 2 - CELL:
            (x, y), (half_x, half_y) = place, halves
            boxes.append(
                _box(x, y, half_x, half_y, (0.01 + 0.07 * difficulty) * random.uniform(0.5, 1))
            )
    return 0 * _FROM_CENTRE, boxes


def _rubble(random: np.random.Generator, difficulty: float) -> Tile:
    """Rounded stones, 12 to 24 cm across."""
    x, y = random.uniform(-TILE / 2, TILE / 2, (2, _STONES, 1, 1))
    radius, height = random.uniform(0.06, 0.12, x.shape), random.uniform(0.5, 1, x.shape)
    domes = height * (1 - ((_X - x) ** 2 + (_X[:, None] - y) ** 2) / radius**2)
    return (0.01 + 0.07 * difficulty) * domes.max(axis=0, initial=0) * _FADE, []


def _waves(random: np.random.Generator, difficulty: float) -> Tile:
    """Waves that are 0.8 m long."""
    along, across = np.sin(2 * math.pi * (_X / 0.8 + random.random((2, 1))))
    return (0.01 + 0.05 * difficulty) * (along + across[:, None]) / 2 * _FADE, []


TYPES: dict[str, Callable[[np.random.Generator, float], Tile]] = {
    "rough": _rough,
    "slope_up": partial(_slope, 1),
    "slope_down": partial(_slope, -1),
    "stairs_up": _stairs_up,
    "stairs_down": _stairs_down,
    "boxes": _boxes,
    "rubble": _rubble,
    "waves": _waves,
}
"""Up and down are as a robot meets them, leaving the pad."""

SHAPE = len(DIFFICULTIES), len(TYPES)
CENTRES = TILE * (np.moveaxis(np.indices(SHAPE), 0, 2) - (np.array(SHAPE) - 1) / 2)[..., ::-1]
"""[rows, types, 2]."""


def build_course(seed: int, size: float = 1.0) -> Ground:
    heights = np.zeros(np.array(SHAPE) * _CELLS + 1)
    boxes = []
    for row, difficulty in enumerate(DIFFICULTIES):
        for kind, make in enumerate(TYPES.values()):
            tile, own = make(np.random.default_rng([seed, row, kind]), difficulty)
            heights[row * _CELLS :, kind * _CELLS :][: len(tile), : len(tile)] = tile
            boxes += [np.add(box, [*CENTRES[row, kind], 0, 0, 0, 0]) for box in own]
    return Ground.from_heights(np.pad(heights, _BORDER_CELLS), np.array(boxes), size)
