"""Which levels actors play: ACCEL (Parker-Holder et al., 2022), or one of its baselines.

An assignment gives one level to one env. Its snippets carry the level, and in the column `visit`
the assignment's number.
"""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from onstage_learner.curriculum.level_buffer import Level, LevelBuffer
from onstage_learner.settings import CurriculumSettings
from onstage_protos.data.levels import LevelSpace
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.v1 import learner_pb2

log = logging.getLogger("onstage.learner")

_MAX_REMEMBERED = 200_000
"""Snippets of the latest assignments."""
_RECENT_SNIPPETS = 512
_TOP_LEVELS = 10
_ASSIGNMENTS_TO_JUDGE_CUTS = 16


class _Choice(NamedTuple):
    level: Level
    replayed: bool


@dataclass
class _Assignment:
    """Running totals over the snippets of one assignment."""

    positive_advantage: float = 0.0
    steps: int = 0
    ended: bool = False
    snippets: set[tuple[int, int]] = field(default_factory=set)
    """Those counted so far, by actor and sequence number."""


class Curriculum:
    """Safe to share between threads.

    Args:
        saved: what `state` gave before a restart.
    """

    def __init__(self, settings: CurriculumSettings, seed: list[int], saved: Array | None) -> None:
        self.settings = settings
        self._random = np.random.default_rng(seed)
        self._buffer = LevelBuffer(settings.capacity)
        if saved is not None:
            self._buffer.restore(saved)
        self._next_assignment = self._buffer.last_assignment() + 1
        self._assignments: OrderedDict[tuple[int, Level], _Assignment] = OrderedDict()
        self._remembered = 0
        self._waiting_children: list[Level] = []
        self._trained_levels: deque[Array] = deque(maxlen=_RECENT_SNIPPETS)
        self._snippets_seen = self._snippets_trained = 0
        self._assignments_ended = self._episodes_ended = 0
        self._lock = threading.Lock()

    def hand_out(self, space: LevelSpace, count: int) -> list[learner_pb2.Level]:
        """Makes `count` assignments: replayed levels, their mutated children, and new levels."""
        with self._lock:
            choices = self._replays_and_children(count)
            scale = 1.0 if self.settings.name == "uniform" else self.settings.easy
            numbers, seeds = space.draw(self._random, count - len(choices), scale)
            for level_numbers, seed in zip(numbers, seeds, strict=True):
                choices.append(_Choice(_level(level_numbers, seed), replayed=False))
            first = self._next_assignment
            self._next_assignment += count
            # Shuffled, since an actor's envs may differ from each other, as when some are mirrored.
            shuffled = [choices[i] for i in self._random.permutation(count)]
        return [
            learner_pb2.Level(
                visit=assignment, numbers=level.numbers, seed=level.seed, replayed=replayed
            )
            for assignment, (level, replayed) in enumerate(shuffled, first)
        ]

    def _replays_and_children(self, count: int) -> list[_Choice]:
        """At most `count`. A child that does not fit waits for the next call."""
        settings = self.settings
        choices = []
        if self._waiting_children:
            choices.append(_Choice(self._waiting_children.pop(), replayed=False))
        replays, last_child_fits = self._count_replays(count - len(choices))
        levels = self._buffer.choose(
            self._random, replays, self._next_assignment, settings.temperature, settings.staleness
        )
        for level in levels:
            choices.append(_Choice(level, replayed=True))
            if settings.mutations:
                choices.append(_Choice(self._mutate(level), replayed=False))
        if not last_child_fits:
            self._waiting_children.append(choices.pop().level)
        return choices

    def _count_replays(self, places: int) -> tuple[int, bool]:
        """Draws, place by place, whether to replay. A replay's child takes a place too.

        Returns:
            The number of replays, and whether the last child has a place.
        """
        chance = self.settings.replay if self.settings.name == "accel" else 0.0
        replays = 0
        while places > 0:
            places -= 1
            if replays < len(self._buffer) and self._random.random() < chance:
                replays += 1
                if self.settings.mutations:
                    places -= 1
        return replays, places == 0

    def _mutate(self, level: Level) -> Level:
        numbers = np.array(level.numbers)
        changed = self._random.permutation(len(numbers))[: self.settings.mutations]
        directions = self._random.choice([-1, 1], len(changed))
        numbers[changed] += self.settings.mutation_size * directions
        return _level(numbers.clip(0, 1), level.seed)

    @property
    def scores_levels(self) -> bool:
        return self.settings.name == "accel"

    def sift(self, snippets: Snippets, advantages: Callable[[Snippets], Array]) -> Snippets:
        """Scores the snippets' levels, and returns the snippets that are to be trained on."""
        self._warn_if_episodes_are_cut(snippets)
        seen = len(snippets)
        if self.scores_levels:
            self._score(snippets, advantages(snippets))
            if self.settings.train_on == "replayed":
                snippets = snippets[snippets["replayed"]]
        with self._lock:
            self._trained_levels.extend(snippets["level"][-_RECENT_SNIPPETS:].copy())
            self._snippets_seen += seen
            self._snippets_trained += len(snippets)
        return snippets

    def _warn_if_episodes_are_cut(self, snippets: Snippets) -> None:
        """Judges once, when enough assignments have ended."""
        if self._assignments_ended >= _ASSIGNMENTS_TO_JUDGE_CUTS:
            return
        self._assignments_ended += int(snippets["ends_visit"].sum())
        self._episodes_ended += int((snippets["terminated"] | snippets["truncated"]).sum())
        enough = self._assignments_ended >= _ASSIGNMENTS_TO_JUDGE_CUTS
        if enough and self._assignments_ended > 2 * self._episodes_ended:
            log.warning(
                "Most episodes are cut off by a change of levels, so their ends are never learned, "
                "and the returns shown are those of the short ones. Raise curriculum.visit_steps."
            )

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
        level = _level(snippet["level"], snippet["level_seed"])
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

    def summary(self, space: LevelSpace | None) -> dict[str, Any]:
        """The status's entries `curriculum` and `top_levels`."""
        if space is None or self.settings.name == "none":
            return {"curriculum": {}, "top_levels": []}
        with self._lock:
            ranked = self._buffer.ranked() if self.settings.name == "accel" else []
            trained = np.array(self._trained_levels)
        metrics = {"difficulty": float(space.difficulty(trained).mean())} if len(trained) else {}
        if self._snippets_seen:
            metrics["trained_share"] = self._snippets_trained / self._snippets_seen
        if ranked:
            metrics |= {"levels": len(ranked), "score_mean": fmean(score for _, score in ranked)}
        top = [
            {
                "score": score,
                "difficulty": float(space.difficulty(np.array(level.numbers))),
                "numbers": list(zip(space.names, np.round(level.numbers, 4).tolist(), strict=True)),
                "seed": level.seed,
            }
            for level, score in ranked[:_TOP_LEVELS]
        ]
        return {"curriculum": metrics, "top_levels": top}


def _level(numbers: Array, seed: Any) -> Level:
    return Level(tuple(np.asarray(numbers, np.float32).tolist()), int(seed))
