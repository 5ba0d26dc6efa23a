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
    gone: dict[str, list[int]]
    """Keys, by table."""
    left: Counter[str]
    unused: list[Unused]


class _Item(NamedTuple):
    table: str
    key: int
    version: int
    actor: int
    steps: int


def by_actor(parts: Iterable[Unused]) -> list[Unused]:
    """Adds up each actor's parts."""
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
        self._looked_at = 0

    def add(self, table: str, keys: Iterable[int], snippets: Snippets) -> None:
        versions = snippets["version"].min(axis=1).tolist()
        steps = snippets["valid"].sum(axis=1).tolist()
        rows = zip(keys, versions, snippets["actor"].tolist(), steps, strict=True)
        with self._lock:
            self._items += [_Item(table, *row) for row in rows]

    def expire(self, oldest: int, keep: int) -> Expiry:
        """Forgets what is past the last `keep`, or was begun before version `oldest`."""
        with self._lock:
            items, new = self._items, self._items[self._looked_at :]
            kept = [item for item in items[-keep:] if item.version >= oldest]
            self._items, self._looked_at = list(kept), len(kept)
        expired = set(items).difference(kept)
        gone = defaultdict(list)
        for item in expired:
            gone[item.table].append(item.key)
        unused = by_actor(Unused(item.actor, 1, item.steps) for item in new if item in expired)
        return Expiry(gone, Counter(item.table for item in kept), unused)
