"""A level being laid from left to right, and the ids that it is made of."""

import random
from collections.abc import Mapping

from onstage_envs.tasks.dash.game.objects import BLOCK
from onstage_envs.tasks.dash.levels.level import Placed

BRICK, SLAB, SLOPE, WIDE_SLOPE, BREAKABLE = 1, 40, 289, 291, 143
SPIKE, THORNS, SMALL_SPIKES, SAWS = 8, 9, (39, 103), (98, 89, 88)
YELLOW_PAD, PINK_PAD, BLUE_PAD, YELLOW_ORB, PINK_ORB, BLUE_ORB = 35, 140, 67, 36, 141, 84
UPRIGHT, INVERTED, FULL_SIZE, MINI, SLOWEST = 10, 11, 99, 101, 200
MODE_PORTALS = (12, 13, 47, 111, 660)


class Course:
    """Each obstacle begins at `x`, on the ground, with an upright cube of full size."""

    def __init__(self, rng: random.Random, traits: Mapping[str, float]) -> None:
        self.rng = rng
        self.traits = traits
        self.tightness = traits["tightness"]
        self.objects: list[Placed] = []
        self.x = 450.0
        self.pace = 1.0
        """The speed here, as a share of the normal one."""

    def put(self, id: int, dx: float, y: float, rotation: float = 0) -> None:
        self.objects.append(Placed(id, round(self.x + dx), y, rotation))

    def row(self, id: int, start: float, stop: float, y: float, rotation: float = 0) -> None:
        for dx in range(round(start), round(stop) + 1, round(BLOCK)):
            self.put(id, dx, y, rotation)

    def tower(self, dx: float, height: int) -> None:
        for storey in range(height):
            self.put(BRICK, dx, 15 + BLOCK * storey)

    def up_to(self, most: int) -> int:
        """From 1 to `most`, and larger in a tighter level."""
        return 1 + min(most - 1, int(most * self.rng.random() * (0.4 + self.tightness)))

    def chance(self, share: float) -> bool:
        return self.rng.random() < share
