"""Measures the game's time from its frames, which say only how far the player has moved.

That distance is one of five speeds times a whole number of substeps. The speed seldom changes,
and frames are about as long as the ones before them. The clock keeps the cost of the best
explanation that ends in each speed, as the Viterbi algorithm does.
"""

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game.objects import SPEEDS, SUBSTEPS_PER_SECOND
from onstage_envs.tasks.dash.game.state import Record

_STRIDES = np.array(SPEEDS) / SUBSTEPS_PER_SECOND
_SPEED_SLACK = 0.025
_CHANGE_COST, _MISFIT_COST, _MOST_LENGTH_COST = 3.0, 5.0, 6.0
_LEAST_VARIANCE, _STEADY_VARIANCE = 0.02, 0.05
_MEMORY_FRAMES = 32

CLOCK = np.dtype(
    [
        ("costs", "f8", (len(SPEEDS),)),
        ("frame", "f8"),  # The mean length of recent frames, in substeps.
        ("variance", "f8"),  # Of those lengths.
        ("frames", "i4"),
        ("gear", "i4"),
    ],
    align=True,
)


def start_clock(clock: Record, gear: int) -> None:
    clock["costs"] = np.where(np.arange(len(SPEEDS)) == gear, 0, _CHANGE_COST)
    clock["gear"] = gear


@compiled
def elapsed(clock: Record, moved: float) -> float:
    """The substeps in a frame in which the player moved on by `moved`, which is above 0."""
    least = 1e9
    for gear in range(len(_STRIDES)):
        length = moved / _STRIDES[gear]
        whole = max(1.0, np.rint(length))
        cost = min(clock.costs[gear], _CHANGE_COST)
        if abs(length - whole) > _SPEED_SLACK * whole:
            cost += _MISFIT_COST
        if clock.frames:
            spread = clock.variance + _LEAST_VARIANCE + 1 / clock.frames**2
            cost += min((whole - clock.frame) ** 2 / (2 * spread), _MOST_LENGTH_COST)
        clock.costs[gear] = cost
        if cost < least:
            least, clock.gear = cost, gear
    for gear in range(len(_STRIDES)):
        clock.costs[gear] -= least

    length = max(1.0, np.rint(moved / _STRIDES[clock.gear]))
    surprise = length - clock.frame
    is_steady = clock.frames >= _MEMORY_FRAMES and clock.variance < _STEADY_VARIANCE
    clock.frames = min(clock.frames + 1, _MEMORY_FRAMES)
    if clock.frames > 1:
        clock.variance += (min(surprise**2, clock.frame) - clock.variance) / clock.frames
    clock.frame += surprise / clock.frames
    # Among steady frames, a slight difference is a stair's nudge or a change of speed.
    return float(np.rint(clock.frame) if is_steady and abs(surprise) < 1.5 else length)
