"""Start states for practising a level that has not been cleared: every new state that is found.

Rewinding only along the furthest attempt is not enough. Its fatal mistake may be seconds earlier,
and getting past may take several lucky presses in a row. Restarting from each new state keeps every
piece of luck. The idea is Go-Explore's (Ecoffet et al., 2021).
"""

import heapq
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from onstage_envs.tasks.dash.game.state import Record
from onstage_protos.data.spaces import Array

_MAX_LEADS = 30_000
"""In each queue."""
_PATIENCE = 100
"""Tries that get no further, after which the queue in the lead has to share with the others."""
_OTHER_QUEUES_SHARE, _OTHER_QUEUES_SPREADS = 0.85, 30
_DOOMED_STEPS = 3
"""States this close to a death are not worth another try."""


_Kind = tuple[int, bool, float]
_KIND = ("mode", "mini", "up")


class Lead(NamedTuple):
    game: Record
    pressed: Array
    """The presses that reach it from the level's start."""


class _Entry(NamedTuple):
    rank: float
    order: int
    penalty: float
    games: Array
    row: int
    pressed: Array


@dataclass
class _Queue:
    heap: list[_Entry] = field(default_factory=list)
    furthest_lead: int = 0
    furthest_end: int = 0
    """Of the attempts that ended as this kind. It is past the furthest lead unless a portal is."""
    stalled: int = 0
    """Tries since `furthest_lead` last rose."""


class Leads:
    """Priority queues of leads, one for each mode, size and direction of gravity.

    The furthest lead comes first, give or take `spread` steps. Each try lowers a lead's priority,
    by twice as much as the last did, so the search backs out of a dead end. A missed portal can
    lead to a very long one. So when the search stalls, most tries go to the queues whose furthest
    attempt met a death, and above all to those that are still getting further.
    """

    def __init__(self, spread: float, random: np.random.Generator) -> None:
        self._spread = spread
        self._random = random
        self._queues: dict[_Kind, _Queue] = defaultdict(_Queue)
        self._order = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(self, pressed: Array, games: Array, rows: Array, novel: Array) -> None:
        """Takes an attempt's presses.

        Args:
            rows: where its last states are in `games`, in order.
            novel: whether each of those is a state that none had reached.
        """
        last, rows = rows[-1], rows[:-_DOOMED_STEPS][novel[:-_DOOMED_STEPS]]
        if not len(rows):
            return
        found, kept = games[rows], pressed.copy()
        players, steps = found["player"], found["steps"]
        ranks = self._spread * self._random.random(len(found)) - steps
        kinds = zip(*(players[name].tolist() for name in _KIND), strict=True)
        leads = zip(kinds, steps.tolist(), ranks.tolist(), strict=True)
        for row, (kind, step, rank) in enumerate(leads):
            queue = self._queues[kind]
            if step > queue.furthest_lead:
                queue.furthest_lead, queue.stalled = step, 0
            entry = _Entry(rank, next(self._order), self._spread, found, row, kept)
            heapq.heappush(queue.heap, entry)
            if len(queue.heap) > _MAX_LEADS:
                queue.heap = heapq.nsmallest(_MAX_LEADS // 2, queue.heap)
        player = games[last]["player"]
        if ended_in := self._queues.get(tuple(player[name].item() for name in _KIND)):
            ended_in.furthest_end = max(ended_in.furthest_end, len(pressed))

    def take(self) -> Lead:
        queue = self._choose_queue()
        queue.stalled += 1
        entry = queue.heap[0]
        tried = entry._replace(rank=entry.rank + entry.penalty, penalty=2 * entry.penalty)
        heapq.heapreplace(queue.heap, tried)
        game = entry.games[entry.row]
        return Lead(game, entry.pressed[: game["steps"]])

    def _choose_queue(self) -> _Queue:
        queues = self._queues.values()
        leader = max(queues, key=lambda queue: queue.furthest_lead)
        if leader.stalled > _PATIENCE and self._random.random() < _OTHER_QUEUES_SHARE:
            least = leader.furthest_lead - _OTHER_QUEUES_SPREADS * self._spread
            if others := [q for q in queues if q.furthest_end > q.furthest_lead >= least]:
                return min(others, key=lambda queue: (1 + queue.stalled) * self._random.random())
        return min(queues, key=lambda queue: queue.heap[0].rank)
