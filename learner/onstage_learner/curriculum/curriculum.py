"""Which levels actors play: ACCEL (Parker-Holder et al., 2022), or one of its baselines.

A visit is one handing out of one level. Its snippets carry the level and the visit's number.
"""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from onstage_learner.curriculum.level_buffer import Level, LevelBuffer
from onstage_learner.settings import CurriculumSettings
from onstage_protos.data.levels import LevelSpace
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.v1 import learner_pb2

log = logging.getLogger("onstage.learner")

_MAX_REMEMBERED = 200_000
"""Snippets, of the latest visits."""
_RECENT, _TOP = 512, 10
_ENOUGH_VISITS = 16


@dataclass
class _Visit:
    total: float = 0.0
    steps: int = 0
    ended: bool = False
    heard: set[tuple[int, int]] = field(default_factory=set)
    """Snippets, by actor and sequence number."""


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
        self._next_visit = self._buffer.last_visit() + 1
        self._visits: OrderedDict[tuple[int, Level], _Visit] = OrderedDict()
        self._remembered = 0
        self._children: list[Level] = []
        self._trained: deque[Array] = deque(maxlen=_RECENT)
        self._heard = self._kept = self._visits_ended = self._episodes_ended = 0
        self._lock = threading.Lock()

    def hand_out(self, space: LevelSpace, count: int) -> list[learner_pb2.Level]:
        s, random = self.settings, self._random
        with self._lock:
            # A replay fills two places, one with its child.
            chance = s.replay if s.name == "accel" else 0.0
            levels = [(self._children.pop(), False)] if self._children else []
            replays, free = 0, count - len(levels)
            while free > 0:
                replayed = replays < len(self._buffer) and random.random() < chance
                replays, free = replays + replayed, free - 1 - (replayed and s.mutations > 0)
            for level in self._buffer.choose(
                random, replays, self._next_visit, s.temperature, s.staleness
            ):
                levels.append((level, True))
                levels += [(self._mutate(level), False)] if s.mutations else []
            if free < 0:
                self._children.append(levels.pop()[0])
            new = space.draw(random, count - len(levels), 1.0 if s.name == "uniform" else s.easy)
            levels += [(_level(*pair), False) for pair in zip(*new, strict=True)]
            first, self._next_visit = self._next_visit, self._next_visit + count
            order = random.permutation(count)  # An env may differ from the next, as in a mirror.
        return [
            learner_pb2.Level(
                visit=visit, numbers=level.numbers, seed=level.seed, replayed=replayed
            )
            for visit, (level, replayed) in enumerate((levels[i] for i in order), first)
        ]

    def _mutate(self, level: Level) -> Level:
        s, numbers = self.settings, np.array(level.numbers)
        which = self._random.permutation(len(numbers))[: s.mutations]
        numbers[which] += s.mutation_size * self._random.choice([-1, 1], len(which))
        return _level(numbers.clip(0, 1), level.seed)

    def sift(self, snippets: Snippets, advantages: Callable[[Snippets], Array]) -> Snippets:
        """Scores their levels, and returns those of them that are to be trained on."""
        self._watch_for_cuts(snippets)
        self._heard += len(snippets)
        if self.settings.name == "accel":
            self._score(snippets, advantages(snippets))
            if self.settings.train_on == "replayed":
                snippets = snippets[snippets["replayed"]]
        with self._lock:
            self._trained.extend(snippets["level"][-_RECENT:].copy())
            self._kept += len(snippets)
        return snippets

    def _watch_for_cuts(self, snippets: Snippets) -> None:
        before = self._visits_ended
        self._visits_ended += int(snippets["ends_visit"].sum())
        self._episodes_ended += int((snippets["terminated"] | snippets["truncated"]).sum())
        if before < _ENOUGH_VISITS <= self._visits_ended > 2 * self._episodes_ended:
            log.warning(
                "Most episodes are cut off by a change of levels, so their ends are never learned, "
                "and the returns shown are those of the short ones. Raise curriculum.visit_steps."
            )

    def _score(self, snippets: Snippets, advantages: Array) -> None:
        """A level's score is the mean positive advantage in its last visit to have ended."""
        totals = np.where(snippets["valid"], np.maximum(advantages, 0), 0).sum(axis=1)
        with self._lock:
            for snippet, total in zip(snippets, totals.tolist(), strict=True):
                number, level = (
                    int(snippet["visit"]),
                    _level(snippet["level"], snippet["level_seed"]),
                )
                name = int(snippet["actor"]), int(snippet["sequence"])
                visit = self._visits.setdefault((number, level), _Visit())
                if name in visit.heard:
                    continue
                visit.heard.add(name)
                self._remembered += 1
                visit.total += total
                visit.steps += int(snippet["valid"].sum())
                visit.ended |= bool(snippet["ends_visit"])
                if visit.ended and visit.steps and np.isfinite(visit.total):
                    self._buffer.note(level, visit.total / visit.steps, number)
            self._buffer.trim()
            while self._remembered > _MAX_REMEMBERED:
                self._remembered -= len(self._visits.popitem(last=False)[1].heard)

    def state(self) -> Array | None:
        with self._lock:
            return self._buffer.to_array()

    def summary(self, space: LevelSpace | None) -> dict[str, Any]:
        """For the status."""
        if space is None or self.settings.name == "none":
            return {"curriculum": {}, "top_levels": []}
        with self._lock:
            ranked = self._buffer.ranked() if self.settings.name == "accel" else []
            trained = np.array(self._trained)
        metrics = {"difficulty": float(space.difficulty(trained).mean())} if len(trained) else {}
        if self._heard:
            metrics["trained_share"] = self._kept / self._heard
        if ranked:
            metrics |= {"levels": len(ranked), "score_mean": fmean(score for _, score in ranked)}
        top = [
            {
                "score": score,
                "difficulty": float(space.difficulty(np.array(level.numbers))),
                "numbers": list(zip(space.names, np.round(level.numbers, 4).tolist(), strict=True)),
                "seed": level.seed,
            }
            for level, score in ranked[:_TOP]
        ]
        return {"curriculum": metrics, "top_levels": top}


def _level(numbers: Array, seed: Any) -> Level:
    return Level(tuple(np.asarray(numbers, np.float32).tolist()), int(seed))
