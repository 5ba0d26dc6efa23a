"""Start states for practising a level that has not been cleared: every new state that is found.

Rewinding only along the furthest attempt is not enough. Its fatal mistake may be seconds earlier,
and getting past may take several lucky presses in a row. Restarting from each new state keeps every
piece of luck. The idea is Go-Explore's (Ecoffet et al., 2021).
"""

import heapq
import itertools

import numpy as np

from onstage_protos.data.spaces import Array

_MAX_LEADS = 100_000
_DOOMED_STEPS = 3
"""States this close to a death are not worth another try."""


class Leads:
    """A priority queue of leads, where a lead is the presses that reach a state.

    The furthest lead comes first, give or take `spread` steps. Each try lowers a lead's priority by
    `spread` steps, so the search backs out of a dead end.
    """

    def __init__(self, spread: float, random: np.random.Generator) -> None:
        self._spread = spread
        self._random = random
        self._heap: list[tuple[float, int, int, Array]] = []
        self._order = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, pressed: Array, novel: Array) -> None:
        """Takes an attempt's presses, and whether each led to a state that none had reached."""
        steps = 1 + np.flatnonzero(novel[:-_DOOMED_STEPS])
        if len(steps):
            kept, ranks = pressed.copy(), self._spread * self._random.random(len(steps)) - steps
            for rank, step in zip(ranks.tolist(), steps.tolist(), strict=True):
                heapq.heappush(self._heap, (rank, next(self._order), step, kept))
        if len(self._heap) > _MAX_LEADS:
            self._heap = heapq.nsmallest(_MAX_LEADS // 2, self._heap)

    def take(self) -> Array:
        rank, order, step, pressed = self._heap[0]
        heapq.heapreplace(self._heap, (rank + self._spread, order, step, pressed))
        return pressed[:step]
