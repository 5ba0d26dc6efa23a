"""Tables in the learner's own memory, for machines on which Reverb can't run.

They keep Reverb's rules, and the tests hold both to the same ones.
"""

import secrets
import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onstage_replay.reverb.client import ReverbError, Sample
from onstage_replay.tables import Selector, Table

Columns = list[NDArray[Any]]


class _Insert(NamedTuple):
    keys: range
    waiting: deque[tuple[int, float, Columns]]
    """The key, priority and columns of each item that the rate limiter has yet to let in."""
    done: Future[range]


class _Items:
    """One table's. They fill slots from 0 with no gaps, so that a draw is an index."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.queued: deque[_Insert] = deque()
        self._random = np.random.default_rng()
        self.clear()

    def clear(self) -> None:
        self.slots: OrderedDict[int, int] = OrderedDict()
        """By key, oldest first."""
        self.priorities = np.zeros(16)
        self._items: list[tuple[int, Columns]] = []
        self._times_sampled = Counter[int]()
        self._inserts = self._samples = 0

    def _surplus(self, inserts: int = 0, samples: int = 0) -> float:
        """As it would be after that many more."""
        return (self._inserts + inserts) * self.table.samples_per_insert - self._samples - samples

    def admit(self) -> list[_Insert]:
        """Lets in what the rate limiter allows. Returns the inserts that are now complete."""
        table, complete = self.table, []
        while self.queued:
            if not (waiting := self.queued[0].waiting):
                complete.append(self.queued.popleft())
            elif (
                len(self.slots) < table.min_size_to_sample or self._surplus(1) <= table.max_surplus
            ):
                self._add(*waiting.popleft())
            else:
                break
        return complete

    def _add(self, key: int, priority: float, columns: Columns) -> None:
        slot = self.slots[key] = len(self._items)
        if slot == len(self.priorities):
            self.priorities = np.resize(self.priorities, 2 * slot)
        self.priorities[slot] = priority
        self._items.append((key, columns))
        self._inserts += 1
        if len(self._items) > self.table.max_size:
            ((evicted, _),) = self._select(self.table.remover, 1)
            self.remove(self._items[evicted][0])

    def remove(self, key: int) -> None:
        if (slot := self.slots.pop(key, None)) is None:
            return
        self._times_sampled.pop(key, None)
        last = self._items.pop()
        if slot < len(self._items):
            self._items[slot], self.slots[last[0]] = last, slot
            self.priorities[slot] = self.priorities[len(self._items)]

    def _select(self, selector: Selector, count: int) -> Iterable[tuple[int, float]]:
        """Slots, with replacement, and the chance that each had."""
        priorities = self.priorities[: len(self._items)]
        if selector == "fifo":
            return [(next(iter(self.slots.values())), 1.0)] * count
        if selector == "min_heap":
            return [(int(priorities.argmin()), 1.0)] * count
        if selector == "uniform" or not priorities.any():
            slots = self._random.integers(len(priorities), size=count).tolist()
            return [(slot, 1 / len(priorities)) for slot in slots]
        chances = priorities / priorities.sum()
        chosen = self._random.choice(len(chances), count, p=chances)
        return zip(chosen.tolist(), chances[chosen].tolist(), strict=True)

    def can_sample(self) -> bool:
        has_enough = len(self.slots) >= self.table.min_size_to_sample
        return has_enough and self._surplus(samples=1) >= self.table.min_surplus

    def sample(self, most: int) -> list[Sample]:
        """As many as the rate limiter allows now."""
        table, samples = self.table, list[Sample]()
        while len(samples) < most and self.can_sample():
            allowed = min(most - len(samples), self._surplus() - table.min_surplus)
            count = 1 if table.max_times_sampled else max(1, int(allowed))
            for slot, chance in self._select(table.sampler, count):
                key, columns = self._items[slot]
                samples.append(Sample(key, float(self.priorities[slot]), chance, columns))
            self._samples += count
            if table.max_times_sampled:
                self._times_sampled[key] += 1
                if self._times_sampled[key] == table.max_times_sampled:
                    self.remove(key)
        return samples


class EmbeddedTables:
    """Has the methods of a `ReverbClient`, and is its own server. Safe to share between threads."""

    answering = True

    def __init__(self, tables: Sequence[Table]) -> None:
        self.alive = True
        self._tables = {table.name: _Items(table) for table in tables}
        self._changed = threading.Condition()
        self._next_key = secrets.randbits(62)  # So that two shards do not use the same keys.

    @property
    def broken(self) -> bool:
        return not self.alive

    def insert(
        self, table: str, columns: Sequence[NDArray[Any]], priority: ArrayLike = 1.0
    ) -> Future[range]:
        # Copied, or one item that is kept would keep its whole request.
        rows = [[column.copy() for column in row] for row in zip(*columns, strict=True)]
        return self._insert(table, rows, priority)

    def insert_bytes(self, table: str, rows: Sequence[bytes], priority: ArrayLike) -> Future[range]:
        return self._insert(table, [[np.frombuffer(row, np.uint8)[None]] for row in rows], priority)

    def _insert(self, table: str, rows: list[Columns], priority: ArrayLike) -> Future[range]:
        done: Future[range] = Future()
        priorities = np.broadcast_to(priority, len(rows)).tolist()
        with self._changed:
            if not self.alive:
                done.set_exception(ReverbError("the tables are closed"))
                return done
            keys = range(self._next_key, self._next_key + len(rows))
            self._next_key = keys.stop
            waiting = deque(zip(keys, priorities, rows, strict=True))
            self._tables[table].queued.append(_Insert(keys, waiting, done))
        self._admit(table)
        return done

    def _admit(self, table: str) -> None:
        with self._changed:
            complete = self._tables[table].admit()
            self._changed.notify_all()
        for insert in complete:  # With no lock held, since callers' callbacks take their own.
            insert.done.set_result(insert.keys)

    def _open(self, table: str) -> _Items:
        if not self.alive:
            raise ReverbError("the tables are closed")
        return self._tables[table]

    def sample(self, table: str, count: int, timeout: float, read: object = None) -> list[Sample]:
        """`read` is not needed: the items were never serialized."""
        samples: list[Sample] = []
        while len(samples) < count:
            with self._changed:
                if not self._changed.wait_for(lambda: self._open(table).can_sample(), timeout):
                    break
                samples += self._tables[table].sample(count - len(samples))
            self._admit(table)
        return samples

    def delete(self, table: str, keys: Sequence[int]) -> None:
        with self._changed:
            items = self._open(table)
            for key in keys:
                items.remove(key)
        self._admit(table)

    def prioritize(self, table: str, keys: Sequence[int], priorities: Sequence[float]) -> None:
        with self._changed:
            items = self._open(table)
            for key, priority in zip(keys, priorities, strict=True):
                if key in items.slots:
                    items.priorities[items.slots[key]] = priority

    def reset(self, table: str) -> None:
        with self._changed:
            self._open(table).clear()
        self._admit(table)

    def sizes(self) -> dict[str, int]:
        return {name: len(self._open(name).slots) for name in self._tables}

    def ask_sizes(self) -> Future[dict[str, int]]:
        sizes: Future[dict[str, int]] = Future()
        sizes.set_result({name: len(items.slots) for name, items in self._tables.items()})
        return sizes

    def close(self) -> None:
        waiting: list[_Insert] = []
        with self._changed:
            self.alive = False
            for items in self._tables.values():
                waiting += items.queued
                items.queued.clear()
                items.clear()
            self._changed.notify_all()
        for insert in waiting:
            insert.done.set_exception(ReverbError("the tables are closed"))
