"""Levels from a short vector of numbers in [0, 1] and a seed. The solver proves each passable."""

import random
from collections.abc import Callable, Sequence

from onstage_envs.tasks.dash.game.objects import BLOCK, CORRIDOR, SLAB_ID, SPEEDS
from onstage_envs.tasks.dash.levels.level import Level, Placed
from onstage_envs.tasks.dash.search.solver import UnpassableError, solve
from onstage_protos.data.levels import LevelSpace
from onstage_protos.runtime.errors import InputError

TRAITS = ("density", "tightness", "blocks", "pads", "orbs", "ship", "gravity", "speed")
"""The first two make obstacles closer and harder. The others are how often each kind comes."""
SPACE = LevelSpace(names=TRAITS, easiest=(0,) * len(TRAITS))

LENGTH = 6000.0
MAX_OBJECTS = 1024
"""In a level of `LENGTH`."""
PROOF_TICKS = 6
"""Every level is passable with a decision this often."""

_BLOCK, _SPIKE, _THORNS, _SMALL_SPIKES = 1, 8, 9, (39, 103)
_YELLOW_PAD, _PINK_PAD, _BLUE_PAD, _YELLOW_ORB, _PINK_ORB, _BLUE_ORB = 35, 140, 67, 36, 141, 84
_UPRIGHT, _INVERTED, _CUBE, _SHIP, _SLOWEST = 10, 11, 12, 13, 200
_TRIES = 200


class _Course:
    """A level being laid from left to right. Each obstacle begins at `x`, and moves it on."""

    def __init__(self, rng: random.Random, tightness: float) -> None:
        self.rng = rng
        self.tightness = tightness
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
            self.put(_BLOCK, dx, 15 + BLOCK * storey)

    def up_to(self, most: int) -> int:
        """From 1 to `most`, and larger in a tighter level."""
        return 1 + min(most - 1, int(most * self.rng.random() * (0.4 + self.tightness)))

    def spikes(self) -> None:
        width = BLOCK * (self.up_to(2 if self.pace < 1 else 3) - 1)
        id = self.rng.choice((_SPIKE, _SPIKE, _SPIKE, *_SMALL_SPIKES))
        self.row(id, 0, width, 15 if id == _SPIKE else 6)
        self.x += width

    def low_roof(self) -> None:
        width = BLOCK * self.rng.randint(1, 4)
        self.row(_SPIKE, 0, width, 75, 180)
        self.row(_BLOCK, 0, width, 105)
        self.x += width

    def plateau(self) -> None:
        blocks, height = self.rng.randint(1, 9), self.up_to(2)
        for i in range(blocks):
            self.tower(BLOCK * i, height)
        if blocks > 6:
            self.put(_SPIKE, BLOCK * (blocks - 2), 15 + BLOCK * height)
        if self.rng.random() < self.tightness:
            self.put(_SPIKE, -BLOCK, 15)
        self.x += BLOCK * blocks + 60 * self.pace

    def stepping_stones(self) -> None:
        height, slabs = 1, self.rng.random() < 0.4
        for stones_left in reversed(range(1 + self.up_to(4))):
            width = BLOCK * (self.rng.random() > self.tightness)
            if slabs:
                self.row(SLAB_ID, 0, width, BLOCK * height - 7)
            else:
                for dx in {0, width}:
                    self.tower(dx, height)
            rise = self.rng.choice((1, 1, 0, -1 if height > 1 else 0))
            gap = (125 - 15 * rise) * self.pace
            if stones_left:
                self.row(_THORNS, width + BLOCK, width + gap - 25, 5)
            self.x += width + gap
            height += rise

    def pad(self) -> None:
        pink = self.rng.random() < 0.3
        self.put(_PINK_PAD if pink else _YELLOW_PAD, 0, 2)
        if pink or self.rng.random() < 0.5:
            self.row(_SPIKE, 15 * self.pace, (65 if pink else 135) * self.pace, 15)
        else:
            for i in range(self.rng.randint(2, 4)):
                self.tower(100 * self.pace + BLOCK * i, 3)
        self.x += (120 if pink else 260) * self.pace

    def orbs(self) -> None:
        dx = 0.0
        for _ in range(self.up_to(3)):
            dx += (115 if dx else 75) * self.pace
            pink = self.rng.random() < 0.3
            self.put(_PINK_ORB if pink else _YELLOW_ORB, dx, self.rng.choice((60, 75)))
        self.row(_THORNS, 0, dx + 75 * self.pace, 5)
        self.x += dx + 130 * self.pace

    def false_orb(self) -> None:
        self.put(_SPIKE, 0, 15)
        self.put(_YELLOW_ORB, 15, 75)
        self.row(_SPIKE, 15, 105 * self.pace, 135, 180)
        self.x += 105 * self.pace

    def upside_down(self) -> None:
        roof, way_in = self.rng.choice((165, 195)), self.rng.choice((0, 0, 1, 2))
        self.put((_INVERTED, _BLUE_PAD, _BLUE_ORB)[way_in], 0, (45, 2, 75)[way_in])
        dx = 120 * self.pace
        for _ in range(self.up_to(3)):
            dx += self.rng.uniform(170, 240) * self.pace
            self.row(_SPIKE, dx, dx + BLOCK * (self.up_to(2) - 1), roof - BLOCK, 180)
        dx += 180 * self.pace
        self.row(_THORNS, 90 * self.pace, dx - 60, 5)
        self.row(_BLOCK, -BLOCK, dx + BLOCK, roof)
        self.put(_UPRIGHT, dx, roof - 58)
        self.x += dx + 120 * self.pace

    def flight(self) -> None:
        self.put(_SHIP, 0, 45)
        self.x += 90 * self.pace
        storeys = round(CORRIDOR / BLOCK)
        gap = 5 - round(2 * self.tightness)
        low = 1
        for _ in range(2 + self.up_to(4)):
            self.x += self.rng.uniform(190, 280) * self.pace
            low = min(max(low + self.rng.randint(-3, 3), 0), storeys - gap)
            spiked = gap > 3 and self.rng.random() < 0.4
            for storey in (*range(low), *range(low + gap, storeys)):
                self.put(_BLOCK, 0, 15 + BLOCK * storey)
            if spiked:
                self.put(_SPIKE, 0, 15 + BLOCK * low)
        self.x += 200 * self.pace
        for y in (40, 150, 260):
            self.put(_CUBE, 0, y)
        self.x += 160 * self.pace

    def change_speed(self) -> None:
        choice = self.rng.randrange(len(SPEEDS))
        self.put(_SLOWEST + choice, 0, 45)
        self.pace = SPEEDS[choice] / SPEEDS[1]


def generate(traits: Sequence[float], seed: int, length: float = LENGTH) -> Level:
    """The same arguments always give the same level. It is about `length` long."""
    density, tightness, blocks, pads, orbs, ship, gravity, speed = SPACE.check(traits).tolist()
    odds: dict[Callable[[_Course], None], float] = {
        _Course.spikes: 1.0,
        _Course.low_roof: 0.25,
        _Course.plateau: blocks,
        _Course.stepping_stones: blocks,
        _Course.pad: pads,
        _Course.orbs: orbs,
        _Course.false_orb: 0.3 * orbs,
        _Course.flight: 0.5 * ship,
        _Course.upside_down: 0.5 * gravity,
        _Course.change_speed: 0.6 * speed,
    }
    rng = random.Random(seed)
    budget = round(5 * length)
    for _ in range(_TRIES):
        course = _Course(rng, tightness)
        while course.x < length - 300:
            (add_obstacle,) = rng.choices(list(odds), list(odds.values()))
            add_obstacle(course)
            course.x += (240 - 130 * density + rng.uniform(0, 90)) * course.pace
        level = Level(tuple(course.objects))
        try:
            solve(level, PROOF_TICKS, budget)
        except UnpassableError:
            continue
        return level
    raise InputError(f"no passable level of {length:,.0f} units came of {_TRIES} tries")


def numbered(number: int, traits: Sequence[float] | None = None) -> Level:
    """The level that `env.level=generated:N` names. With no `traits`, the number draws them."""
    rng = random.Random(f"traits {number}")
    return generate(traits or [rng.random() for _ in TRAITS], number)
