"""Changes the levels of all envs together, between snippets, so that a snippet has one level."""

import numpy as np

from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.levels.requests import LevelRequests
from onstage_actors.collect.rollout import Collector
from onstage_envs.env import VISIT, Env
from onstage_protos.data.levels import Levels
from onstage_protos.data.snippets import TableInsert
from onstage_protos.v1 import learner_pb2

# With no time limit, an assignment lasts until every env has ended an episode, within these bounds.
_MIN_STEPS_WITH_NO_LIMIT = 1000
_MAX_STEPS_WITH_NO_LIMIT = 10_000
_ASSIGNMENTS_TO_JUDGE_CUTS = 16


class LevelAssignments:
    """An episode that is under way when the levels change is not reported, but its steps are sent.

    Attributes:
        cuts_most_episodes: whether most assignments so far have ended before their first episode.
    """

    def __init__(
        self, env: Env, orders: learner_pb2.Orders, seed: int, requests: LevelRequests
    ) -> None:
        self.cuts_most_episodes = False
        self._env, self._requests = env, requests
        self._marks_snippets = orders.visits.are_scored
        self._assignments_ended = self._episodes_ended = 0
        self._step_limit = orders.visits.steps or env.episode_length
        self._random = np.random.default_rng([seed, 3])
        self._begun = False
        self._steps = 0
        self._scored_envs: set[int] = set()
        self._unreported: dict[int, Episode] = {}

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
        env = self._env
        given = self._requests.ask(env.level_slots)
        numbers = np.array([level.numbers for level in given], np.float32)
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
        """Takes note of a rollout of `steps`, and marks its snippets. Returns episodes to report.

        Only each env's first episode on a level is reported. A later one ends in time only if it
        is short, which would bias the statistics. So would the order in which the first ones end,
        so they are reported together.
        """
        self._steps += steps
        for episode in episodes:
            episode.metrics.pop(VISIT, None)
            if episode.env not in self._scored_envs:
                self._scored_envs.add(episode.env)
                self._unreported[episode.env] = episode
        if self.over:
            self._count_cuts()
        if self._marks_snippets:
            (insert,) = inserts
            snippets = np.require(insert.snippets, requirements="W")
            for name, column in {**self._columns, "ends_visit": self.over}.items():
                snippets[name] = column
            inserts[0] = insert._replace(snippets=snippets)
        return self._report() if self.over or len(self._scored_envs) == self._env.count else []

    def _report(self) -> list[Episode]:
        episodes = [self._unreported.pop(env) for env in sorted(self._unreported)]
        for episode in episodes:
            self._requests.note(self._columns["level"][episode.env].tolist(), episode)
        return episodes

    def _count_cuts(self) -> None:
        self._assignments_ended += self._env.count
        self._episodes_ended += len(self._scored_envs)
        if self._assignments_ended >= _ASSIGNMENTS_TO_JUDGE_CUTS:
            self.cuts_most_episodes = self._assignments_ended > 2 * self._episodes_ended
