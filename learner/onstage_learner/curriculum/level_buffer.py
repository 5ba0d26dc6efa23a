"""The best levels so far, and which to replay (Prioritized Level Replay: Jiang et al., 2021)."""

from dataclasses import dataclass

import numpy as np

from onstage_learner.curriculum.curriculum import Level
from onstage_protos.data.spaces import Array


@dataclass
class _Entry:
    score: float
    scored_by: int
    played_at: int
    """Both are the numbers of level assignments, which only rise."""


class LevelBuffer:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Level, _Entry] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def note(self, level: Level, score: float, assignment: int) -> None:
        """Sets the score, unless a later assignment has scored it. Call `trim` afterwards."""
        entry = self._entries.setdefault(level, _Entry(score, assignment, assignment))
        if assignment >= entry.scored_by:
            entry.score, entry.scored_by = score, assignment

    def trim(self) -> None:
        """Drops the lowest-scored levels that are over capacity."""
        if len(self) > self._capacity:
            for level, _ in self.ranked()[self._capacity :]:
                del self._entries[level]

    def ranked(self) -> list[tuple[Level, float]]:
        """Best first."""
        scores = ((level, entry.score) for level, entry in self._entries.items())
        return sorted(scores, key=lambda pair: -pair[1])

    def choose(
        self,
        random: np.random.Generator,
        count: int,
        now: int,
        temperature: float,
        staleness: float,
    ) -> list[Level]:
        """Draws up to `count` levels without replacement: some by age, and the rest by rank.

        An actor asks for many at once. Drawn with replacement, most would be the one top level,
        which would all be played before its new score could move it down.
        """
        count = min(count, len(self))
        if not count:
            return []
        ranked = [level for level, _ in self.ranked()]
        ages = np.array([max(1, now - self._entries[level].played_at) for level in ranked], float)
        by_age = random.binomial(count, staleness)
        stale = random.choice(len(ranked), by_age, replace=False, p=ages / ages.sum())
        chosen = [ranked.pop(i) for i in sorted(stale, reverse=True)]
        cumulative_weights = np.cumsum(np.arange(1, len(ranked) + 1) ** (-1 / temperature))
        for draw in random.random(count - len(chosen)):
            total_weight = cumulative_weights[len(ranked) - 1]
            rank = np.searchsorted(cumulative_weights, draw * total_weight)
            chosen.append(ranked.pop(rank))
        for level in chosen:
            self._entries[level].played_at = now
        return chosen

    def to_array(self) -> Array | None:
        if not self._entries:
            return None
        size = len(next(iter(self._entries)).numbers)
        columns = [("numbers", "<f4", (size,)), ("seed", "<u4"), ("score", "<f8")]
        columns += [("scored_by", "<u8"), ("played_at", "<u8")]
        rows = [(*level, e.score, e.scored_by, e.played_at) for level, e in self._entries.items()]
        return np.array(rows, np.dtype(columns, align=True))

    def restore(self, saved: Array) -> None:
        self._entries = {
            Level(tuple(numbers.tolist()), seed): _Entry(*rest)
            for numbers, seed, *rest in saved.tolist()
        }

    def last_assignment(self) -> int:
        return max((max(e.played_at, e.scored_by) for e in self._entries.values()), default=0)
