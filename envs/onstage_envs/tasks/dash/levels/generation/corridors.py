"""Stretches for the modes that play between a floor and a ceiling: ship, UFO, wave and ball."""

from onstage_envs.tasks.dash.game import objects as o
from onstage_envs.tasks.dash.game.motion import BALL_GRAVITY
from onstage_envs.tasks.dash.game.objects import BLOCK
from onstage_envs.tasks.dash.game.state import HALF, corridor_floor
from onstage_envs.tasks.dash.levels.generation import course as c
from onstage_envs.tasks.dash.levels.generation.course import Course
from onstage_envs.tasks.dash.levels.generation.trail import Trail
from onstage_envs.tasks.dash.levels.level import Placed

_STEEPEST = {o.SHIP: 0.45, o.UFO: 0.4, o.WAVE: 0.8}
_BALL_PUSH = 181.0


def _flying_trail(course: Course, mode: int, y: float, floor: float, ceiling: float) -> Trail:
    rng, slack = course.rng, 44 - 22 * course.tightness - 10 * (mode == o.WAVE)
    trail = Trail(y, course.pace * o.SPEEDS[o.NORMAL_GEAR], (15, slack))
    trail.run(120 * course.pace)
    for _ in range(rng.randint(3, 8)):
        distance = rng.uniform(120, 300)
        most = _STEEPEST[mode] * distance
        goal = rng.uniform(max(trail.y - most, floor + 30), min(trail.y + most, ceiling - 30))
        trail.run(distance * course.pace, goal - trail.y)
    trail.run(120 * course.pace)
    return trail


def _rolling_trail(course: Course, floor: float, ceiling: float) -> Trail:
    trail = Trail(floor + HALF, course.pace * o.SPEEDS[o.NORMAL_GEAR], (30, 6))
    for flip in range(2 * course.rng.randint(1, 3)):
        trail.run(course.rng.uniform(110 - 60 * course.tightness, 220) * course.pace)
        up = -1 if flip % 2 else 1
        trail.fall_to(
            ceiling - HALF if up > 0 else floor + HALF, up * _BALL_PUSH, -up * BALL_GRAVITY
        )
    trail.run(120 * course.pace)
    return trail


def _add_wall(course: Course, trail: Trail, x: float, base: float, up: int) -> None:
    """It grows from the floor or the ceiling, and may be capped with spikes or a slope."""
    rng = course.rng
    columns = [x + i * BLOCK for i in range(rng.choice((1, 1, 2, 3, 5, 8)))]
    storeys, most = 0, rng.randint(1, 9)
    while storeys < most and all(
        trail.is_clear(c.BRICK, column, base + up * (HALF + BLOCK * storeys)) for column in columns
    ):
        storeys += 1
    is_spiked, is_sloped = course.chance(0.4), course.chance(0.4 * course.traits["slopes"])
    for column in columns:
        for storey in range(storeys):
            y, is_cap = base + up * (HALF + BLOCK * storey), storey == storeys - 1
            if is_cap and is_spiked:
                trail.put(c.SPIKE, column, y, 180 * (up < 0))
            elif is_cap and is_sloped and column == x:
                trail.objects.append(Placed(c.SLOPE, round(x), y, flipped=up < 0))
            elif column in (x, columns[-1]) or storey >= storeys - 2:
                trail.put(c.BRICK, column, y)


def _add_dangers(course: Course, trail: Trail, floor: float, ceiling: float) -> None:
    rng = course.rng
    for base, up in ((floor, 1), (ceiling, -1)):
        lining = rng.choice(((c.THORNS, 2), (c.THORNS, 2), (c.SPIKE, HALF), (c.BRICK, HALF), None))
        for column in range(0, round(trail.x), round(BLOCK)):
            if lining:
                trail.offer(lining[0], column, base + up * lining[1], 180 * (up < 0))
        x = trail.x * course.chance(0.25)  # Some sides have no walls.
        while (x := x + rng.uniform(90, 420 - 150 * course.traits["density"])) < trail.x:
            _add_wall(course, trail, x, base, up)
    for _ in range(round(trail.x / 60 * rng.random() ** 2)):
        id = rng.choice(c.SAWS) if course.chance(course.traits["saws"]) else c.BRICK
        x, y = rng.uniform(0, trail.x), rng.uniform(floor, ceiling) // BLOCK * BLOCK + HALF
        is_bristling = id == c.BRICK and course.chance(0.3)
        for i in range(rng.choice((1, 1, 1, 2, 4)) if id == c.BRICK else 1):
            if trail.offer(id, x + i * BLOCK, y) and is_bristling:
                for turn, (across, up) in enumerate(((0, 1), (1, 0), (0, -1), (-1, 0))):
                    trail.offer(c.SPIKE, x + (i + across) * BLOCK, y + up * BLOCK, 90 * turn)


def fly_through(course: Course, mode: int, y: float = 45.0) -> None:
    """From a portal at height `y`, back to a cube on the ground."""
    floor = corridor_floor(mode, y)
    ceiling = floor + o.CORRIDORS[mode]
    if mode == o.BALL:
        trail = _rolling_trail(course, floor, ceiling)
    else:
        trail = _flying_trail(course, mode, y, floor, ceiling)
    _add_dangers(course, trail, floor, ceiling)
    course.put(c.MODE_PORTALS[mode], 0, y)
    ways_out = [c.MODE_PORTALS[o.CUBE], *[c.UPRIGHT] * (mode == o.BALL)]
    if course.chance(0.4 * course.traits["mini"]):
        course.put(c.MINI, 0, y)
        ways_out.append(c.FULL_SIZE)
    course.objects += [thing._replace(x=round(course.x + thing.x)) for thing in trail.objects]
    course.x += trail.x

    # Either a wall leaves one way out, or there are portals at every height.
    exits = [floor + 40, (floor + ceiling) / 2, ceiling - 40]
    if course.chance(0.6):
        exits = [max(trail.y, floor + 45)]
        for height in range(round(floor + HALF), round(ceiling), round(BLOCK)):
            if abs(height - exits[0]) > 60:
                course.put(c.BRICK, 0, height)
    for id in ways_out:
        for middle in exits:
            course.put(id, 0, middle)
    course.x += (100 + ceiling / 3) * course.pace
