"""Playing the levels that the learner hands out. All envs change together, between snippets."""

from collections.abc import Callable, Sequence

import numpy as np

from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.rollout import Collector
from onstage_envs.env import Env
from onstage_protos.data.levels import MAX_LEVELS, Levels
from onstage_protos.data.snippets import TableInsert
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2

_STEPS_WITH_NO_LIMIT = 1000
_MOST_STEPS_WITH_NO_LIMIT = 10_000
"""With no time limit, a visit goes on between these two until every env has ended an episode."""


class LevelAssignments:
    """An episode that is under way when the levels change is dropped, though its steps are not.

    Args:
        ask: gives so many levels.
    """

    def __init__(
        self,
        env: Env,
        orders: learner_pb2.Orders,
        seed: int,
        ask: Callable[[int], Sequence[learner_pb2.Level]],
    ) -> None:
        self._length = orders.visits.steps or env.episode_length or _STEPS_WITH_NO_LIMIT
        self._has_no_limit = not (orders.visits.steps or env.episode_length)
        self._steps, self._scored = 0, set[int]()
        self._begun = False
        self._env, self._ask = env, ask
        self._random = np.random.default_rng([seed, 3])

    @property
    def over(self) -> bool:
        if not self._begun:
            return True
        awaits_an_end = self._has_no_limit and len(self._scored) < self._env.count
        return self._steps >= (_MOST_STEPS_WITH_NO_LIMIT if awaits_an_end else self._length)

    def begin(self, collector: Collector) -> None:
        env, space = self._env, self._env.spec.levels
        assert space is not None
        given = self._ask(min(env.level_slots, MAX_LEVELS))
        try:
            numbers = np.array([space.check(level.numbers) for level in given], np.float32)
        except InputError as error:
            raise InputError(f"the learner sent a level that can't be played: {error}") from None
        seeds = np.array([level.seed for level in given], np.uint32)
        env.set_levels(Levels(numbers, seeds))
        collector.reset(int(self._random.integers(1 << 62)))
        columns = {"level": numbers, "level_seed": seeds}
        columns["visit"] = np.array([level.visit for level in given], np.uint64)
        columns["replayed"] = np.array([level.replayed for level in given])
        slots = np.arange(env.count) % len(given)
        self._columns = {name: column[slots] for name, column in columns.items()}
        self._steps, self._scored, self._begun = 0, set(), True

    def mark(
        self, inserts: list[TableInsert], episodes: list[Episode], steps: int
    ) -> list[Episode]:
        """Writes the levels into the snippets of a rollout of `steps`. Returns episodes to report.

        Those are each env's first. Of later ones, only the short would ever be heard of.
        """
        self._steps += steps
        firsts = {e.env: e for e in reversed(episodes) if e.env not in self._scored}
        self._scored |= firsts.keys()
        (insert,) = inserts
        for name, column in {**self._columns, "ends_visit": self.over}.items():
            insert.snippets[name] = column
        return list(firsts.values())
