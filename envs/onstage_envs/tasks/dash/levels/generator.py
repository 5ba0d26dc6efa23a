"""Levels from a short vector of numbers in [0, 1] and a seed. The solver proves each passable."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from onstage_envs.tasks.dash.game.objects import BALL, RULES, SHIP, UFO, WAVE
from onstage_envs.tasks.dash.levels.generation import obstacles
from onstage_envs.tasks.dash.levels.generation.corridors import fly_through
from onstage_envs.tasks.dash.levels.generation.course import Course
from onstage_envs.tasks.dash.levels.generation.platforms import hanging_platforms, platforms
from onstage_envs.tasks.dash.levels.level import Level
from onstage_envs.tasks.dash.levels.traits import FIRST_TRAITS, TRAITS
from onstage_envs.tasks.dash.search.solver import UnpassableError, solve
from onstage_protos.data.levels import LevelSpace
from onstage_protos.runtime.errors import InputError

LENGTH = 6000.0
MAX_OBJECTS = 1024
"""In a level of `LENGTH`."""
PROOF_TICKS = 6
"""Every level is passable with a decision this often."""

_TRIES = 200


def space(rules: int = RULES) -> LevelSpace:
    names = FIRST_TRAITS if rules == 1 else TRAITS
    return LevelSpace(names=names, easiest=(0,) * len(names))


def _odds(traits: Mapping[str, float]) -> dict[Callable[[Course], None], float]:
    return {
        obstacles.spikes: 1.0,
        obstacles.low_roof: 0.25,
        obstacles.plateau: traits["blocks"],
        obstacles.stepping_stones: traits["blocks"],
        obstacles.pad: traits["pads"],
        obstacles.orbs: traits["orbs"],
        obstacles.false_orb: 0.3 * traits["orbs"],
        obstacles.flight: 0.5 * traits["ship"],
        obstacles.upside_down: 0.5 * traits["gravity"],
        obstacles.change_speed: 0.6 * traits["speed"],
        platforms: 8 * traits["platforms"],
        hanging_platforms: 2 * traits["platforms"] * traits["gravity"],
        partial(fly_through, mode=SHIP): 2 * traits["platforms"] * traits["ship"],
        partial(fly_through, mode=BALL): 0.4 * traits["ball"],
        partial(fly_through, mode=UFO): 0.4 * traits["ufo"],
        partial(fly_through, mode=WAVE): 0.4 * traits["wave"],
        obstacles.mini_run: 0.4 * traits["mini"],
        obstacles.hill: 0.6 * traits["slopes"],
        obstacles.saws: 0.6 * traits["saws"],
    }


def generate(
    traits: Sequence[float], seed: int, length: float = LENGTH, rules: int = RULES
) -> Level:
    """The same arguments always give the same level. It is about `length` long.

    Args:
        traits: those after the first eight may be left out, and are then 0.
    """
    numbers = [*traits, *[0.0] * (len(TRAITS) - len(traits))]
    named = dict(zip(TRAITS, space().check(numbers).tolist(), strict=True))
    odds, rng, budget = _odds(named), random.Random(seed), round(5 * length)
    for _ in range(_TRIES):
        course = Course(rng, named)
        while course.x < length - 300:
            (add_obstacle,) = rng.choices(list(odds), list(odds.values()))
            add_obstacle(course)
            course.x += (240 - 130 * named["density"] + rng.uniform(0, 90)) * course.pace
        level = Level(tuple(course.objects), rules=rules)
        if len(level.objects) > MAX_OBJECTS * max(1, length / LENGTH) or level.length > 2 * length:
            continue
        try:
            solve(level, PROOF_TICKS, budget)
        except UnpassableError:
            continue
        return level
    raise InputError(
        f"the generator made no passable level of {length:,.0f} units in {_TRIES} tries. "
        "Try other values of env.traits"
    )


def numbered(number: int, traits: Sequence[float] | None = None, rules: int = RULES) -> Level:
    """The level that `env.level=generated:N` names. With no `traits`, the number draws them."""
    rng = random.Random(f"traits {number}")
    return generate(traits or [rng.random() for _ in space(rules).names], number, rules=rules)
