"""Ranked tables, which keep the snippets with the highest `rank` column."""

import heapq
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from onstage_protos.data.attempts import stratum
from onstage_protos.data.snippets import Snippets
from onstage_replay.tables import Table


@dataclass(order=True)
class Entry:
    rank: float
    seniority: int
    """Breaks ties: among equal ranks, the newest entry is evicted first."""
    snippet: Snippets = field(compare=False)
    """[1]. Reverb can't list a table, so checkpoints and restarts use this copy."""
    key: int | None = field(default=None, compare=False)
    """The item's key in Reverb, once it is stored there."""


def snippets_of(entries: list[Entry]) -> Snippets:
    return np.concatenate([entry.snippet for entry in entries], dtype=entries[0].snippet.dtype)


class Ranking:
    """The top snippets by `rank`, with `capacity` shared evenly among stretches of the level.

    Reverb's own heap can't do this: it evicts its lowest item for any new one, even a worse one.
    """

    def __init__(self, capacity: int, strata: int) -> None:
        self._heaps: list[list[Entry]] = [[] for _ in range(strata)]
        self._capacities = [len(range(i, capacity, strata)) for i in range(strata)]
        self._seniority = itertools.count(0, -1)

    def offer(self, snippets: Snippets) -> list[Entry]:
        """Only a strictly better snippet displaces another. Returns the entries displaced."""
        displaced = []
        for i, place in enumerate(stratum(snippets, len(self._heaps)).tolist()):
            heap, rank = self._heaps[place], float(snippets["rank"][i])
            if len(heap) == self._capacities[place]:
                if rank <= heap[0].rank:
                    continue
                displaced.append(heapq.heappop(heap))
            heapq.heappush(heap, Entry(rank, next(self._seniority), snippets[i : i + 1].copy()))
        return displaced

    def entries(self) -> list[Entry]:
        return [entry for heap in self._heaps for entry in heap]

    def bars(self) -> list[float]:
        """For each stretch, the rank to beat."""
        pairs = zip(self._heaps, self._capacities, strict=True)
        return [heap[0].rank if len(heap) == size else -math.inf for heap, size in pairs]


class Leader:
    """The snippets of the top-ranked attempt: those of its rank that one actor sent in a row."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: list[Entry] = []
        self._next_expected = (0, 0)

    def offer(self, snippets: Snippets) -> list[Entry]:
        """Returns the entries displaced."""
        displaced = []
        rows = snippets[["rank", "actor", "sequence"]].tolist()
        for i, (rank, actor, sequence) in enumerate(rows):
            if rank > self.bars()[0]:
                displaced += self._entries
                self._entries = []
            elif rank < self.bars()[0] or (actor, sequence) != self._next_expected:
                continue
            self._next_expected = (actor, sequence + 1)
            if len(self._entries) < self._capacity:
                self._entries.append(Entry(rank, 0, snippets[i : i + 1].copy()))
        return displaced

    def entries(self) -> list[Entry]:
        return list(self._entries)

    def bars(self) -> list[float]:
        return [self._entries[0].rank if self._entries else -math.inf]


class RankedTables:
    """Keeps each of a store's ranked tables in Reverb equal to its ranking here.

    Args:
        load: stores snippets in a table, waits, and gives their keys by row. It has to wait,
            because an item can't be deleted until its insert has finished.
        delete: deletes items of a table by key.

    Attributes:
        lock: is held by every method. The store holds it while it empties or restarts Reverb.
    """

    def __init__(
        self,
        tables: Iterable[Table],
        load: Callable[[str, Snippets], dict[int, int]],
        delete: Callable[[str, list[int]], None],
    ) -> None:
        self.lock = threading.RLock()
        self._tables = [table for table in tables if table.strata]
        self._load = load
        self._delete = delete
        self._rankings = self._empty_rankings()
        self._oldest_version = 0

    def _empty_rankings(self) -> dict[str, Leader | Ranking]:
        return {
            t.name: Leader(t.max_size) if t.one_attempt else Ranking(t.max_size, t.strata)
            for t in self._tables
        }

    def __contains__(self, table: str) -> bool:
        return table in self._rankings

    def offer(self, table: str, snippets: Snippets) -> None:
        """Stores the snippets that rank high enough, and deletes the items that they displace."""
        with self.lock:
            ranking = self._rankings[table]
            first_version = snippets["version"].min(axis=1)
            is_route = first_version == 0  # No single policy played a route.
            displaced = ranking.offer(snippets[(first_version >= self._oldest_version) | is_route])
            self._delete(table, [entry.key for entry in displaced if entry.key is not None])
            self._store(table, [entry for entry in ranking.entries() if entry.key is None])

    def reload(self) -> None:
        """Stores every entry again, in a Reverb that has restarted."""
        with self.lock:
            for table, ranking in self._rankings.items():
                self._store(table, ranking.entries())

    def replace(self, contents: Mapping[str, Snippets], oldest_version: int) -> None:
        """Fills the emptied tables. They then refuse snippets begun before `oldest_version`."""
        with self.lock:
            self._rankings = self._empty_rankings()
            self._oldest_version = oldest_version
            for table, snippets in contents.items():
                self._rankings[table].offer(snippets)
                self._store(table, self._rankings[table].entries())

    def entries(self) -> dict[str, list[Entry]]:
        with self.lock:
            return {table: ranking.entries() for table, ranking in self._rankings.items()}

    def bars(self, table: str) -> list[float]:
        with self.lock:
            return self._rankings[table].bars()

    def _store(self, table: str, entries: list[Entry]) -> None:
        if entries:
            for row, key in self._load(table, snippets_of(entries)).items():
                entries[row].key = key
