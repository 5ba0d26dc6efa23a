"""How large a batch must be, so that what actors make is trained on before it is too old."""

import math

_ROUNDS_OF_LAG = 3


def least_batch(envs: int, max_lag: int) -> int:
    """The snippets that each update must take from a queue that `envs` envs fill.

    A round is one snippet from each env. When the learner is the slower side, a snippet waits for
    two rounds: one at its actor, and one at the gateway. A third is the margin.
    """
    return math.ceil(_ROUNDS_OF_LAG * envs / max(1, max_lag))
