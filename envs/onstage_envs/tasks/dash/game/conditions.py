"""How one game may differ from another: when its frames are drawn, and its physics."""

from typing import NamedTuple

import numpy as np

from onstage_envs.tasks.dash.compiled import compiled
from onstage_envs.tasks.dash.game.objects import SUBSTEPS_PER_SECOND, TICKS_PER_SECOND
from onstage_envs.tasks.dash.game.state import Record

_REPEATS_PER_JITTER = 0.08

FRAME_TIMER = np.dtype(
    [
        ("period", "f8"),  # In substeps, as the next two are.
        ("owed", "f8"),  # Time that has passed and has not been played.
        ("lateness", "f8"),  # Of the next frame.
        ("jitter", "f8"),
        ("random", "u8"),
    ],
    align=True,
)


class Conditions(NamedTuple):
    frame_rate: float = TICKS_PER_SECOND
    jitter: float = 0.0
    """Each frame is early or late by up to this share of the time between frames."""
    physics_error: float = 0.0
    """Gravity, jumps and speed are each off by up to this share."""

    @classmethod
    def for_training(cls, random: np.random.Generator) -> "Conditions":
        """Somewhat wider than what a real game is expected to have."""
        rate = random.choice((60, 60, 120, 144, random.uniform(55, 150)))
        return cls(rate, random.uniform(0, 0.35), 0.0125)

    def apply(self, player: Record, timer: Record, random: np.random.Generator) -> None:
        """Draws one attempt's physics and frame times."""
        gravity, jump, speed = 1 + self.physics_error * random.uniform(-1, 1, 3)
        player["gravity_scale"], player["jump_scale"], player["speed_scale"] = gravity, jump, speed
        timer["period"], timer["jitter"] = SUBSTEPS_PER_SECOND / self.frame_rate, self.jitter
        timer["owed"] = timer["lateness"] = 0
        timer["random"] = random.integers(1 << 63)


@compiled
def _uniform(timer: Record) -> float:
    """From Knuth's linear congruential generator, whose whole state fits in the record."""
    timer.random = timer.random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(timer.random >> np.uint64(11)) / (1 << 53)


@compiled
def next_frame(timer: Record) -> int:
    """The substeps in the next frame. One that has none repeats the frame before it.

    As in the original, a frame plays the nearest whole number, and the next makes up the rest.
    """
    timer.owed += timer.period
    substeps = max(0, int(timer.owed + timer.lateness + 0.5))
    if timer.jitter:
        timer.lateness = timer.jitter * timer.period * (2 * _uniform(timer) - 1)
        if _uniform(timer) < _REPEATS_PER_JITTER * timer.jitter:
            substeps = 0
    timer.owed -= substeps
    return substeps
