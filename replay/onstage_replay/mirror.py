"""An in-process copy of a table, for seeded sampling. Reverb's samplers take no seed."""

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_replay.tables import Drawn, Table


class Mirror:
    """For lockstep runs. Its samples do not depend on the order in which snippets arrived."""

    def __init__(self, table: Table, random: np.random.Generator) -> None:
        self._size, self._random = table.max_size, random
        self._held: dict[int, Snippets] = {}
        self._priorities: dict[int, float] = {}
        self._new: dict[int, Snippets] = {}
        self._lock = threading.Lock()

    def add(self, keys: Iterable[int], snippets: Snippets) -> None:
        with self._lock:
            self._new.update(zip(keys, snippets, strict=True))

    def remove(self, keys: Iterable[int]) -> None:
        with self._lock:
            for key in keys:
                for held in (self._new, self._held, self._priorities):
                    held.pop(key, None)

    def prioritize(self, keys: Array, priorities: Array) -> None:
        for key, priority in zip(keys.tolist(), priorities.tolist(), strict=True):
            if key in self._held:
                self._priorities[key] = priority

    def _admit_new(self) -> None:
        """Adds the new snippets in a fixed order at top priority, and evicts the oldest."""
        with self._lock:
            new, self._new = self._new, {}
        top = max(self._priorities.values(), default=1.0)
        for key in sorted(new, key=lambda key: (new[key]["actor"], new[key]["sequence"])):
            self._held[key] = new[key]
            self._priorities[key] = top
        for key in list(self._held)[: -self._size]:
            del self._held[key], self._priorities[key]

    def draw(self, count: int, dtype: np.dtype[Any]) -> Drawn:
        self._admit_new()
        if not self._held:
            return Drawn.join([], dtype)
        chances = np.array(list(self._priorities.values()))
        chances /= chances.sum()
        rows = self._random.choice(len(chances), count, p=chances)
        keys = np.array(list(self._priorities), np.uint64)[rows]
        snippets = np.array([self._held[key] for key in keys.tolist()], dtype)
        return Drawn(snippets, keys, chances[rows])
