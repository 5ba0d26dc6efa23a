"""Which snippets a ranked table holds."""

import heapq
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from onstage_protos.data.attempts import stratum
from onstage_protos.data.snippets import Snippets


@dataclass(order=True)
class Entry:
    rank: float
    seniority: int
    """Of equals, the latest to come is the first to go."""
    snippet: Snippets = field(compare=False)
    """[1]. Reverb can't list a table, so this copy is what gets saved, and put back."""
    key: int | None = field(default=None, compare=False)
    """Reverb's, once it is stored there."""


def snippets_of(entries: list[Entry]) -> Snippets:
    return np.concatenate([entry.snippet for entry in entries], dtype=entries[0].snippet.dtype)


class Ranking:
    """The top snippets by `rank`, with `capacity` shared evenly among stretches of the level.

    Reverb's own heap lets any newcomer in, at the cost of the lowest item, however good that is.
    """

    def __init__(self, capacity: int, strata: int) -> None:
        self._heaps: list[list[Entry]] = [[] for _ in range(strata)]
        self._room = [len(range(i, capacity, strata)) for i in range(strata)]
        self._seniority = itertools.count(0, -1)

    def offer(self, snippets: Snippets) -> list[Entry]:
        """Only a strictly better snippet displaces another. Returns the entries displaced."""
        displaced = []
        for i, place in enumerate(stratum(snippets, len(self._heaps)).tolist()):
            heap, rank = self._heaps[place], float(snippets["rank"][i])
            if len(heap) == self._room[place]:
                if rank <= heap[0].rank:
                    continue
                displaced.append(heapq.heappop(heap))
            heapq.heappush(heap, Entry(rank, next(self._seniority), snippets[i : i + 1].copy()))
        return displaced

    def entries(self) -> list[Entry]:
        return [entry for heap in self._heaps for entry in heap]

    def bars(self) -> list[float]:
        """For each stretch, the rank to beat."""
        pairs = zip(self._heaps, self._room, strict=True)
        return [heap[0].rank if len(heap) == room else -math.inf for heap, room in pairs]


class Leader:
    """The snippets of the top-ranked attempt: those of its rank that one actor sent in a row."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: list[Entry] = []
        self._next = (0, 0)

    def offer(self, snippets: Snippets) -> list[Entry]:
        """Returns the entries displaced."""
        displaced = []
        for i, (rank, actor, sequence) in enumerate(
            snippets[["rank", "actor", "sequence"]].tolist()
        ):
            if rank > self.bars()[0]:
                displaced += self._entries
                self._entries = []
            elif rank < self.bars()[0] or (actor, sequence) != self._next:
                continue
            self._next = (actor, sequence + 1)
            if len(self._entries) < self._capacity:
                self._entries.append(Entry(rank, 0, snippets[i : i + 1].copy()))
        return displaced

    def entries(self) -> list[Entry]:
        return list(self._entries)

    def bars(self) -> list[float]:
        return [self._entries[0].rank if self._entries else -math.inf]
