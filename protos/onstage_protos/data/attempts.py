"""The tables and columns of snippet-PPO, whose snippets are windows of attempts.

An attempt is an episode of an env that reports `progress`, from 0 to 1. It ends in a death, which
is any termination without `success`, or in a finish.
"""

import numpy as np

from onstage_protos.data.spaces import Array
from onstage_protos.v1.learner_pb2 import ColumnSpec, Guidance
from onstage_protos.v1.snippet_ppo_pb2 import AttemptGuidance

EXTENSION = "snippet-ppo"
"""Its name in the orders."""

ALIVE, DEATH = "alive", "death"
"""Every window goes to one of these: to `death` if any of its steps is graded as fatal."""
BEST, RECENT = "best", "recent"
"""Windows are offered to these again once their attempt has ended, and so has a rank."""
ROUTE = "route"
"""The one furthest attempt, whole, in an env where the same actions give the same attempt."""
MAX_ROUTE_WINDOWS = 4096


def attempt_columns(length: int) -> list[ColumnSpec]:
    """The columns that a window has besides those of any snippet."""
    return [
        ColumnSpec(name="progress", dtype="float32", shape=[length + 1]),
        # The deterministic action was taken, behind the frontier.
        ColumnSpec(name="greedy", dtype="bool", shape=[length]),
        # The action was kept from the last step, or drawn at random.
        ColumnSpec(name="forced", dtype="bool", shape=[length]),
        # The attempt's last step, if it is within the look-ahead. Otherwise -1.
        ColumnSpec(name="ends_at", dtype="int32"),
        # Whether that step was a death.
        ColumnSpec(name="died", dtype="bool"),
        # The progress at which the attempt ended. It is set once the window is offered.
        ColumnSpec(name="rank", dtype="float32"),
    ]


def attempt_guidance(guidance: Guidance) -> AttemptGuidance:
    """Snippet-PPO's own part of the guidance."""
    return AttemptGuidance.FromString(guidance.algorithm)


def stratum(windows: Array, strata: int) -> Array:
    """[B]: in which of `strata` equal stretches of the level each window begins."""
    return np.clip(windows["progress"][:, 0] * strata, 0, strata - 1).astype(int)


def well_formed(windows: Array) -> Array:
    """[B]: whether each window has a valid step, and says where any death was."""
    least_end = np.where(windows["died"], 0, -1)
    return windows["valid"].any(axis=1) & (windows["ends_at"] >= least_end)
