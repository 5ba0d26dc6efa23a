"""Which policy each rollout gets, and what the actor waits for after it."""

from collections.abc import Sequence

from onstage_actors.client.membership import Membership
from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.rollout import Latest
from onstage_protos.data.attempts import ALIVE, DEATH
from onstage_protos.data.snippets import TableInsert
from onstage_protos.v1.learner_pb2 import Orders

_TURNS_BETWEEN_TASKS = 8


class FreeRunning:
    """Always the newest policy. It waits only for room."""

    def __init__(self, member: Membership, periodic_tasks: Sequence[PeriodicTask]) -> None:
        self._member, self._periodic_tasks = member, periodic_tasks
        member.wait_for_weights(newer_than=0)

    def begin(self) -> Latest:
        return self._member.latest

    def hand_over(self, inserts: list[TableInsert], episodes: list[Episode]) -> None:
        self._member.send(inserts, episodes)
        self._member.clock.switch("physics")
        for task in self._periodic_tasks:
            task.do_if_due(self._member.latest())


class Lockstep:
    """A turn with each policy, until the orders' quota is made. Nothing goes by the clock."""

    def __init__(
        self, member: Membership, periodic_tasks: Sequence[PeriodicTask], orders: Orders
    ) -> None:
        self._member, self._periodic_tasks = member, periodic_tasks
        self._quota, self._counted = orders.snippets_per_version, (orders.table, ALIVE, DEATH)
        self._episodes: list[Episode] = []
        self._owed = self._turns = self._version = 0

    def begin(self) -> Latest:
        if self._owed <= 0:
            self._member.wait_for_weights(newer_than=self._version)
            self._pinned = self._member.latest()
            self._version, self._owed = self._pinned.version, self._quota
        return lambda: self._pinned

    def hand_over(self, inserts: list[TableInsert], episodes: list[Episode]) -> None:
        self._member.send(inserts, [])
        self._episodes += episodes  # All at once, since a heartbeat takes only the latest.
        self._owed -= sum(len(snippets) for table, snippets in inserts if table in self._counted)
        if self._owed <= 0:
            self._turns += 1
            for task in () if self._turns % _TURNS_BETWEEN_TASKS else self._periodic_tasks:
                task.do(self._pinned)
            self._member.finish_turn(self._version, self._episodes)
            self._episodes = []
