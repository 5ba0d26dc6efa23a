"""What a run's curve shows. A curve's rows start with the seconds, the env steps and the score."""

import math
import statistics
from itertools import pairwise
from typing import NamedTuple

from comparison.tasks import Task


class Point(NamedTuple):
    seconds: float
    env_steps: int
    score: float | None
    updates: int


class Outcome(NamedTuple):
    """When a run reached its score, or else when it was cut."""

    seconds: float
    env_steps: float
    reached: bool


def first_steps(curve: list) -> float:
    return next(row[0] for row in curve if row[1])


def steps_per_second(curve: list) -> float:
    """From the first logged steps to the last, so that start-up is left out."""
    rises = [row for before, row in pairwise(curve) if row[1] > before[1]]
    return (rises[-1][1] - rises[0][1]) / (rises[-1][0] - rises[0][0])


def learning(curve: list[Point]) -> list[Point]:
    """The part from the first update on, which has no start-up or compilation in it."""
    return [point for point in curve if point.updates]


def speed_while_learning(curve: list[Point]) -> float | None:
    """Env steps a second after the first update. None if the run was too short to tell."""
    rises = [after for before, after in pairwise(curve) if after.env_steps > before.env_steps]
    points = learning(rises)
    if len(points) < 2:
        return None
    first, last = points[0], points[-1]
    return (last.env_steps - first.env_steps) / (last.seconds - first.seconds)


def outcome(curve: list[Point], task: Task) -> Outcome:
    """Points are a second apart, so the crossing is interpolated between the two around it."""
    for before, point in pairwise([None, *curve]):
        if point.score is None or task.merit(point.score) < task.merit(task.score):
            continue
        if before is None or before.score is None:
            return Outcome(point.seconds, point.env_steps, reached=True)
        share = (task.score - before.score) / (point.score - before.score)
        seconds = before.seconds + share * (point.seconds - before.seconds)
        env_steps = before.env_steps + share * (point.env_steps - before.env_steps)
        return Outcome(seconds, env_steps, reached=True)
    return Outcome(curve[-1].seconds, curve[-1].env_steps, reached=False)


def median_outcome(outcomes: list[Outcome]) -> Outcome:
    """If runs that were cut could have raised the median, it is a lower bound and not `reached`."""
    seconds = statistics.median(each.seconds for each in outcomes)
    at_worst = statistics.median(each.seconds if each.reached else math.inf for each in outcomes)
    env_steps = statistics.median(each.env_steps for each in outcomes)
    return Outcome(seconds, env_steps, reached=at_worst == seconds)


def rank(curve: list[Point], task: Task) -> tuple[bool, float]:
    """Higher is better: the soonest to the score, or else the best score at the cut."""
    end = outcome(curve, task)
    if end.reached:
        return True, -end.seconds
    score = curve[-1].score
    return False, -math.inf if score is None else task.merit(score)
