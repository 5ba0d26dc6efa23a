"""Plays the levels that the learner hands out. All envs change together, between snippets."""

from collections.abc import Callable, Sequence

import numpy as np

from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.rollout import Collector
from onstage_envs.env import Env
from onstage_protos.data.levels import MAX_LEVELS, Levels
from onstage_protos.data.snippets import TableInsert
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2

# With no time limit, an assignment lasts until every env has ended an episode, within these bounds.
_MIN_STEPS_WITH_NO_LIMIT = 1000
_MAX_STEPS_WITH_NO_LIMIT = 10_000


class LevelAssignments:
    """An episode that is under way when the levels change is not reported, but its steps are sent.

    Args:
        get_levels: asks the learner for that many levels.
    """

    def __init__(
        self,
        env: Env,
        orders: learner_pb2.Orders,
        seed: int,
        get_levels: Callable[[int], Sequence[learner_pb2.Level]],
    ) -> None:
        self._env = env
        self._get_levels = get_levels
        self._step_limit = orders.visits.steps or env.episode_length
        self._random = np.random.default_rng([seed, 3])
        self._begun = False
        self._steps = 0
        self._scored_envs: set[int] = set()

    @property
    def over(self) -> bool:
        """Whether it is time to `begin` new levels."""
        if not self._begun:
            return True
        if self._step_limit:
            return self._steps >= self._step_limit
        if len(self._scored_envs) < self._env.count:
            return self._steps >= _MAX_STEPS_WITH_NO_LIMIT
        return self._steps >= _MIN_STEPS_WITH_NO_LIMIT

    def begin(self, collector: Collector) -> None:
        """Gets new levels from the learner, and resets every env onto one of them."""
        env, space = self._env, self._env.spec.levels
        assert space is not None
        given = self._get_levels(min(env.level_slots, MAX_LEVELS))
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
        self._begun = True
        self._steps = 0
        self._scored_envs = set()

    def mark(
        self, inserts: list[TableInsert], episodes: list[Episode], steps: int
    ) -> list[Episode]:
        """Writes the levels into the snippets of a rollout of `steps`. Returns episodes to report.

        Only each env's first episode on a level is reported. A later one ends in time only if it
        is short, which would bias the statistics.
        """
        self._steps += steps
        firsts = {}
        for episode in reversed(episodes):
            if episode.env not in self._scored_envs:
                firsts[episode.env] = episode
        self._scored_envs |= firsts.keys()
        (insert,) = inserts
        inserts[0] = insert = insert._replace(
            snippets=np.require(insert.snippets, requirements="W")
        )
        for name, column in {**self._columns, "ends_visit": self.over}.items():
            insert.snippets[name] = column
        return list(firsts.values())
