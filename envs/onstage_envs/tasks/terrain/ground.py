"""A heightfield with boxes on it, and the lookup that answers every question about its height."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from onstage_protos.data.spaces import Array

CELL = 0.04
"""Like all lengths in this package, it is for a robot of size 1."""
PAD_RADIUS = 0.6

LEVEL = 0.5
"""The stored value of height 0. It is exact in float32, so flat ground reads exactly zero."""


@dataclass(frozen=True)
class Ground:
    """Grids are [y, x], in float32, from 0 to 1 as MuJoCo keeps them.

    Attributes:
        field: the heightfield.
        lookup: the same nodes, with the boxes included.
        boxes: [n, 6]: the centre and the half sizes of each, in m. All are axis-aligned.
        span: the height between the values 0 and 1, in m.
        centre: x and y.
    """

    field: Array
    lookup: Array
    boxes: Array
    cell: float
    span: float
    centre: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def from_heights(cls, heights: Array, boxes: Array, size: float) -> Self:
        """Takes nodes `CELL` apart around the origin, and multiplies all lengths by `size`."""
        topped = heights.copy()
        rows, columns = ((np.arange(n) - (n - 1) / 2) * CELL for n in heights.shape)
        for x, y, z, half_x, half_y, half_z in boxes:
            under = np.ix_(abs(rows - y) < half_y, abs(columns - x) < half_x)
            topped[under] = np.maximum(topped[under], z + half_z)
        span = 2 * max(np.abs(heights).max(), np.abs(topped).max(), CELL)
        field, lookup = (np.asarray(LEVEL + h / span, np.float32) for h in (heights, topped))
        return cls(field, lookup, size * boxes, size * CELL, size * float(span))

    @property
    def half_sizes(self) -> Array:
        """In x and y."""
        return (np.array(self.field.shape[::-1]) - 1) * self.cell / 2

    def heights(self, xp: Any, points: Array, lookup: Array | None = None) -> Array:
        """The heights [...] at points [..., 2]. Beyond the edge, the height of the edge.

        It interpolates on the two triangles that MuJoCo makes of a cell, so it is exact but where
        a box's side crosses one. Bilinear interpolation is millimetres off on rough ground.

        Args:
            lookup: replaces `self.lookup`, so that JAX can pass it in as a traced array.
        """
        rows, columns = self.field.shape
        values = (self.lookup if lookup is None else lookup).reshape(-1)
        place = (xp.nan_to_num(points) + (self.half_sizes - self.centre)) / self.cell
        place = xp.minimum(xp.maximum(place, 0), np.array([columns, rows]) - 1.01)
        corner = place.astype(xp.int32)
        x, y = place[..., 0] - corner[..., 0], place[..., 1] - corner[..., 1]
        index = corner[..., 1] * columns + corner[..., 0]
        first, last = values[index], values[index + columns + 1]
        middle = values[index + xp.where(x > y, 1, columns)]
        rise = xp.maximum(x, y) * (middle - first) + xp.minimum(x, y) * (last - middle)
        return (first - LEVEL + rise) * self.span

    def around(self, centre: Array, radius: float) -> Self:
        """A square part of it, small enough to draw."""
        corner = np.subtract(self.centre, self.half_sizes)
        low, high = (
            np.clip(
                np.rint((centre + side - corner) / self.cell), 0, self.field.shape[::-1]
            ).astype(int)
            for side in (-radius, radius + self.cell)
        )
        part = np.s_[low[1] : high[1], low[0] : high[0]]
        x, y = corner + (low + high - 1) * self.cell / 2
        boxes = self.boxes[(np.abs(self.boxes[:, :2] - centre) < radius).all(axis=1)]
        field, lookup = self.field[part].copy(), self.lookup[part].copy()
        return replace(self, field=field, lookup=lookup, boxes=boxes, centre=(x, y))


def nearest_boxes(xp: Any, boxes: Array, points: Array, count: int) -> Array:
    """[points, count, 6]: those that come closest to each point, seen from above."""
    gaps = xp.maximum(xp.abs(points[:, None] - boxes[:, :2]) - boxes[:, 3:5], 0)
    return xp.asarray(boxes)[xp.argsort((gaps * gaps).sum(axis=2), axis=1)[:, :count]]
