"""What actors and the learner agree on when snippets are windows of attempts.

An attempt is an episode of an env that reports `progress`, from 0 to 1. It ends in a death, which
is any termination without `success`, or in a finish.
"""

import numpy as np

from onstage_protos.data.spaces import Array

ALIVE, DEATH = "alive", "death"
"""Every window goes to one of these: to `death` if any of its steps is graded as fatal."""
BEST, RECENT = "best", "recent"
"""Windows are offered to these again once their attempt has ended, and so has a rank."""
ROUTE = "route"
"""The one furthest attempt, whole, in an env where the same actions give the same attempt."""
MAX_ROUTE_WINDOWS = 4096
DEMOS = "demos"


def attempt_columns(length: int) -> list[tuple[str, str, tuple[int, ...]]]:
    """What a window has besides the columns of any snippet."""
    return [
        ("progress", "<f4", (length + 1,)),
        ("greedy", "?", (length,)),  # The deterministic action was taken, behind the frontier.
        ("forced", "?", (length,)),  # The action was kept from the last step, or drawn at random.
        ("ends_at", "<i4", ()),  # The attempt's last step, if within the look-ahead. Else -1.
        ("died", "?", ()),  # Whether that step was a death.
        ("rank", "<f4", ()),  # The progress at which the attempt ended, once it is offered.
    ]


def stratum(windows: Array, strata: int) -> Array:
    """[B]: in which of `strata` equal stretches of the level each window begins."""
    return np.clip(windows["progress"][:, 0] * strata, 0, strata - 1).astype(int)
