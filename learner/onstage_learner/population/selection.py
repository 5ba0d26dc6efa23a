"""Who copies whom, and how settings change. Each function is pure, given its generator."""

import math
import statistics
from collections.abc import Callable, Mapping
from random import Random

Mutation = Callable[[float, tuple[float, float], Random], float]
"""Takes a value and `pbt.change_range`."""

_DISCOUNT_RANGE = (1.1, 1.2)
_HALVINGS = 20
_DRAWS = 3


def choose_leaders(
    own: int,
    scores: Mapping[int, float],
    threshold_std: float,
    threshold_abs: float,
    least_lag: float = 0.0,
) -> list[int] | None:
    """The members that `own` may copy, which may be none. Returns None unless it underperforms.

    A score that is not finite is left out of the mean, and ranks below every finite score.

    Args:
        least_lag: by how much it must also be behind the best.
    """
    finite = {member: score for member, score in scores.items() if math.isfinite(score)}
    if not finite:
        return None
    mean = statistics.mean(finite.values())
    margin = max(threshold_std * statistics.pstdev(finite.values()), threshold_abs)
    leaders = sorted(member for member, score in finite.items() if score > mean + margin)
    if own not in finite:
        return leaders or sorted(finite)
    lags = finite[own] < mean - margin and finite[own] <= max(finite.values()) - least_lag
    return leaders if lags else None


def mutate_float(value: float, change_range: tuple[float, float], random: Random) -> float:
    factor = random.uniform(*change_range)
    return value / factor if random.random() < 0.5 else value * factor


def mutate_discount(value: float, change_range: tuple[float, float], random: Random) -> float:
    """Changes 1 - value, which sets the horizon, by a small factor."""
    return 1 - mutate_float(1 - value, _DISCOUNT_RANGE, random)


def mutate(
    values: Mapping[str, float],
    mutations: Mapping[str, Mutation],
    rate: float,
    change_range: tuple[float, float],
    valid: Callable[[Mapping[str, float]], bool],
    random: Random,
    away_from: Mapping[str, float],
) -> dict[str, float]:
    """Integers stay integers. An invalid value is moved halfway back until it is `valid`.

    Args:
        away_from: the values of a member that did worse. A change towards one is drawn again.
    """
    values = dict(values)
    for key, mutation in mutations.items():
        if random.random() >= rate:
            continue
        old = values[key]
        for _ in range(_DRAWS):
            new = float(mutation(old, change_range, random))
            if (new - old) * (away_from[key] - old) <= 0:
                break
        if not math.isfinite(new):
            continue
        for _ in range(_HALVINGS):
            tried = values | {key: round(new) if isinstance(old, int) else new}
            if valid(tried):
                values = tried
                break
            new = (new + old) / 2
    return values


def first_lr(lr: float, spread: float, index: int, members: int) -> float:
    """Evenly spaced on a log scale, since mutation alone moves slowly."""
    return lr * spread ** (2 * index / (members - 1) - 1) if members > 1 else lr
