"""Success on the course by type and difficulty: as a table, and on a map."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from onstage_envs.tasks.terrain.course import CENTRES, DIFFICULTIES, SHAPE, TILE, TYPES
from onstage_envs.tasks.terrain.ground import Ground
from onstage_protos.data.spaces import Array

_PIXELS, _LEFT, _TOP = 96, 110, 56
_FAILED, _CROSSED, _UNPLAYED = np.array([(232, 122, 72), (110, 170, 225), (200, 200, 200)])


def by_tile(episodes: Sequence[Mapping[str, float]]) -> Array:
    """[types, rows]: the success rate on each tile, with NaN where no episode was played."""
    tiles, size = [int(episode["tile"]) for episode in episodes], np.prod(SHAPE)
    played = np.bincount(tiles, minlength=size)
    crossed = np.bincount(tiles, [episode["success"] for episode in episodes], size)
    return (crossed / np.where(played, played, np.nan)).reshape(SHAPE).T


class Table(dict[str, list[float | None]]):
    """By type, and then by row. None where a tile was not played."""

    def __str__(self) -> str:
        lines = [
            "",
            f"{'difficulty':<12}" + "".join(f"{difficulty:6.2f}" for difficulty in DIFFICULTIES),
        ]
        for name, rates in self.items():
            cells = ("     -" if rate is None else f"{rate:6.0%}" for rate in rates)
            lines.append(f"{name:<12}" + "".join(cells))
        return "\n".join(lines)


def as_table(rates: Array) -> Table:
    rows = np.where(np.isnan(rates), np.array(None), rates).tolist()
    return Table(zip(TYPES, rows, strict=True))


def draw(course: Ground, rates: Array) -> Image.Image:
    """Each tile in relief, coloured by its score."""
    picture = Image.new("RGB", (_LEFT + _PIXELS * SHAPE[0], _TOP + _PIXELS * SHAPE[1]), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    pen.text((_LEFT, 16), "Tiles crossed without a fall, by difficulty", "black", font, "lm")
    grid = np.moveaxis(np.indices((_PIXELS - 2,) * 2), 0, 2) * TILE / (_PIXELS - 3) - TILE / 2
    for (kind, row), rate in np.ndenumerate(rates):
        x, y = _LEFT + row * _PIXELS, _TOP + kind * _PIXELS
        slope = np.add(*np.gradient(course.heights(np, CENTRES[row, kind] + grid), TILE / _PIXELS))
        colour = _UNPLAYED if np.isnan(rate) else _FAILED + rate * (_CROSSED - _FAILED)
        shaded = colour * (1 + 0.45 * np.tanh(slope))[..., None]
        picture.paste(Image.fromarray(shaded.clip(0, 255).astype(np.uint8)), (x, y))
        if not np.isnan(rate):
            pen.text((x + _PIXELS / 2, y + _PIXELS / 2), f"{rate:.0%}", "black", font, "mm")
    for row, difficulty in enumerate(DIFFICULTIES):
        pen.text(
            (_LEFT + (row + 0.5) * _PIXELS, _TOP - 12), f"{difficulty:.2f}", "black", font, "mm"
        )
    for kind, name in enumerate(TYPES):
        pen.text((_LEFT - 8, _TOP + (kind + 0.5) * _PIXELS), name, "black", font, "rm")
    return picture
