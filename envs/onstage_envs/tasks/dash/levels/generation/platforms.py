"""A cube's run over platforms at many heights, by jumps, drops, pads and orbs."""

from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.motion import CUBE_GRAVITY, JUMP
from onstage_envs.tasks.dash.game.objects import BLOCK
from onstage_envs.tasks.dash.game.state import HALF
from onstage_envs.tasks.dash.levels.generation import course as c
from onstage_envs.tasks.dash.levels.generation.corridors import fly_through
from onstage_envs.tasks.dash.levels.generation.course import Course
from onstage_envs.tasks.dash.levels.generation.trail import Trail

_GRAVITY, _JUMP = CUBE_GRAVITY[o.NORMAL_GEAR], JUMP[o.NORMAL_GEAR]
_PAD_SPEEDS = {c.YELLOW_PAD: 864.0, c.PINK_PAD: 561.6}
_ORB_SPEEDS = {c.YELLOW_ORB: _JUMP, c.PINK_ORB: 434.7}
_HIGHEST = 12 * BLOCK


class _Run:
    """Lays the trail and what it stands on. The dangers come last, wherever they fit."""

    def __init__(self, course: Course, highest: float) -> None:
        self.course, self.rng, self.highest = course, course.rng, highest
        slack = (16 - 9 * course.tightness, 3.0)
        self.trail = Trail(HALF, course.pace * o.SPEEDS[o.NORMAL_GEAR], slack)
        self.trail.run(60)
        self.landed_at = 0.0
        self.style = self._new_style()
        self.spiked_blocks: list[tuple[float, float]] = []
        """Places for one, as x and height. Each is built if it keeps clear of the trail."""
        self.spiked_roofs: list[tuple[float, float]] = []
        self.overhead: list[tuple[float, float]] = []

    @property
    def height(self) -> float:
        return self.trail.y - HALF

    def _new_style(self) -> str:
        return self.rng.choice(("pillar", "pillar", "slab", "slab", "block", "thick"))

    def _support(self, x: float, height: float) -> list[tuple[int, float, float]]:
        if not height:
            return []
        if self.style == "slab":
            return [(c.SLAB, x, height - 7)]
        depth = {"pillar": 5, "block": 1, "thick": 2}[self.style]
        storeys = min(depth, round(height / BLOCK))
        return [(c.BRICK, x, height - HALF - BLOCK * storey) for storey in range(storeys)]

    def _build(self, x: float, height: float) -> None:
        for block in self._support(x, height):
            self.trail.put(*block)

    def _build_platform(self, beyond: float = 0.0, to_the_edge: bool = False) -> None:
        """From where the player landed to where it is, and perhaps a spiked part at each end."""
        trail, height, rng = self.trail, self.height, self.rng
        first = x = self.landed_at + rng.uniform(-14, 18)
        while True:
            self._build(x, height)
            if x >= trail.x + beyond - 20:
                break
            x += BLOCK
        if height and self.course.chance(0.3):  # It narrows the gap to the platform before.
            first -= BLOCK
            self._build(first, height)
        if to_the_edge:
            trail.run(x + BLOCK - trail.x)
            return
        if self.course.chance(0.3):
            x += BLOCK
            self._build(x, height)
        for start, step in ((x, BLOCK), (first, -BLOCK)):
            blocks = rng.choice((0, 0, 0, 0, 0, 1, 2, 3, 5))
            self.spiked_blocks += [(start + i * step, height) for i in range(1, 1 + blocks)]

    def _land(self, vy: float, rises: tuple[int, ...]) -> None:
        trail = self.trail
        peak = trail.y + max(vy, 0) ** 2 / 2 / _GRAVITY
        row = round(self.height / BLOCK) + self.rng.choice(rises)
        height = max(0.0, min(row * BLOCK, (peak - HALF - 2) // BLOCK * BLOCK, self.highest))
        trail.fall_to(height + HALF, vy, _GRAVITY)
        self.landed_at = trail.x

    def jump(self) -> None:
        self._build_platform()
        if self.course.chance(0.25):  # Something overhead that the jump only just misses.
            x, y = self.trail.x + self.rng.uniform(0, 150), self.height + self.rng.uniform(75, 150)
            if self.course.chance(0.5):
                self.spiked_roofs.append((x, y))
            else:
                self.overhead += [(x, y), (x, y + self.rng.choice((1, 2)) * BLOCK)]
        self._land(_JUMP, (-2, -1, -1, 0, 0, 1, 1, 1, 1, 2))

    def drop(self) -> None:
        if self.height:
            self._build_platform(to_the_edge=True)
            self._punish_a_jump(self.trail.x - BLOCK)
            self._land(0.0, (-1, -1, -1, -1, -2, -2, -3, -5))

    def _punish_a_jump(self, x: float) -> None:
        """A jump from `x` may meet a spiked roof, or a spike where a stair would go on."""
        pace, rise = self.course.pace, self.rng.choice((1, 1, 0, -1))
        if self.course.chance(0.4):
            self.spiked_blocks.append((x + (135 - 17 * rise) * pace, self.height + rise * BLOCK))
        elif self.course.chance(0.4):
            self.spiked_roofs += [(x + 50 * pace + i * BLOCK, self.height + 75) for i in range(2)]

    def hurdle(self) -> None:
        """A jump that lands on the same platform, over spikes or over a pad that is a trap."""
        trail, start, height = self.trail, self.trail.x, self.height
        trail.fall_to(trail.y, _JUMP, _GRAVITY)
        middle, count = (start + trail.x) / 2, self.course.up_to(3)
        if self.course.chance(0.5 * self.course.traits["pads"]):
            trail.put(c.YELLOW_PAD, middle, height + 2)
            roof = height + self.rng.choice((110, 135))
            self.spiked_roofs += [(middle + i * BLOCK, roof) for i in range(-1, 4)]
            return
        id = self.rng.choice((c.SPIKE, c.SPIKE, c.SPIKE, *c.SMALL_SPIKES))
        if count == 3 and self.course.pace < 1:
            count = 2
        for i in range(count):
            trail.put(id, middle + (i - (count - 1) / 2) * BLOCK, height + (15, 6)[id != c.SPIKE])

    def pad(self) -> None:
        id = c.PINK_PAD if self.course.chance(0.2) else c.YELLOW_PAD
        # The player may fall straight onto it. Otherwise it is met on the run.
        has_just_landed = self.trail.x - self.landed_at < 12
        beyond = self.rng.uniform(-8, 15) if has_just_landed else 27
        self.trail.put(id, self.trail.x + beyond, self.height + 2)
        self._build_platform(beyond)
        self._land(_PAD_SPEEDS[id], (-2, 0, 0, 1, 2, 3, 3, 4))

    def orbs(self) -> None:
        self._build_platform()
        trail, vy = self.trail, _JUMP
        for _ in range(self.course.up_to(4)):
            low_for_longer = 0.36 if trail.y < 2 * BLOCK else 0.5
            trail.fly(self.rng.uniform(0.16, low_for_longer) * vy / _JUMP, vy, _GRAVITY)
            id = c.PINK_ORB if self.course.chance(0.15) else c.YELLOW_ORB
            trail.put(id, trail.x + self.rng.uniform(-8, 8), trail.y + self.rng.uniform(-15, 15))
            vy = _ORB_SPEEDS[id]
        self._land(vy, (-2, -1, 0, 0, 1, 1, 2))

    def lay(self) -> None:
        course, rng, traits = self.course, self.rng, self.course.traits
        moves = (self.jump, self.drop, self.hurdle, self.pad, self.orbs)
        move, stride = self.jump, 0.0
        for _ in range(rng.randint(6, 16)):
            if course.chance(0.6):  # Otherwise the last move repeats, as a stair.
                odds = (2.4, 2.2 * bool(self.height), 0.8, traits["pads"], 1.2 * traits["orbs"])
                (move,) = rng.choices(moves, odds)
                stride = rng.choice((0, 0, 0, 0, 30, 60, 90, 180)) * course.pace
            if course.chance(0.2):
                self.style = self._new_style()
            if stride > 2 * BLOCK:
                self._punish_a_jump(self.trail.x)
            self.trail.run(stride + rng.uniform(0, 10) + 20 * (move == self.hurdle))
            move()

    def come_down(self) -> None:
        self.trail.run(self.rng.uniform(0, 60))
        if self.height:
            self._build_platform()
            self.trail.fall_to(HALF, _JUMP, _GRAVITY)
        self.trail.run(45)

    def jump_into_the_air(self) -> None:
        self.trail.run(self.rng.uniform(20, 90))
        self._build_platform()
        self.trail.fly(self.rng.uniform(0.05, 0.3), _JUMP, _GRAVITY)

    def add_dangers(self) -> None:
        trail, rng, course = self.trail, self.rng, self.course
        for x, height in self.spiked_blocks:
            below = self._support(x, height)
            fits = height >= 0 and all(trail.is_clear(*block) for block in below)
            if fits and trail.offer(c.SPIKE, x, height + HALF):
                self._build(x, height)
        for x, y in self.overhead:
            trail.offer(c.BRICK, x, y)
        for x, y in self.spiked_roofs:
            if trail.offer(c.SPIKE, x, y, 180):
                trail.offer(c.BRICK, x, y + BLOCK)
        pit = rng.choice(((c.THORNS, 2), (c.THORNS, 2), (c.THORNS, 2), (c.SPIKE, 15)))
        for x in range(0, round(trail.x), round(BLOCK)):
            trail.offer(pit[0], x, pit[1])
        for _ in range(round(trail.x / 110 * rng.random() * (0.4 + course.traits["density"]))):
            self._add_clutter(rng.uniform(0, trail.x))

    def _add_clutter(self, x: float) -> None:
        """A short row above or below the trail, with spikes that may face it."""
        trail, rng = self.trail, self.rng
        side = rng.choice((1, 1, -1))
        y = (trail.y_at(x) + side * rng.uniform(45, 150)) // BLOCK * BLOCK + HALF
        id, spike = rng.choice((c.BRICK, c.SLAB)), rng.choice((c.SPIKE, c.SPIKE, None))
        for i in range(rng.randint(1, 6) if y > 0 else 0):
            at, face = x + i * BLOCK, o.SHAPES[id].height / 2 + HALF
            if trail.offer(id, at, y) and spike:
                trail.offer(spike, at, y - side * face, 180 * (side > 0))


def platforms(course: Course) -> None:
    """It may end high up, in a ship's portal."""
    run = _Run(course, _HIGHEST)
    run.lay()
    takes_off = course.chance(0.3 * course.traits["ship"])
    if takes_off:
        run.jump_into_the_air()
    else:
        run.come_down()
    run.add_dangers()
    for placed in run.trail.objects:
        course.put(*placed[:4])
    course.x += run.trail.x
    if takes_off:
        fly_through(course, o.SHIP, run.trail.y)


def hanging_platforms(course: Course) -> None:
    """The same, upside down under a roof."""
    run = _Run(course, 5 * BLOCK)
    run.lay()
    run.come_down()
    run.add_dangers()
    roof = (max(run.trail.ys) + 120) // BLOCK * BLOCK
    lead_in = 210 * course.pace
    course.put(c.INVERTED, 0, 45)
    for placed in run.trail.objects:
        if placed.y < roof:
            course.put(placed.id, lead_in + placed.x, roof - placed.y, 180 - placed.rotation)
    end = lead_in + run.trail.x
    course.row(c.BRICK, 0, end + BLOCK, roof + HALF)
    course.put(c.UPRIGHT, end, roof - 45)
    course.x += end + 180 * course.pace
