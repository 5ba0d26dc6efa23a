"""The gait clock: a four-beat walk that becomes a trot with speed. Without it, policies skate."""

import math
from typing import Any, NamedTuple

import numpy as np

from onstage_protos.data.spaces import Array

CLOCK: dict[str, Any] = {
    "turn_radius": 0.3,
    "speeds": [0.0, 0.6],
    "hz": [1.4, 3.0],
    "trot_speeds": [0.35, 0.55],
    "walk_offsets": [0.0, 0.5, 0.75, 0.25],
    "trot_offsets": [0.0, 0.5, 0.5, 0.0],
}
"""All that a robot needs to keep the clock itself. Turning counts as speed at `turn_radius`."""

_WALK_STANCE, _TROT_STANCE = 0.7, 0.5


class Gait(NamedTuple):
    moving: Array
    hz: Array
    phases: Array
    """[envs, 4], from 0 to 1. A leg's phase is 0 when its foot lands."""
    swing: Array
    """[envs, 4]: how far through its swing each foot should be, or 0 while it should be down."""


def _ramp(xp: Any, x: Array, span: Any) -> Array:
    return xp.minimum(xp.maximum((x - span[0]) / (span[1] - span[0]), 0), 1)


def gait(xp: Any, clock: Array, command: Array) -> Gait:
    turning = CLOCK["turn_radius"] * xp.abs(command[:, 2])
    speed = xp.hypot(command[:, 0], command[:, 1]) + turning
    moving = speed > 0
    slowest_hz, fastest_hz = CLOCK["hz"]
    hz = slowest_hz + (fastest_hz - slowest_hz) * _ramp(xp, speed, CLOCK["speeds"])

    trot = _ramp(xp, speed, CLOCK["trot_speeds"])[:, None]  # 0 is a walk, and 1 a trot.
    walk_offsets = np.array(CLOCK["walk_offsets"])
    offsets = walk_offsets + trot * (np.array(CLOCK["trot_offsets"]) - walk_offsets)
    phases = (clock[:, None] + offsets) % 1
    stance = _WALK_STANCE + trot * (_TROT_STANCE - _WALK_STANCE)
    swing = xp.maximum(phases - stance, 0) / (1 - stance) * moving[:, None]
    return Gait(moving, hz, phases, swing)


def observe(xp: Any, gait: Gait) -> Array:
    """[envs, 8]: the legs' sines and then their cosines, or zeros while it should stand."""
    angle = 2 * math.pi * gait.phases
    return xp.concatenate([xp.sin(angle), xp.cos(angle)], 1) * gait.moving[:, None]
