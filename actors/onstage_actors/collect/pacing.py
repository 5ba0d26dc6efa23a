"""Which policy each rollout uses, and what the actor waits for between rollouts."""

from collections.abc import Collection, Sequence

from onstage_actors.client.membership import Membership
from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.rollout import Latest
from onstage_protos.data.snippets import TableInsert
from onstage_protos.v1.learner_pb2 import Orders

_TURNS_BETWEEN_TASKS = 8


class FreeRunning:
    """Always uses the newest policy, and waits only for the first."""

    def __init__(self, member: Membership, periodic_tasks: Sequence[PeriodicTask]) -> None:
        self._member = member
        self._periodic_tasks = periodic_tasks
        member.wait_for_weights(newer_than=0)

    def begin_rollout(self) -> Latest:
        return self._member.latest

    def end_rollout(self, inserts: list[TableInsert], episodes: list[Episode]) -> None:
        self._member.report_episodes(episodes)
        self._member.clock.switch("physics")
        for task in self._periodic_tasks:
            task.do_if_due(self._member.latest())


class Lockstep:
    """Takes one turn with each policy version, which lasts until `quota` snippets are made.

    Nothing depends on the clock, so a run can be repeated exactly.
    """

    def __init__(
        self,
        member: Membership,
        periodic_tasks: Sequence[PeriodicTask],
        quota: int,
        counted_tables: Collection[str],
    ) -> None:
        self._member = member
        self._periodic_tasks = periodic_tasks
        self._quota = quota
        self._counted_tables = counted_tables
        self._episodes: list[Episode] = []
        self._snippets_left = 0
        self._turns = 0
        self._version = 0

    def begin_rollout(self) -> Latest:
        if self._snippets_left <= 0:
            self._member.wait_for_weights(newer_than=self._version)
            self._pinned = self._member.latest()
            self._version = self._pinned.version
            self._snippets_left = self._quota
        return lambda: self._pinned

    def end_rollout(self, inserts: list[TableInsert], episodes: list[Episode]) -> None:
        # A heartbeat carries only the latest episodes. If they were reported as they came, which
        # of them the learner hears of would depend on timing.
        self._episodes += episodes
        for table, snippets in inserts:
            if table in self._counted_tables:
                self._snippets_left -= len(snippets)
        if self._snippets_left > 0:
            return
        self._turns += 1
        if self._turns % _TURNS_BETWEEN_TASKS == 0:
            for task in self._periodic_tasks:
                task.do(self._pinned)
        self._member.finish_turn(self._version, self._episodes)
        self._episodes = []


def make_pacing(
    member: Membership,
    orders: Orders,
    periodic_tasks: Sequence[PeriodicTask],
    counted_tables: Collection[str],
) -> FreeRunning | Lockstep:
    if orders.snippets_per_version:
        return Lockstep(member, periodic_tasks, orders.snippets_per_version, counted_tables)
    return FreeRunning(member, periodic_tasks)
