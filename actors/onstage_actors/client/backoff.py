"""How long to wait before trying again."""

import random


def backoff(failures: int, longest: float) -> float:
    """Doubles from 0.1 s. The jitter keeps many actors from coming back at the same instant."""
    return min(longest, 0.1 * 2 ** min(failures, 20)) * random.uniform(0.75, 1.0)
