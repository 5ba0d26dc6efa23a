"""The feed that reads replay, in the learner's own process."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onstage_learner.feed import LevelScorer
from onstage_learner.monitoring.wait_log import WaitLog
from onstage_learner.server.actor_registry import ActorRegistry
from onstage_learner.server.batch_size import least_batch
from onstage_protos.data.frames import packed_dtype, unpack
from onstage_protos.data.snippets import DEMOS, REAL, Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.stopwatch import Stopwatch
from onstage_replay.ages import Unused
from onstage_replay.sharding.sharded import ShardedStore
from onstage_replay.store import Store
from onstage_replay.tables import Drawn

log = logging.getLogger("onstage.learner")

_POLL_SECONDS = 0.25


def _in_order(parts: list[Snippets], dtype: np.dtype[Any]) -> Snippets:
    """Joined and sorted, so that the order does not depend on which actor was quicker."""
    parts = [part for part in parts if len(part)]
    if len(parts) == 1:
        batch = parts[0]
    else:
        batch = np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)
    order = np.lexsort((batch["sequence"], batch["actor"]))
    return batch if (np.diff(order) == 1).all() else batch.take(order)


class _Request(NamedTuple):
    table: str
    size: int
    max_lag: int


class ReplayFeed:
    """A `Feed`, which also counts what has been trained on, and can read a batch ahead."""

    def __init__(
        self,
        store: Store,
        shards: ShardedStore | None,
        dtype: np.dtype[Any],
        clock: Stopwatch,
        attend: Callable[[], None],
        version: Callable[[], int],
        registry: ActorRegistry,
        curriculum: LevelScorer | None = None,
        has_selected_policy: Callable[[], bool] = lambda: False,
    ) -> None:
        self.has_selected_policy = has_selected_policy
        self.curriculum = curriculum
        self.attend = attend
        self.clock = clock
        self.stale = 0
        """Snippets dropped for their age."""
        self.stale_steps = 0
        self.sampled_steps = 0
        """The env steps that `sample` has given out."""
        self.max_lag = 0
        """The `max_lag` of the last `sample`. Actors size their rollouts by it."""
        self.largest_batch: float = math.inf
        """The most snippets that `batch_size` may give, for lack of memory."""
        self.lag: float | None = None
        """Mean age of the last batch's steps, in policy versions."""
        self._oldest_version = 0
        self._grown_to = 0
        self._store = store
        self._source = shards or store
        self.dtype = dtype
        self._version = version
        self._registry = registry
        self._prefetcher = ThreadPoolExecutor(1)
        self._prefetched: dict[str, tuple[int, Future[Drawn]]] = {}
        self._last_request: _Request | None = None
        self._read_ahead: dict[str, Snippets] = {}
        """Packed snippets that have left a queue, and that `sample` has yet to give."""
        self._unpacked_ahead: tuple[Snippets, Snippets] | None = None

    def no_snippets(self) -> Snippets:
        return np.empty(0, self.dtype)

    def start_afresh(self, oldest: int) -> None:
        """From now on, gives no simulated snippet that was begun before version `oldest`."""
        self._oldest_version = oldest
        self._prefetched = {}

    def batch_size(self, least: int, max_lag: int) -> int:
        if self._store.repeatable:
            return least  # In lockstep, actors make one batch at a time.
        envs = self._registry.simulated_envs()
        count = max(least, int(min(least_batch(envs, max_lag), self.largest_batch)))
        if count > max(least, self._grown_to):
            self._grown_to = count
            log.info("Batches grow to %d snippets, to use all the data of %d envs.", count, envs)
        return count

    def sample(self, table: str, count: int, max_lag: int, real_share: float = 0) -> Snippets:
        self.max_lag, self._last_request = max_lag, _Request(table, count, max_lag)
        packed = packed_dtype(self.dtype)  # Until the end, so that images are written only once.
        parts: list[Snippets] = []
        filled = from_devices = 0
        wait_log = WaitLog()

        def while_waiting(arrived: int) -> None:
            self.attend()
            wait_log.report(partial(self._describe_wait, source, filled + arrived, count))

        while filled < count:
            self.clock.switch("waiting")
            source, wanted = table, count - filled
            if real_share:
                owed = math.ceil(real_share * count) - from_devices
                if real := self._count_from_devices(owed, wanted):
                    source, wanted = REAL, real
            while_waiting(0)
            snippets = self._take_read_ahead(source, wanted)
            if not len(snippets):
                snippets = self._source.sample(source, wanted, packed, _POLL_SECONDS, while_waiting)

            self.clock.switch("transport")
            snippets = self._drop_stale(snippets, max_lag)
            parts.append(snippets)
            filled += len(snippets)
            if source == REAL:
                from_devices += len(snippets)

        batch = _in_order(parts, packed)
        self.sampled_steps += int(batch["valid"].sum())
        self.note_lag(batch["version"])
        ahead, self._unpacked_ahead = self._unpacked_ahead, None
        batch = ahead[1] if ahead and ahead[0] is batch else unpack(batch, self.dtype)
        self.clock.switch("update")
        return batch

    def _take_read_ahead(self, table: str, most: int) -> Snippets:
        snippets = self._read_ahead.pop(table, self.no_snippets())
        if len(snippets) <= most:
            return snippets
        self._read_ahead[table] = snippets[most:]
        return snippets[:most]

    @property
    def queue_holds_a_batch(self) -> bool:
        """Whether the queue has room for as much as the last `sample` took."""
        assert self._last_request is not None
        table, count, _ = self._last_request
        return count <= (self._store.tables | self._source.tables)[table].max_size

    def can_read_ahead(self) -> bool:
        """Not in lockstep, where the next batch is yet to be made, nor with a device's share."""
        if self._store.repeatable or self._registry.sources().has_device:
            return False
        return self._last_request is not None and self._last_request.max_lag > 0

    def read_ahead(self) -> Snippets | None:
        """Takes what the queue has for the next batch, without waiting.

        Returns:
            The batch once it is whole. If `sample` is then asked for what it was last time, and the
            batch is still young enough, it gives this very array.
        """
        assert self._last_request is not None
        table, count, max_lag = self._last_request
        packed = packed_dtype(self.dtype)
        parts = [self._read_ahead.pop(table, self.no_snippets())]
        if (missing := count - len(parts[0])) > 0:
            new = self._source.sample(table, missing, packed, timeout=0)
            parts.append(self._drop_stale(new, max_lag - 1))  # It waits for one more version.
        batch = self._read_ahead[table] = _in_order(parts, packed)
        if len(batch) < count:
            return None
        self._unpacked_ahead = batch, unpack(batch, self.dtype)
        return self._unpacked_ahead[1]

    def _count_from_devices(self, owed: int, missing: int) -> int:
        """How many of a batch's `missing` snippets to ask the table `real` for next."""
        sources = self._registry.sources()
        if not sources.has_device:
            return 0
        count = min(owed, missing) if sources.has_simulator else missing
        if not sources.device_is_moving:  # No more are coming, so take only those that are there.
            count = min(count, self.sizes()[REAL])
        return max(0, count)

    def _oldest_within(self, age: int) -> int:
        return max(self._oldest_version, self._version() - age)

    def _are_fresh(self, snippets: Snippets, max_age: int) -> Array:
        """[B]: whether each was begun at most `max_age` versions ago."""
        return snippets["version"].min(axis=1) >= self._oldest_within(max_age)

    def _drop_stale(self, snippets: Snippets, max_lag: int) -> Snippets:
        fresh = self._are_fresh(snippets, max_lag)
        if fresh.all():
            return snippets
        stale = snippets[~fresh]
        for actor in np.unique(stale["actor"]).tolist():
            own = stale[stale["actor"] == actor]
            self._count_unused(Unused(actor, len(own), int(own["valid"].sum())))
        return snippets[fresh]

    def _count_unused(self, unused: Unused) -> None:
        self.stale += unused.snippets
        self.stale_steps += unused.steps
        self._registry.note_unused(unused)

    def note_lag(self, versions: Array) -> None:
        self.lag = float((self._version() - versions).mean())

    def await_new(self, count: int) -> None:
        wait_log = WaitLog()
        self.clock.switch("waiting")
        self.attend()
        while not self._source.take_new(count, _POLL_SECONDS / 5):
            self.attend()
            wait_log.report(
                lambda: f"{count} new snippets, from {self._registry.connected()} actors"
            )
        self.clock.switch("update")

    def expire(self, max_age: int) -> Counter[str]:
        with self.clock.phase("transport"):
            held, unused_by_actor = self._source.remove_expired(self._oldest_within(max_age))
        for unused in unused_by_actor:
            self._count_unused(unused)
        return held

    def draw(self, table: str, count: int, max_age: int | None = None) -> Snippets:
        with self.clock.phase("transport"):
            snippets = self._source.draw(table, count, self.dtype).snippets
        if max_age is None:
            return snippets
        fresh = self._are_fresh(snippets, max_age)
        if fresh.all():
            return snippets

        # The stale ones arrived after the last `expire`. Delete them, and draw replacements.
        self.attend()
        snippets, missing = snippets[fresh], int((~fresh).sum())
        if self.expire(max_age)[table] == 0:
            return snippets
        replacements = self.draw(table, missing, max_age)
        return np.concatenate([snippets, replacements], dtype=self.dtype)

    def draw_ahead(self, table: str, count: int) -> Drawn:
        draw = partial(self._source.draw, table, count, self.dtype)
        with self.clock.phase("transport"):
            if self._store.repeatable:
                return draw()  # A prefetch would race with the actors' next inserts.
            prefetched_count, prefetched = self._prefetched.get(table, (0, None))
            drawn = prefetched.result() if prefetched and prefetched_count == count else draw()
            self._prefetched[table] = (count, self._prefetcher.submit(draw))
        if self._oldest_version and table not in (REAL, DEMOS):
            # Snippets from before `start_afresh` may have been on their way into the table.
            begun = drawn.snippets["version"][:, :1]
            drawn.snippets["valid"] &= begun >= self._oldest_version
        return drawn

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None:
        with self.clock.phase("transport"):
            self._source.prioritize(table, keys, priorities)

    def sizes(self) -> Counter[str]:
        with self.clock.phase("transport"):
            return Counter(self._source.sizes())

    def ranks(self, table: str) -> list[float]:
        return [entry.rank for entry in self._store.ranked()[table]]

    def bars(self, table: str) -> list[float]:
        return self._store.bars(table)

    def episodes(self) -> list[dict[str, float]]:
        return self._registry.episodes.take_new_metrics()

    def _describe_wait(self, table: str, have: int, count: int) -> str:
        stale = f"; {self.stale} dropped so far as older than algo.max_lag" if self.stale else ""
        actors = self._registry.connected()
        return f"snippets in '{table}': {have} of {count}, from {actors} actors{stale}"
