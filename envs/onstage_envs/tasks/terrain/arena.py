"""The tiled arena: one heightfield of a fixed size, with a level on each tile."""

import math

import numpy as np

from onstage_envs.tasks.terrain import levels
from onstage_envs.tasks.terrain.ground import CELL, LEVEL, Ground
from onstage_protos.data.levels import Levels

MAX_TILES = 16 * 16
"""At the default reach, a tile needs 0.45 MB in each copy of the ground."""


class Arena:
    """Levels are written into `ground` in place.

    Args:
        reach: from a tile's centre to the next patch, or to the edge. It is flat past the patch.
        relief: multiplies every level's heights.

    Attributes:
        centres: [tiles, 2], in m.
    """

    def __init__(self, tiles: int, reach: float, size: float, relief: float = 1.0) -> None:
        columns = math.ceil(math.sqrt(tiles))
        margin = math.ceil(reach / CELL)
        self._nodes = margin + (margin + levels.NODES // 2) * np.stack(
            np.divmod(np.arange(tiles), columns), axis=1
        )
        shape = self._nodes.max(axis=0) + margin + 1
        field = np.full(shape, LEVEL, np.float32)
        span = levels.SPAN * size * relief
        self.ground = Ground(field, field, np.zeros((0, 6)), CELL * size, span)
        self.centres = (self._nodes - (shape - 1) / 2)[:, ::-1] * CELL * size

    def write(self, new: Levels) -> None:
        """A level for each tile."""
        corners = self._nodes - levels.NODES // 2
        for (row, column), numbers, seed in zip(corners, *new, strict=True):
            patch = LEVEL + levels.draw(numbers, int(seed)) / levels.SPAN
            self.ground.field[row : row + levels.NODES, column : column + levels.NODES] = patch
