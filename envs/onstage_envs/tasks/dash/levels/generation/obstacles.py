"""Short obstacles, each of one kind."""

from onstage_envs.tasks.dash.game.objects import BLOCK, CORRIDORS, CUBE, SHIP, SPEEDS
from onstage_envs.tasks.dash.levels.generation import course as c
from onstage_envs.tasks.dash.levels.generation.course import Course
from onstage_envs.tasks.dash.levels.level import Placed

_SPEED_PORTALS = 4


def spikes(course: Course) -> None:
    width = BLOCK * (course.up_to(2 if course.pace < 1 else 3) - 1)
    id = course.rng.choice((c.SPIKE, c.SPIKE, c.SPIKE, *c.SMALL_SPIKES))
    course.row(id, 0, width, 15 if id == c.SPIKE else 6)
    course.x += width


def low_roof(course: Course) -> None:
    width = BLOCK * course.rng.randint(1, 4)
    course.row(c.SPIKE, 0, width, 75, 180)
    course.row(c.BRICK, 0, width, 105)
    course.x += width


def plateau(course: Course) -> None:
    blocks, height = course.rng.randint(1, 9), course.up_to(2)
    for i in range(blocks):
        course.tower(BLOCK * i, height)
    if blocks > 6:
        course.put(c.SPIKE, BLOCK * (blocks - 2), 15 + BLOCK * height)
    if course.rng.random() < course.tightness:
        course.put(c.SPIKE, -BLOCK, 15)
    course.x += BLOCK * blocks + 60 * course.pace


def stepping_stones(course: Course) -> None:
    height, slabs = 1, course.rng.random() < 0.4
    for stones_left in reversed(range(1 + course.up_to(4))):
        width = BLOCK * (course.rng.random() > course.tightness)
        if slabs:
            course.row(c.SLAB, 0, width, BLOCK * height - 7)
        else:
            for dx in {0, width}:
                course.tower(dx, height)
        rise = course.rng.choice((1, 1, 0, -1 if height > 1 else 0))
        gap = (125 - 15 * rise) * course.pace
        if stones_left:
            course.row(c.THORNS, width + BLOCK, width + gap - 25, 5)
        course.x += width + gap
        height += rise


def pad(course: Course) -> None:
    pink = course.rng.random() < 0.3
    course.put(c.PINK_PAD if pink else c.YELLOW_PAD, 0, 2)
    if pink or course.rng.random() < 0.5:
        course.row(c.SPIKE, 15 * course.pace, (65 if pink else 135) * course.pace, 15)
    else:
        for i in range(course.rng.randint(2, 4)):
            course.tower(100 * course.pace + BLOCK * i, 3)
    course.x += (120 if pink else 260) * course.pace


def orbs(course: Course) -> None:
    dx = 0.0
    for _ in range(course.up_to(3)):
        dx += (115 if dx else 75) * course.pace
        pink = course.rng.random() < 0.3
        course.put(c.PINK_ORB if pink else c.YELLOW_ORB, dx, course.rng.choice((60, 75)))
    course.row(c.THORNS, 0, dx + 75 * course.pace, 5)
    course.x += dx + 130 * course.pace


def false_orb(course: Course) -> None:
    course.put(c.SPIKE, 0, 15)
    course.put(c.YELLOW_ORB, 15, 75)
    course.row(c.SPIKE, 15, 105 * course.pace, 135, 180)
    course.x += 105 * course.pace


def upside_down(course: Course) -> None:
    roof, way_in = course.rng.choice((165, 195)), course.rng.choice((0, 0, 1, 2))
    course.put((c.INVERTED, c.BLUE_PAD, c.BLUE_ORB)[way_in], 0, (45, 2, 75)[way_in])
    dx = 120 * course.pace
    for _ in range(course.up_to(3)):
        dx += course.rng.uniform(170, 240) * course.pace
        course.row(c.SPIKE, dx, dx + BLOCK * (course.up_to(2) - 1), roof - BLOCK, 180)
    dx += 180 * course.pace
    course.row(c.THORNS, 90 * course.pace, dx - 60, 5)
    course.row(c.BRICK, -BLOCK, dx + BLOCK, roof)
    course.put(c.UPRIGHT, dx, roof - 58)
    course.x += dx + 120 * course.pace


def flight(course: Course) -> None:
    course.put(c.MODE_PORTALS[SHIP], 0, 45)
    course.x += 90 * course.pace
    storeys = round(CORRIDORS[SHIP] / BLOCK)
    gap = 5 - round(2 * course.tightness)
    low = 1
    for _ in range(2 + course.up_to(4)):
        course.x += course.rng.uniform(190, 280) * course.pace
        low = min(max(low + course.rng.randint(-3, 3), 0), storeys - gap)
        spiked = gap > 3 and course.rng.random() < 0.4
        for storey in (*range(low), *range(low + gap, storeys)):
            course.put(c.BRICK, 0, 15 + BLOCK * storey)
        if spiked:
            course.put(c.SPIKE, 0, 15 + BLOCK * low)
    course.x += 200 * course.pace
    for y in (40, 150, 260):
        course.put(c.MODE_PORTALS[CUBE], 0, y)
    course.x += 160 * course.pace


def change_speed(course: Course) -> None:
    choice = course.rng.randrange(_SPEED_PORTALS)
    course.put(c.SLOWEST + choice, 0, 45)
    course.pace = SPEEDS[choice] / SPEEDS[1]


def saws(course: Course) -> None:
    """One is half buried, and is jumped. One hangs, and is run under."""
    course.put(course.rng.choice(c.SAWS[:2]), 20, 0)
    course.x += course.rng.uniform(180, 260) * course.pace
    course.put(course.rng.choice(c.SAWS), 0, 75)
    course.x += 30


def hill(course: Course) -> None:
    id, width = course.rng.choice(((c.SLOPE, BLOCK), (c.WIDE_SLOPE, 2 * BLOCK)))
    height, top = course.up_to(3), course.rng.randint(1, 7)
    end = 2 * height * width + top * BLOCK
    left = round(course.x)
    for storey in range(height):
        dx, y = (storey + 0.5) * width, 15 + BLOCK * storey
        course.objects.append(Placed(id, left + dx, y))
        course.objects.append(Placed(id, left + end - dx, y, mirrored=True))
        course.row(c.BRICK, dx + width / 2 + 15, end - dx - width / 2 - 15, y)
    if top > 2:
        course.put(c.SPIKE, height * width + 45, 15 + BLOCK * height)
    course.x += end + 90 * course.pace


def mini_run(course: Course) -> None:
    course.put(c.MINI, 0, 45)
    for _ in range(1 + course.up_to(3)):
        course.x += course.rng.uniform(140, 220) * course.pace
        id = course.rng.choice((c.SPIKE, c.BRICK, c.BREAKABLE, None))
        width = BLOCK * course.rng.randint(0, 0 if id == c.SPIKE else 3)
        course.row(id or c.BRICK, 0, width, 15 if id else 39)  # Only a mini cube fits under that.
        course.x += width
    course.x += 160 * course.pace
    for y in (45, 135):
        course.put(c.FULL_SIZE, 0, y)
