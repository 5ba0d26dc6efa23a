"""Offering an attempt's windows for imitation, once it has ended and has a rank."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from onstage_protos.data.attempts import BEST, MAX_ROUTE_WINDOWS, RECENT, ROUTE, stratum
from onstage_protos.data.snippets import Snippets, TableInsert
from onstage_protos.v1.learner_pb2 import Guidance

_RECENT_PER_ATTEMPT = 4


class Offers(ABC):
    """Keeps up to `limit` windows of each env's attempt: all, or else a uniform sample of them."""

    def __init__(self, envs: int, limit: int, seed: int = 0) -> None:
        self._limit = limit
        self._random = random.Random(seed)
        self._kept: list[list[bytes]] = [[] for _ in range(envs)]
        self._seen = [0] * envs

    @abstractmethod
    def choose(
        self, rank: np.float32, attempt: Callable[[], Snippets], guidance: Guidance
    ) -> Iterator[TableInsert]:
        """What the learner has asked for, of an attempt. Most are not worth putting together."""

    def take(
        self,
        windows: Snippets,
        envs: Sequence[int],
        ends: Sequence[tuple[int, int, float]],
        guidance: Guidance,
    ) -> list[TableInsert]:
        """Returns an insert for each table that has offers, from the attempts that end.

        Args:
            envs: whose each window is.
            ends: how many of the windows came before each end, its env, and its rank.
        """
        offers: dict[str, list[Snippets]] = {}
        taken = 0
        for before, env, rank in ends:
            for i in range(taken, before):
                self._keep(envs[i], windows[i : i + 1])
            taken = before
            kept, self._kept[env], self._seen[env] = self._kept[env], [], 0
            attempt = cache(partial(_join, kept, windows.dtype, rank))
            for table, snippets in self.choose(np.float32(rank), attempt, guidance) if kept else ():
                offers.setdefault(table, []).append(snippets)
        for i in range(taken, len(windows)):
            self._keep(envs[i], windows[i : i + 1])
        return [
            TableInsert(table, np.concatenate(parts, dtype=windows.dtype))
            for table, parts in offers.items()
        ]

    def _keep(self, env: int, window: Snippets) -> None:
        kept = self._kept[env]
        self._seen[env] += 1
        if len(kept) < self._limit:
            kept.append(window.tobytes())
        elif (place := self._random.randrange(self._seen[env])) < self._limit:
            kept[place] = window.tobytes()


def _join(windows: list[bytes], dtype: np.dtype[Any], rank: float) -> Snippets:
    attempt = np.frombuffer(bytearray().join(windows), dtype)
    attempt["rank"] = rank
    return attempt


class BestOffers(Offers):
    def choose(
        self, rank: np.float32, attempt: Callable[[], Snippets], guidance: Guidance
    ) -> Iterator[TableInsert]:
        bars = np.array(guidance.best_above, np.float32)
        if (rank > bars).any():
            yield TableInsert(BEST, attempt()[rank > bars[stratum(attempt(), len(bars))]])
        if guidance.HasField("recent_from") and rank >= np.float32(guidance.recent_from):
            count = len(attempt())
            few = self._random.sample(range(count), min(count, _RECENT_PER_ATTEMPT))
            yield TableInsert(RECENT, attempt()[few])


class RouteOffers(Offers):
    def __init__(self, envs: int) -> None:
        super().__init__(envs, MAX_ROUTE_WINDOWS)
        self._offered = np.float32(0)

    def choose(
        self, rank: np.float32, attempt: Callable[[], Snippets], guidance: Guidance
    ) -> Iterator[TableInsert]:
        if rank > max(self._offered, np.float32(guidance.route_above)):
            self._offered = rank
            yield TableInsert(ROUTE, attempt())
