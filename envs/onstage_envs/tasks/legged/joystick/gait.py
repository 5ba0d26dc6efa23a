"""The gait clock: a walk that becomes a trot with speed. Without it, policies skate.

On four legs the walk has four beats. On two, the legs alternate at any speed.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onstage_protos.data.spaces import Array

_WALK_STANCE, _TROT_STANCE = 0.7, 0.5


@functools.cache
def make_clock(legs: int, length: float, slow_walk: bool, mark_time: bool) -> dict[str, Any]:
    """All that a robot needs to keep the clock itself. Turning counts as speed at `turn_radius`.

    Args:
        length: its legs', over the reference robot's.
        slow_walk: without it, the gait is a trot at any speed, and never a slow one.
        mark_time: with a command of zero, the feet keep stepping on the spot.
    """
    pace, (rows, sides) = math.sqrt(length), np.divmod(np.arange(legs), 2)
    walk_offsets = (0.5 * sides + 0.75 * rows) % 1
    numbers = {
        "turn_radius": 0.3 * length,
        "speeds": np.array([0.0, 0.6]) * pace,
        "hz": np.array([1.4 if slow_walk else 2.2, 3.0]) / pace,
        "trot_speeds": np.array([0.35, 0.55] if slow_walk else [-1, 0]) * pace,
        "walk_offsets": walk_offsets,
        "trot_offsets": walk_offsets - 0.25 * rows,
    }
    clock = {name: np.round(value, 3).tolist() for name, value in numbers.items()}
    return clock | {"mark_time": True} if mark_time else clock


class Gait(NamedTuple):
    stepping: Array
    hz: Array
    phases: Array
    """[envs, legs], from 0 to 1. A leg's phase is 0 when its foot lands."""
    swing: Array
    """[envs, legs]: how far through its swing each foot should be, or 0 while it should be down."""
    stance: Array
    """[envs, 1]: the share of a stride for which a foot is down."""


def _ramp(xp: Any, x: Array, span: Any) -> Array:
    return xp.minimum(xp.maximum((x - span[0]) / (span[1] - span[0]), 0), 1)


def gait(xp: Any, clock: Mapping[str, Any], cycle: Array, command: Array) -> Gait:
    """`cycle` is how far through a stride each env is, from 0 to 1."""
    turning = clock["turn_radius"] * xp.abs(command[:, 2])
    speed = xp.hypot(command[:, 0], command[:, 1]) + turning
    stepping = (speed > 0) | ("mark_time" in clock)
    slowest_hz, fastest_hz = clock["hz"]
    hz = slowest_hz + (fastest_hz - slowest_hz) * _ramp(xp, speed, clock["speeds"])

    trot = _ramp(xp, speed, clock["trot_speeds"])[:, None]  # 0 is a walk, and 1 a trot.
    walk_offsets = np.array(clock["walk_offsets"])
    offsets = walk_offsets + trot * (np.array(clock["trot_offsets"]) - walk_offsets)
    phases = (cycle[:, None] + offsets) % 1
    stance = _WALK_STANCE + trot * (_TROT_STANCE - _WALK_STANCE)
    swing = xp.maximum(phases - stance, 0) / (1 - stance) * stepping[:, None]
    return Gait(stepping, hz, phases, swing, stance)


def observe(xp: Any, gait: Gait) -> Array:
    """[envs, 2 x legs]: the legs' sines and then their cosines, or zeros while it should stand."""
    angle = 2 * math.pi * gait.phases
    return xp.concatenate([xp.sin(angle), xp.cos(angle)], 1) * gait.stepping[:, None]
