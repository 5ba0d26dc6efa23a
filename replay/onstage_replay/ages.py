"""Finds the items that have expired. Reverb can't delete by age, or across tables."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from onstage_protos.data.snippets import Snippets


class Unused(NamedTuple):
    """One actor's snippets that expired before any batch could draw them."""

    actor: int
    snippets: int
    steps: int


class Expiry(NamedTuple):
    keys: dict[str, list[int]]
    """The keys of the expired items, by table."""
    left: Counter[str]
    """The number of items still in each table."""
    unused: list[Unused]


class _Item(NamedTuple):
    table: str
    key: int
    version: int
    actor: int
    steps: int


def by_actor(parts: Iterable[Unused]) -> list[Unused]:
    """Sums the counts, to one entry per actor."""
    snippets, steps = Counter[int](), Counter[int]()
    for part in parts:
        snippets[part.actor] += part.snippets
        steps[part.actor] += part.steps
    return [Unused(actor, snippets[actor], steps[actor]) for actor in snippets]


class Ages:
    """One first-in, first-out buffer of the items of all tables that expire."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._items: list[_Item] = []
        self._old_count = 0  # Items that were there at the last `expire`, so could be drawn.

    def add(self, table: str, keys: Iterable[int], snippets: Snippets) -> None:
        versions = snippets["version"].min(axis=1).tolist()
        steps = snippets["valid"].sum(axis=1).tolist()
        rows = zip(keys, versions, snippets["actor"].tolist(), steps, strict=True)
        with self._lock:
            self._items += [_Item(table, *row) for row in rows]

    def expire(self, oldest: int, keep: int) -> Expiry:
        """Removes all but the newest `keep` items, and any begun before policy version `oldest`."""
        with self._lock:
            items = self._items
            never_drawn = items[self._old_count :]
            kept = [item for item in items[-keep:] if item.version >= oldest]
            self._items = list(kept)
            self._old_count = len(kept)
        expired = set(items).difference(kept)
        keys = defaultdict(list)
        for item in expired:
            keys[item.table].append(item.key)
        unused = [Unused(item.actor, 1, item.steps) for item in never_drawn if item in expired]
        return Expiry(keys, Counter(item.table for item in kept), by_actor(unused))
