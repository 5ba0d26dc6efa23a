"""Pictures of the game, in flat colours."""

import bisect
import math
from typing import TYPE_CHECKING

from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.physics import HALF, Record
from onstage_envs.tasks.dash.levels.level import Level, Placed
from onstage_protos.runtime.errors import require_extra

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageDraw import ImageDraw

WIDTH, HEIGHT = 720, 380

_PLAYER_AT, _FLOOR_DEPTH, _HEADROOM = 180, 40, 50
_SKY, _GROUND, _LINE, _PLAYER, _DEAD = "#16213e", "#0d1326", "#9fb4e8", "#7cf29a", "#ffffff"
_YELLOW, _PINK, _BLUE = "#ffd93d", "#ff8ad8", "#4dd0ff"
_COLOURS = {
    o.SOLID: "#33477f",
    o.HAZARD: "#ff5c5c",
    **dict.fromkeys((o.YELLOW_PAD, o.YELLOW_ORB, o.INVERTED_PORTAL), _YELLOW),
    **dict.fromkeys((o.PINK_PAD, o.PINK_ORB, o.SHIP_PORTAL), _PINK),
    **dict.fromkeys((o.BLUE_PAD, o.BLUE_ORB, o.UPRIGHT_PORTAL), _BLUE),
    o.CUBE_PORTAL: _PLAYER,
    o.SPEED_PORTAL: "#ff9f43",
}
_SQUARE = ((-1, -1), (1, -1), (1, 1), (-1, 1))
_SPIKE = ((-1, -1), (1, -1), (0, 1))
_DART = ((-1, -0.8), (1.2, 0), (-1, 0.8), (-0.5, 0))
_CHEVRON = ((-1, -0.5), (0, -0.5), (1, 0), (0, 0.5), (-1, 0.5), (0, 0))


class _Canvas:
    """Takes the level's coordinates."""

    def __init__(self, pen: "ImageDraw", left: float, bottom: float) -> None:
        self._pen, self._left, self._top = pen, left, bottom + HEIGHT

    def polygon(
        self,
        corners: tuple[tuple[float, float], ...],
        at: tuple[float, float],
        half: tuple[float, float],
        clockwise: float = 0.0,
        **style: str,
    ) -> None:
        cos, sin = math.cos(math.radians(clockwise)), math.sin(math.radians(clockwise))
        x, y = at[0] - self._left, self._top - at[1]
        scaled = ((u * half[0], -v * half[1]) for u, v in corners)
        points = [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in scaled]
        self._pen.polygon(points, style.get("fill"), style.get("outline"))

    def thing(self, placed: Placed) -> None:
        kind, width, height, _ = o.SHAPES[placed.id]
        at, colour, turn = (placed.x, placed.y), _COLOURS[kind], placed.rotation
        if kind == o.HAZARD:  # Drawn larger than it is, as players expect.
            self.polygon(_SPIKE, at, (13, 15 if placed.id == 8 else 8), turn, fill=colour)
        elif kind == o.SPEED_PORTAL:
            self.polygon(_CHEVRON, at, (width / 2, height / 2), turn, fill=colour)
        elif kind == o.SOLID or o.YELLOW_PAD <= kind <= o.BLUE_PAD:
            edge = _LINE if kind == o.SOLID else colour
            self.polygon(_SQUARE, at, (width / 2, height / 2), turn, fill=colour, outline=edge)
        else:
            width, height = (height, width) if round(turn / 90) % 2 else (width, height)
            x, y = placed.x - self._left, self._top - placed.y
            box = (x - width / 2.4, y - height / 2.4, x + width / 2.4, y + height / 2.4)
            self._pen.ellipse(box, colour if kind >= o.YELLOW_ORB else None, colour, width=4)


def draw(level: Level, player: Record) -> "Image":
    require_extra("video", "Drawing the game", "PIL")
    from PIL import Image, ImageDraw

    x, y, vy, floor = (float(player[name]) for name in ("x", "y", "vy", "floor"))
    picture = Image.new("RGB", (WIDTH, HEIGHT), _SKY)
    pen, left = ImageDraw.Draw(picture), x - _PLAYER_AT
    canvas = _Canvas(pen, left, max(floor - _FLOOR_DEPTH, y + _HEADROOM - HEIGHT))
    walls = [floor - HEIGHT, floor + o.CORRIDOR + HEIGHT] if player["ship"] else [-HEIGHT]
    for middle in walls:
        canvas.polygon(_SQUARE, (x, middle), (WIDTH, HEIGHT), fill=_GROUND, outline=_LINE)
    canvas.polygon(_SQUARE, (level.length + HALF, y), (2, 2 * HEIGHT), fill=_PLAYER)
    first, last = (
        bisect.bisect(level.in_play, edge, key=lambda placed: placed.x)
        for edge in (left - 50, left + WIDTH + 50)
    )
    for placed in level.in_play[first:last]:
        canvas.thing(placed)

    if player["ship"]:
        shape, turn = _DART, -math.degrees(math.atan2(vy, player["speed"]))
    else:
        shape, turn = _SQUARE, 0.0 if player["grounded"] else -0.149 * vy
    canvas.polygon(shape, (x, y), (HALF, HALF), turn, fill=_DEAD if player["dead"] else _PLAYER)
    progress = min(1.0, x / level.length)
    pen.rectangle((0, 0, WIDTH * progress, 4), _PLAYER)
    pen.text((8, 10), f"{math.floor(100 * progress)}%", _LINE, font_size=16)
    return picture
