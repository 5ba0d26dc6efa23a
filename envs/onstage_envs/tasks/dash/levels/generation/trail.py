"""A way through an obstacle, which is drawn first so that anything can be built around it."""

import bisect

from onstage_envs.tasks.dash.game.objects import SHAPES
from onstage_envs.tasks.dash.game.state import HALF
from onstage_envs.tasks.dash.levels.level import Placed

_STRIDE = 8.0


class Trail:
    """Points of the player's centre, from left to right, and the objects that keep clear of them.

    Args:
        slack: how far an object stays from the player, across and up.
    """

    def __init__(self, y: float, speed: float, slack: tuple[float, float]) -> None:
        self.xs, self.ys = [0.0], [y]
        self.objects: list[Placed] = []
        self._speed = speed
        self._slack = slack

    @property
    def x(self) -> float:
        return self.xs[-1]

    @property
    def y(self) -> float:
        return self.ys[-1]

    def y_at(self, x: float) -> float:
        return self.ys[min(bisect.bisect(self.xs, x), len(self.ys) - 1)]

    def fly(self, seconds: float, vy: float = 0.0, gravity: float = 0.0) -> None:
        x, y = self.x, self.y
        points = max(1, round(seconds * self._speed / _STRIDE))
        for point in range(1, points + 1):
            t = seconds * point / points
            self.xs.append(x + self._speed * t)
            self.ys.append(y + vy * t - gravity * t * t / 2)

    def run(self, distance: float, rise: float = 0.0) -> None:
        if distance > 0:
            self.fly(distance / self._speed, rise * self._speed / distance)

    def fall_to(self, y: float, vy: float, gravity: float) -> None:
        """Flies until it comes to `y` on the far side of its arc."""
        arrival = max(0.0, vy * vy + 2 * gravity * (self.y - y)) ** 0.5
        self.fly((vy + (arrival if gravity > 0 else -arrival)) / gravity, vy, gravity)
        self.ys[-1] = y

    def put(self, id: int, x: float, y: float, rotation: float = 0) -> None:
        self.objects.append(Placed(id, round(x), round(y), rotation))

    def is_clear(self, id: int, x: float, y: float) -> bool:
        shape = SHAPES[id]
        across = shape.width / 2 + HALF + self._slack[0]
        up = shape.height / 2 + HALF + self._slack[1]
        first, last = bisect.bisect(self.xs, x - across), bisect.bisect(self.xs, x + across)
        within = across <= x <= self.x - across
        return within and all(abs(y - passing) > up for passing in self.ys[first:last])

    def offer(self, id: int, x: float, y: float, rotation: float = 0) -> bool:
        """Puts the object there if that keeps clear, and returns whether it does."""
        if is_clear := self.is_clear(id, x, y):
            self.put(id, x, y, rotation)
        return is_clear
