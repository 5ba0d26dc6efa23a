"""An algorithm's view of replay."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from onstage_learner.curriculum.curriculum import Curriculum
from onstage_learner.server.actor_registry import ActorRegistry
from onstage_learner.server.batch_size import least_batch
from onstage_protos.data.attempts import DEMOS
from onstage_protos.data.snippets import REAL, Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.stopwatch import Stopwatch
from onstage_replay.ages import Unused
from onstage_replay.sharding.sharded import ShardedStore
from onstage_replay.store import Store
from onstage_replay.tables import Drawn

log = logging.getLogger("onstage.learner")

_POLL_SECONDS = 0.25


class Patience:
    """Says what is being waited for: after 5 s, and then ever less often."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._speak_after = 5.0

    def wait_for(self, describe: Callable[[], str]) -> None:
        waited = time.monotonic() - self._since
        if waited >= self._speak_after:
            self._speak_after = waited + min(3 * waited, 300)
            log.info("Waiting for %s (%.0f s so far).", describe(), waited)


class Feed:
    """Fills batches from the store.

    Attributes:
        attend: the learner's periodic tasks. It raises to end the run, and costs next to nothing,
            so a long update should call it between gradient steps.
    """

    def __init__(
        self,
        store: Store,
        shards: ShardedStore | None,
        dtype: np.dtype[Any],
        clock: Stopwatch,
        attend: Callable[[], None],
        version: Callable[[], int],
        registry: ActorRegistry,
        curriculum: Curriculum | None = None,
    ) -> None:
        self.curriculum = curriculum
        self.attend = attend
        self.stale = 0
        """Snippets dropped for their age."""
        self.stale_steps = 0
        self.sampled_steps = 0
        """The env steps that `sample` has given out."""
        self.max_lag = 0
        """As `sample` was last told. Actors size their rollouts by it."""
        self.largest_batch: float = math.inf
        """In snippets. `batch_size` grows no batch past it."""
        self.lag: float | None = None
        """Mean age of the last batch's steps, in policy versions."""
        self._oldest = self._grown_to = 0
        self._store = store
        self._source = shards or store
        self.dtype = dtype
        self._clock = clock
        self._version = version
        self._registry = registry
        self._beside = ThreadPoolExecutor(1)
        self._ahead: dict[str, tuple[int, Future[Drawn]]] = {}

    def start_afresh(self, oldest: int) -> None:
        """Nothing that a simulator began before that version is given out again."""
        self._oldest, self._ahead = oldest, {}

    def _oldest_within(self, age: int) -> int:
        return max(self._oldest, self._version() - age)

    def batch_size(self, least: int, max_lag: int) -> int:
        """The snippets to `sample`: `least`, or more if the actors' envs would outrun `max_lag`."""
        if self._store.repeatable:
            return least  # In lockstep, actors make one batch at a time.
        envs = self._registry.simulated_envs()
        count = max(least, int(min(least_batch(envs, max_lag), self.largest_batch)))
        if count > max(least, self._grown_to):
            self._grown_to = count
            log.info("Batches grow to %d snippets, to use all that %d envs make.", count, envs)
        return count

    def sample(self, table: str, count: int, max_lag: int, real_share: float = 0) -> Snippets:
        """Waits for `count` snippets that were begun at most `max_lag` versions ago.

        Args:
            real_share: of them, that it takes from the table `real` while a device is running
                beside simulators. With no simulator it takes them all from there.
        """
        self.max_lag = max_lag
        batch, filled, real, patience = np.empty(count, self.dtype), 0, 0, Patience()

        def waiting(arrived: int) -> None:
            self.attend()
            patience.wait_for(partial(self._describe, source, filled + arrived, count))

        while filled < count:
            self._clock.switch("waiting")
            source, missing = table, count - filled
            simulators, devices = self._registry.sources()
            if real_share and devices is not None:
                due = math.ceil(real_share * count) - real if simulators else missing
                due = due if devices else min(due, self.sizes()[REAL])
                source, missing = (REAL, min(due, missing)) if due > 0 else (source, missing)
            waiting(0)
            snippets = self._source.sample(source, missing, self.dtype, _POLL_SECONDS, waiting)
            self._clock.switch("transport")
            begun = snippets["version"].min(axis=1)
            young = begun >= self._oldest_within(max_lag)
            fresh = snippets
            if not young.all():
                self._count_dropped(snippets[~young])
                fresh = snippets[young]
            batch[filled : filled + len(fresh)] = fresh
            filled += len(fresh)
            real += len(fresh) * (source == REAL)
        self.sampled_steps += int(batch["valid"].sum())
        self.note_lag(batch)
        # In an order that does not depend on which actor was quicker.
        batch = batch[np.lexsort((batch["sequence"], batch["actor"]))]
        self._clock.switch("update")
        return batch

    def _count_dropped(self, snippets: Snippets) -> None:
        for actor in np.unique(snippets["actor"]).tolist():
            own = snippets[snippets["actor"] == actor]
            self._count_unused(Unused(actor, len(own), int(own["valid"].sum())))

    def _count_unused(self, unused: Unused) -> None:
        self.stale += unused.snippets
        self.stale_steps += unused.steps
        self._registry.note_unused(unused)

    def note_lag(self, batch: Snippets) -> None:
        self.lag = float((self._version() - batch["version"]).mean())

    def await_new(self, count: int) -> None:
        """Waits until `count` more snippets have come to the tables that have a backlog."""
        patience = Patience()
        self._clock.switch("waiting")
        self.attend()
        while not self._source.take_new(count, _POLL_SECONDS / 5):
            self.attend()
            patience.wait_for(
                lambda: f"{count} new snippets, from {self._registry.connected()} actors"
            )
        self._clock.switch("update")

    def expire(self, max_age: int) -> Counter[str]:
        """Deletes snippets begun over `max_age` versions ago. Returns how many each table has."""
        with self._clock.phase("transport"):
            held, unused = self._source.remove_expired(self._oldest_within(max_age))
        for of_one_actor in unused:
            self._count_unused(of_one_actor)
        return held

    def draw(self, table: str, count: int, max_age: int | None = None) -> Snippets:
        """`count` snippets, with replacement, or fewer if the table has none that are young enough.

        It does not wait for actors.
        """
        with self._clock.phase("transport"):
            snippets = self._source.draw(table, count, self.dtype).snippets
        if max_age is None:
            return snippets
        young = snippets["version"].min(axis=1) >= self._oldest_within(max_age)
        if young.all():
            return snippets
        # These came in after the table was last expired.
        self.attend()
        more = self.draw(table, int((~young).sum()) * bool(self.expire(max_age)[table]), max_age)
        return np.concatenate([snippets[young], more], dtype=self.dtype)

    def draw_ahead(self, table: str, count: int) -> Drawn:
        """As `draw`, and meanwhile starts on the next call's, if that asks for the same."""
        draw = partial(self._source.draw, table, count, self.dtype)
        with self._clock.phase("transport"):
            if self._store.repeatable:
                return draw()
            asked, ahead = self._ahead.get(table, (0, None))
            drawn = ahead.result() if ahead and asked == count else draw()
            self._ahead[table] = count, self._beside.submit(draw)
        if self._oldest and table not in (REAL, DEMOS):  # Some were on their way in.
            drawn.snippets["valid"] &= drawn.snippets["version"][:, :1] >= self._oldest
        return drawn

    def prioritize(self, table: str, keys: Array, priorities: Array) -> None:
        with self._clock.phase("transport"):
            self._source.prioritize(table, keys, priorities)

    def sizes(self) -> Counter[str]:
        with self._clock.phase("transport"):
            return Counter(self._source.sizes())

    def ranks(self, table: str) -> list[float]:
        return [entry.rank for entry in self._store.ranked()[table]]

    def bars(self, table: str) -> list[float]:
        """For each stretch of the level, the rank that a ranked table asks a newcomer to beat."""
        return self._store.bars(table)

    def episodes(self) -> list[dict[str, float]]:
        """The metrics of the episodes reported since the last call."""
        return self._registry.episodes.take_news()

    def _describe(self, table: str, have: int, count: int) -> str:
        stale = f"; {self.stale} dropped so far as older than algo.max_lag" if self.stale else ""
        actors = self._registry.connected()
        return f"snippets in '{table}': {have} of {count}, from {actors} actors{stale}"
