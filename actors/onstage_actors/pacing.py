"""Which policy each rollout gets, and what the actor waits for after it."""

from collections.abc import Sequence

from onstage_actors.chores import Chore
from onstage_actors.episodes import Episode
from onstage_actors.membership import Membership
from onstage_actors.rollout import Latest
from onstage_protos.attempts import ALIVE, DEATH
from onstage_protos.snippets import Parcel
from onstage_protos.v1.learner_pb2 import Orders

_TURNS_BETWEEN_CHORES = 8


class FreeRunning:
    """Always the newest policy. It waits only for room."""

    def __init__(self, member: Membership, chores: Sequence[Chore]) -> None:
        self._member, self._chores = member, chores
        member.wait_for_weights(newer_than=0)

    def begin(self) -> Latest:
        return self._member.latest

    def hand_over(self, parcels: list[Parcel], episodes: list[Episode]) -> None:
        self._member.send(parcels, episodes)
        self._member.clock.switch("physics")
        for chore in self._chores:
            chore.do_if_due(self._member.latest())


class Lockstep:
    """A turn with each policy, until the orders' quota is made. Nothing goes by the clock."""

    def __init__(self, member: Membership, chores: Sequence[Chore], orders: Orders) -> None:
        self._member, self._chores = member, chores
        self._quota, self._counted = orders.snippets_per_version, (orders.table, ALIVE, DEATH)
        self._episodes: list[Episode] = []
        self._owed = self._turns = self._version = 0

    def begin(self) -> Latest:
        if self._owed <= 0:
            self._member.wait_for_weights(newer_than=self._version)
            self._pinned = self._member.latest()
            self._version, self._owed = self._pinned.version, self._quota
        return lambda: self._pinned

    def hand_over(self, parcels: list[Parcel], episodes: list[Episode]) -> None:
        self._member.send(parcels, [])
        self._episodes += episodes  # All at once, since a heartbeat takes only the latest.
        self._owed -= sum(len(snippets) for table, snippets in parcels if table in self._counted)
        if self._owed <= 0:
            self._turns += 1
            for chore in () if self._turns % _TURNS_BETWEEN_CHORES else self._chores:
                chore.do(self._pinned)
            self._member.finish_turn(self._version, self._episodes)
            self._episodes = []
