"""Pictures of the game, in flat colours."""

import bisect
import math
from typing import TYPE_CHECKING

from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.state import HALF, Record
from onstage_envs.tasks.dash.levels.level import Level, Placed
from onstage_protos.runtime.errors import require_extra

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageDraw import ImageDraw

WIDTH, HEIGHT = 720, 380

Corners = tuple[tuple[float, float], ...]

_PLAYER_AT, _FLOOR_DEPTH, _HEADROOM = 180, 40, 110
_SKY, _GROUND, _LINE, _PLAYER, _DEAD = "#16213e", "#0d1326", "#9fb4e8", "#7cf29a", "#ffffff"
_YELLOW, _PINK, _BLUE, _RED, _ORANGE = "#ffd93d", "#ff8ad8", "#4dd0ff", "#ff5c5c", "#ff9f43"
_COLOURS = {
    **dict.fromkeys((o.SOLID, o.SLOPE), "#33477f"),
    **dict.fromkeys((o.HAZARD, o.RED_PAD, o.RED_ORB, o.BALL_PORTAL), _RED),
    **dict.fromkeys((o.YELLOW_PAD, o.YELLOW_ORB, o.INVERTED_PORTAL), _YELLOW),
    **dict.fromkeys((o.PINK_PAD, o.PINK_ORB, o.SHIP_PORTAL, o.MINI_PORTAL), _PINK),
    **dict.fromkeys((o.BLUE_PAD, o.BLUE_ORB, o.UPRIGHT_PORTAL, o.WAVE_PORTAL), _BLUE),
    **dict.fromkeys((o.GREEN_ORB, o.CUBE_PORTAL, o.FULL_SIZE_PORTAL), _PLAYER),
    **dict.fromkeys((o.SPEED_PORTAL, o.UFO_PORTAL), _ORANGE),
    o.BLACK_ORB: "#6b6f80",
    o.BREAKABLE: "#5c4a3a",
}


def _star(points: int, inner: float) -> Corners:
    angles = (math.pi * i / points for i in range(2 * points))
    radii = (1, inner) * points
    return tuple((r * math.cos(a), r * math.sin(a)) for a, r in zip(angles, radii, strict=True))


_SQUARE = ((-1, -1), (1, -1), (1, 1), (-1, 1))
_SPIKE = ((-1, -1), (1, -1), (0, 1))
_WEDGE = ((-1, -1), (1, -1), (1, 1))
_CHEVRON = ((-1, -0.5), (0, -0.5), (1, 0), (0, 0.5), (-1, 0.5), (0, 0))
_DIAMOND, _CIRCLE, _SAW = _star(2, 1), _star(12, 1), _star(10, 0.75)
_DART = ((-1, -0.8), (1.2, 0), (-1, 0.8), (-0.5, 0))
_SAUCER = ((-1.2, -0.3), (-0.6, -1), (0.6, -1), (1.2, -0.3), (0.6, 0), (0.4, 0.9), (-0.4, 0.9))
_ARROW = ((-0.6, -0.6), (0.8, 0), (-0.6, 0.6))
_FIGURES: tuple[Corners, ...] = (_SQUARE, _DART, _CIRCLE, (*_SAUCER, (-0.6, 0)), _ARROW)
"""The player, by mode."""


class _Canvas:
    """Takes the level's coordinates."""

    def __init__(self, pen: "ImageDraw", left: float, bottom: float) -> None:
        self._pen, self._left, self._top = pen, left, bottom + HEIGHT

    def polygon(
        self,
        corners: Corners,
        at: tuple[float, float],
        half: tuple[float, float],
        clockwise: float = 0.0,
        fill: str | None = None,
        outline: str | None = None,
    ) -> None:
        cos, sin = math.cos(math.radians(clockwise)), math.sin(math.radians(clockwise))
        x, y = at[0] - self._left, self._top - at[1]
        scaled = ((u * half[0], -v * half[1]) for u, v in corners)
        points = [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in scaled]
        if fill:
            self._pen.polygon(points, fill, outline)
        else:
            self._pen.line(points + points[:2], outline, 3, "curve")

    def thing(self, placed: Placed, shape: o.Shape) -> None:
        kind, at, turn = shape.kind, (placed.x, placed.y), placed.rotation
        colour = _COLOURS[kind]
        across = placed.scale_x * (-1 if placed.mirrored else 1)
        up = placed.scale_y * (-1 if placed.flipped else 1)
        half = (across * shape.width / 2, up * shape.height / 2)
        if shape.outline == o.DISC:
            radius = 1.1 * max(map(abs, half))
            self.polygon(_SAW, at, (radius, radius), turn, colour)
        elif kind == o.HAZARD and shape.outline == o.BOX:  # Drawn larger than it is, as expected.
            half = (across * min(13, 2.2 * shape.width), up * min(15, 1.25 * shape.height))
            self.polygon(_SPIKE, at, half, turn, colour)
        elif kind in (o.SOLID, o.BREAKABLE) or shape.outline == o.WEDGE:
            corners = _WEDGE if shape.outline == o.WEDGE else _SQUARE
            self.polygon(corners, at, half, 0 if turn % 90 else turn, colour, _LINE)
        elif kind in o.PADS or kind == o.SPEED_PORTAL:
            self.polygon(_SQUARE if kind in o.PADS else _CHEVRON, at, half, turn, colour)
        elif kind in o.ORBS:
            self.polygon(_CIRCLE, at, (0.8 * half[0], 0.8 * half[1]), turn, colour)
        else:
            is_size = kind in (o.MINI_PORTAL, o.FULL_SIZE_PORTAL)
            self.polygon(_DIAMOND if is_size else _CIRCLE, at, half, turn, outline=colour)
            if kind in o.MODE_PORTALS:
                self.polygon(_FIGURES[o.MODE_PORTALS.index(kind)], at, (7, 7), fill=colour)

    def player(self, player: Record) -> None:
        mode, vy, turn = int(player["mode"]), float(player["vy"]), 0.0
        if mode in (o.SHIP, o.WAVE):
            turn = -math.degrees(math.atan2(vy, o.SPEEDS[player["gear"]]))
        elif player["climb"]:
            turn = -math.degrees(math.atan(player["climb"] * player["up"]))
        elif mode == o.CUBE and not player["grounded"]:
            turn = -0.149 * vy
        half, at = HALF * (0.6 if player["mini"] else 1), (player["x"], player["y"])
        colour = _DEAD if player["dead"] else _PLAYER
        self.polygon(_FIGURES[mode], at, (half, half * player["up"]), turn, colour)


def draw(level: Level, player: Record) -> "Image":
    require_extra("video", "Drawing the game", "PIL")
    from PIL import Image, ImageDraw

    x, y, floor = (float(player[name]) for name in ("x", "y", "floor"))
    picture = Image.new("RGB", (WIDTH, HEIGHT), _SKY)
    pen, left = ImageDraw.Draw(picture), x - _PLAYER_AT
    walls, bottom = [floor - HEIGHT], floor - _FLOOR_DEPTH
    if player["mode"] == o.CUBE:
        bottom = max(bottom, y + _HEADROOM - HEIGHT)
    else:
        walls.append(floor + o.CORRIDORS[player["mode"]] + HEIGHT)
    canvas = _Canvas(pen, left, bottom)
    for middle in walls:
        canvas.polygon(_SQUARE, (x, middle), (WIDTH, HEIGHT), fill=_GROUND, outline=_LINE)
    canvas.polygon(_SQUARE, (level.length + HALF, y), (2, 2 * HEIGHT), fill=_PLAYER)
    first, last = (
        bisect.bisect(level.in_play, edge, key=lambda placed: placed.x)
        for edge in (left - level.reach, left + WIDTH + level.reach)
    )
    for placed in level.in_play[first:last]:
        canvas.thing(placed, level.shapes[placed.id])
    canvas.player(player)
    progress = min(1.0, x / level.length)
    pen.rectangle((0, 0, WIDTH * progress, 4), _PLAYER)
    pen.text((8, 10), f"{math.floor(100 * progress)}%", _LINE, font_size=16)
    return picture
