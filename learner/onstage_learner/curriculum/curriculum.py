"""What every curriculum does. By itself it hands out uniform levels, or easy ones."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onstage_learner.settings import CurriculumSettings
from onstage_protos.data.levels import Levels, LevelSpace
from onstage_protos.data.spaces import Array
from onstage_protos.v1 import learner_pb2

_RECENT_LEVELS = 512


class Level(NamedTuple):
    numbers: tuple[float, ...]
    """Each is a float32, so that a level that has been to an actor and back is still equal."""
    seed: int

    @classmethod
    def of(cls, numbers: Array, seed: Any) -> "Level":
        return cls(tuple(np.asarray(numbers, np.float32).tolist()), int(seed))


class Choice(NamedTuple):
    level: Level
    replayed: bool = False


def as_choices(levels: Levels) -> list[Choice]:
    return [Choice(Level.of(*level)) for level in zip(*levels, strict=True)]


class Curriculum:
    """Safe to share between threads. An assignment gives one level to one env, and has a number.

    Args:
        saved: what the `state` of any curriculum gave before a restart.
    """

    def __init__(self, settings: CurriculumSettings, seed: list[int], saved: Array | None) -> None:
        self.settings = settings
        self._saved = saved
        self._random = np.random.default_rng(seed)
        self._next_assignment = 1
        self._trained_levels: deque[Array] = deque(maxlen=_RECENT_LEVELS)
        self._lock = threading.RLock()

    def hand_out(self, space: LevelSpace, count: int) -> list[learner_pb2.Level]:
        with self._lock:
            choices = self._choose(space, count)
            first = self._next_assignment
            self._next_assignment += count
            # Shuffled, since an actor's envs may differ from each other, as when some are mirrored.
            shuffled = [choices[i] for i in self._random.permutation(count)]
            self._trained_levels.extend(
                each.level.numbers for each in shuffled if self._trains_on(each)
            )
        return [
            learner_pb2.Level(
                visit=assignment, numbers=level.numbers, seed=level.seed, replayed=replayed
            )
            for assignment, (level, replayed) in enumerate(shuffled, first)
        ]

    def _choose(self, space: LevelSpace, count: int) -> list[Choice]:
        scale = 1.0 if self.settings.name == "uniform" else self.settings.easy
        return as_choices(space.draw(self._random, count, scale))

    def _trains_on(self, choice: Choice) -> bool:
        return True

    def hear(self, outcomes: Sequence[learner_pb2.Outcome]) -> None:
        """Takes the outcomes of episodes, oldest first."""

    def state(self) -> Array | None:
        """One that keeps nothing passes on what another had kept."""
        return self._saved

    def summary(self, space: LevelSpace | None) -> dict[str, Any]:
        """The status's entries `curriculum` and `top_levels`."""
        if space is None or self.settings.name == "none":
            return {"curriculum": {}, "top_levels": []}
        with self._lock:
            trained = np.array(self._trained_levels)
            metrics, top_levels = self._metrics(), self._top_levels(space)
        if len(trained):
            metrics["difficulty"] = float(space.difficulty(trained).mean())
        return {"curriculum": metrics, "top_levels": top_levels}

    def _metrics(self) -> dict[str, float]:
        return {}

    def _top_levels(self, space: LevelSpace) -> list[dict[str, Any]]:
        return []
