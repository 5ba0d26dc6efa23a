"""ACCEL (Parker-Holder et al., 2022): replays the levels with the most regret, and mutates them.

An assignment's snippets carry its level, and in the column `visit` its number.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from onstage_learner.curriculum.curriculum import Choice, Curriculum, Level
from onstage_learner.curriculum.level_buffer import LevelBuffer
from onstage_learner.settings import CurriculumSettings
from onstage_protos.data.levels import SEEDS, LevelSpace
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array

_MAX_REMEMBERED = 200_000
"""Snippets of the latest assignments."""
_TOP_LEVELS = 10


@dataclass
class _Assignment:
    """Running totals over the snippets of one assignment."""

    positive_advantage: float = 0.0
    steps: int = 0
    ended: bool = False
    snippets: set[tuple[int, int]] = field(default_factory=set)
    """Those counted so far, by actor and sequence number."""


class Accel(Curriculum):
    def __init__(self, settings: CurriculumSettings, seed: list[int], saved: Array | None) -> None:
        super().__init__(settings, seed, saved)
        self._buffer = LevelBuffer(settings.capacity)
        if saved is not None and "score" in saved.dtype.names:
            self._buffer.restore(saved)
        self._next_assignment = self._buffer.last_assignment() + 1
        self._assignments: OrderedDict[tuple[int, Level], _Assignment] = OrderedDict()
        self._remembered = 0
        self._waiting_children: list[Level] = []
        self._snippets_seen = self._snippets_trained = 0

    def _choose(self, space: LevelSpace, count: int) -> list[Choice]:
        """Replayed levels, their mutated children, and new easy levels."""
        choices = self._replays_and_children(count)
        return choices + super()._choose(space, count - len(choices))

    def _trains_on(self, choice: Choice) -> bool:
        return choice.replayed or self.settings.train_on == "all"

    def _replays_and_children(self, count: int) -> list[Choice]:
        """At most `count`. A child that does not fit waits for the next call."""
        settings = self.settings
        choices = []
        if self._waiting_children:
            choices.append(Choice(self._waiting_children.pop(), replayed=False))
        replays, last_child_fits = self._count_replays(count - len(choices))
        levels = self._buffer.choose(
            self._random, replays, self._next_assignment, settings.temperature, settings.staleness
        )
        for level in levels:
            choices.append(Choice(level, replayed=True))
            if settings.mutations:
                choices.append(Choice(self._mutate(level), replayed=False))
        if not last_child_fits:
            self._waiting_children.append(choices.pop().level)
        return choices

    def _count_replays(self, places: int) -> tuple[int, bool]:
        """Draws, place by place, whether to replay. A replay's child takes a place too.

        Returns:
            The number of replays, and whether the last child has a place.
        """
        replays = 0
        while places > 0:
            places -= 1
            if replays < len(self._buffer) and self._random.random() < self.settings.replay:
                replays += 1
                if self.settings.mutations:
                    places -= 1
        return replays, places == 0

    def _mutate(self, level: Level) -> Level:
        numbers = np.array(level.numbers)
        changed = self._random.permutation(len(numbers))[: self.settings.mutations]
        directions = self._random.choice([-1, 1], len(changed))
        numbers[changed] += self.settings.mutation_size * directions
        return Level.of(numbers.clip(0, 1), self._random.integers(SEEDS))

    def sift(self, snippets: Snippets, advantages: Callable[[Snippets], Array]) -> Snippets:
        """Scores the snippets' levels, and returns the snippets that are to be trained on."""
        self._score(snippets, advantages(snippets))
        kept = snippets if self.settings.train_on == "all" else snippets[snippets["replayed"]]
        with self._lock:
            self._snippets_seen += len(snippets)
            self._snippets_trained += len(kept)
        return kept

    def _score(self, snippets: Snippets, advantages: Array) -> None:
        """A level's score is the mean positive advantage in its last finished assignment."""
        totals = np.where(snippets["valid"], np.maximum(advantages, 0), 0).sum(axis=1)
        with self._lock:
            for snippet, total in zip(snippets, totals.tolist(), strict=True):
                self._count_snippet(snippet, total)
            self._buffer.trim()
            while self._remembered > _MAX_REMEMBERED:
                _, oldest = self._assignments.popitem(last=False)
                self._remembered -= len(oldest.snippets)

    def _count_snippet(self, snippet: np.void, positive_advantage: float) -> None:
        number = int(snippet["visit"])
        level = Level.of(snippet["level"], snippet["level_seed"])
        assignment = self._assignments.setdefault((number, level), _Assignment())
        snippet_id = (int(snippet["actor"]), int(snippet["sequence"]))
        if snippet_id in assignment.snippets:
            return
        assignment.snippets.add(snippet_id)
        self._remembered += 1
        assignment.positive_advantage += positive_advantage
        assignment.steps += int(snippet["valid"].sum())
        assignment.ended |= bool(snippet["ends_visit"])
        if assignment.ended and assignment.steps and np.isfinite(assignment.positive_advantage):
            self._buffer.note(level, assignment.positive_advantage / assignment.steps, number)

    def state(self) -> Array | None:
        with self._lock:
            return self._buffer.to_array()

    def _metrics(self) -> dict[str, float]:
        metrics = {}
        if self._snippets_seen:
            metrics["trained_share"] = self._snippets_trained / self._snippets_seen
        if ranked := self._buffer.ranked():
            metrics |= {"levels": len(ranked), "score_mean": fmean(score for _, score in ranked)}
        return metrics

    def _top_levels(self, space: LevelSpace) -> list[dict[str, Any]]:
        return [
            {
                "score": score,
                "difficulty": float(space.difficulty(np.array(level.numbers))),
                "numbers": list(zip(space.names, np.round(level.numbers, 4).tolist(), strict=True)),
                "seed": level.seed,
            }
            for level, score in self._buffer.ranked()[:_TOP_LEVELS]
        ]
