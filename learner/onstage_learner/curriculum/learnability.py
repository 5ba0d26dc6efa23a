"""Prefers levels on which the policy sometimes succeeds and sometimes fails.

A level's learnability is p(1 - p), where p is the chance of success (Rutherford et al., 2024). They
measure p by playing each level many times, without training. Here a model predicts it from the
training episodes, so every step is trained on, and no level need be played twice.
"""

import logging
from collections.abc import Sequence

import numpy as np

from onstage_learner.curriculum.curriculum import Choice, Curriculum, as_choices
from onstage_learner.curriculum.success_model import SuccessModel
from onstage_learner.settings import CurriculumSettings
from onstage_protos.data.levels import Levels, LevelSpace
from onstage_protos.data.spaces import Array
from onstage_protos.v1 import learner_pb2

log = logging.getLogger("onstage.learner")

_OUTCOMES_KEPT = 1000
_OUTCOMES_PER_FIT = 32
_CANDIDATES_PER_LEVEL, _LEAST_CANDIDATES = 8, 256
_HARDEST, _EASIEST = 0.1, 20.0
"""The range of the powers by which candidates are tilted."""


class Learnability(Curriculum):
    def __init__(self, settings: CurriculumSettings, seed: list[int], saved: Array | None) -> None:
        super().__init__(settings, seed, saved)
        self._outcomes = saved if saved is not None and "success" in saved.dtype.names else None
        self._model: SuccessModel | None = None
        self._unfitted = 0
        self._predictions: dict[str, float] = {}
        self._may_warn = True

    def hear(self, outcomes: Sequence[learner_pb2.Outcome]) -> None:
        if not outcomes:
            return
        columns = [("numbers", "<f4", (len(outcomes[0].numbers),)), ("success", "<f4")]
        rows = [(tuple(outcome.numbers), outcome.success) for outcome in outcomes]
        new = np.array(rows, np.dtype(columns, align=True))
        with self._lock:
            if self._outcomes is not None:
                new = np.concatenate([self._outcomes, new], dtype=new.dtype)
            self._outcomes = new[-_OUTCOMES_KEPT:]
            self._unfitted += len(outcomes)
            self._may_warn &= not new["success"].any()
            if self._may_warn and len(new) >= _OUTCOMES_KEPT:
                self._may_warn = False
                log.warning(
                    "No episode has succeeded so far, so the curriculum uses only easy levels. "
                    'Check that the env sets info["is_success"] at the end of an episode.'
                )

    def _choose(self, space: LevelSpace, count: int) -> list[Choice]:
        uniform = space.draw(self._random, self._random.binomial(count, self.settings.uniform))
        wanted = count - len(uniform.seeds)
        draws = self._random.random(max(_LEAST_CANDIDATES, _CANDIDATES_PER_LEVEL * wanted))
        candidates = space.draw_tilted(self._random, _HARDEST * (_EASIEST / _HARDEST) ** draws)
        chances = self._chances(space, candidates.numbers)
        # The best few, and not a draw in proportion, which is hardly different from any draw.
        picks = np.argsort(-chances * (1 - chances), kind="stable")[:wanted]
        return as_choices(uniform) + as_choices(Levels(*(part[picks] for part in candidates)))

    def _chances(self, space: LevelSpace, numbers: Array) -> Array:
        if self._outcomes is None:
            return np.full(len(numbers), 0.5)
        if self._model is None or self._unfitted >= _OUTCOMES_PER_FIT:
            self._model = SuccessModel(space, self._outcomes["numbers"], self._outcomes["success"])
            self._unfitted = 0
            uniform = space.draw(np.random.default_rng(0), 256).numbers
            self._predictions = {"uniform_success": float(self._model.chances(uniform).mean())}
        return self._model.chances(numbers)

    def state(self) -> Array | None:
        with self._lock:
            return self._outcomes

    def _metrics(self) -> dict[str, float]:
        return dict(self._predictions)
