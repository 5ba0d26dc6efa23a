"""Asks the learner for levels, and tells it how the last ones went."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from onstage_actors.collect.episodes import Episode
from onstage_protos.data.episode_metrics import NO_ATTEMPT
from onstage_protos.data.levels import MAX_LEVELS, LevelSpace
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Level, Outcome

GetLevels = Callable[[int, Sequence[Outcome]], Sequence[Level]]


class LevelRequests:
    def __init__(self, space: LevelSpace, get_levels: GetLevels) -> None:
        self._space, self._get_levels = space, get_levels
        self._outcomes: deque[Outcome] = deque(maxlen=MAX_LEVELS)

    def note(self, numbers: Sequence[float], episode: Episode) -> None:
        if not episode.metrics.get(NO_ATTEMPT):
            best = max(episode.metrics.get(name, 0) for name in ("success", "progress"))
            success = min(max(best, 0), 1)
            self._outcomes.append(Outcome(numbers=numbers, success=success))

    def ask(self, count: int) -> Sequence[Level]:
        levels = self._get_levels(min(count, MAX_LEVELS), list(self._outcomes))
        self._outcomes.clear()
        try:
            for level in levels:
                self._space.check(np.array(level.numbers))
        except InputError as error:
            raise InputError(f"the learner sent a level that can't be played: {error}") from None
        return levels
