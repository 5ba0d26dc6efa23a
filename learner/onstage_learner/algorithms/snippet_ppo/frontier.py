"""How far into the level actors act deterministically, so as to explore only beyond it."""

from collections import deque
from collections.abc import Sequence
from statistics import median
from typing import Any

from onstage_learner.algorithms.snippet_ppo.settings import SnippetPPOSettings

_TYPICAL_ATTEMPTS = 32
_LEAST_SETBACK = 0.25
"""Every attempt has this share of `setback_steps`. The rest is its own draw's mean."""


class Frontier:
    """Positions are progress, from 0 to 1.

    Attributes:
        pace: the progress that a step makes.
    """

    def __init__(self, settings: SnippetPPOSettings) -> None:
        self._settings = settings
        self._furthest: deque[float] = deque(maxlen=settings.frontier_memory)
        self._latest: deque[float] = deque(maxlen=_TYPICAL_ATTEMPTS)
        self._updates = 0
        self.pace = 0.0

    def state(self) -> dict[str, Any]:
        return {
            "furthest": list(self._furthest),
            "latest": list(self._latest),
            "updates": self._updates,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._furthest.extend(state["furthest"])
        self._latest.extend(state["latest"])
        self._updates = state["updates"]

    def follow(self, reached: Sequence[float]) -> None:
        """Call it once per update, with the progress of each attempt that has ended since."""
        self._updates += 1
        if reached:
            self._furthest.append(max(reached))
            self._latest.extend(reached)

    @property
    def furthest(self) -> float:
        return max(self._furthest, default=0.0)

    @property
    def typical(self) -> float:
        """The median progress of the latest attempts."""
        return median(self._latest or [0.0])

    @property
    def position(self) -> float:
        settings = self._settings
        if self._updates < settings.frontier_after:
            return 0.0
        position = settings.frontier_share * self.furthest
        # Greedy attempts that die short of it would go on dying the same way, with nothing to
        # learn from. Drawing back behind that spot lets them try something else there.
        if settings.adaptive_frontier and self.typical < position:
            return settings.frontier_share * self.typical
        return position

    def for_actors(self, route: float) -> tuple[float, float]:
        """The frontier, and the mean distance by which each attempt moves its own back.

        Args:
            route: the route's progress, or 0 if there is none.
        """
        settings = self._settings
        if not (settings.setback_steps and route and self.pace):
            return self.position, settings.frontier_setback
        distance = settings.setback_steps * self.pace
        return max(0.0, route - _LEAST_SETBACK * distance), (1 - _LEAST_SETBACK) * distance
