"""Sends a finished attempt's windows to the self-imitation tables, with the attempt's rank."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from onstage_protos.data.attempts import BEST, MAX_ROUTE_WINDOWS, RECENT, ROUTE, stratum
from onstage_protos.data.snippets import Snippets, TableInsert
from onstage_protos.v1.snippet_ppo_pb2 import AttemptGuidance

_RECENT_PER_ATTEMPT = 4


class AttemptEnd(NamedTuple):
    windows_before: int
    """How many of the rollout's windows come before this end."""
    env: int
    rank: float


class Offers(ABC):
    """Keeps up to `limit` windows of each env's attempt: all, or else a uniform sample of them."""

    def __init__(self, envs: int, limit: int, seed: int = 0) -> None:
        self._limit = limit
        self._random = random.Random(seed)
        self._kept: list[list[bytes]] = [[] for _ in range(envs)]
        self._seen = [0] * envs

    @abstractmethod
    def choose(
        self, rank: np.float32, get_windows: Callable[[], Snippets], guidance: AttemptGuidance
    ) -> Iterator[TableInsert]:
        """Yields the windows of a finished attempt that the learner wants.

        It wants none of most attempts, so their windows are joined only if `get_windows` is called.
        """

    def add(
        self,
        windows: Snippets,
        envs: Sequence[int],
        ends: Sequence[AttemptEnd],
        guidance: AttemptGuidance,
    ) -> list[TableInsert]:
        """Takes a rollout's windows, and the env of each. Returns at most one insert per table."""
        offers: dict[str, list[Snippets]] = {}
        taken = 0
        for end in ends:
            for i in range(taken, end.windows_before):
                self._keep(envs[i], windows[i : i + 1])
            taken = end.windows_before
            kept = self._kept[end.env]
            self._kept[end.env] = []
            self._seen[end.env] = 0
            if kept:
                get_windows = cache(partial(_join, kept, windows.dtype, end.rank))
                for table, snippets in self.choose(np.float32(end.rank), get_windows, guidance):
                    offers.setdefault(table, []).append(snippets)
        for i in range(taken, len(windows)):
            self._keep(envs[i], windows[i : i + 1])
        return [
            TableInsert(table, np.concatenate(parts, dtype=windows.dtype))
            for table, parts in offers.items()
        ]

    def _keep(self, env: int, window: Snippets) -> None:
        """Reservoir sampling."""
        kept = self._kept[env]
        self._seen[env] += 1
        if len(kept) < self._limit:
            kept.append(window.tobytes())
        elif (place := self._random.randrange(self._seen[env])) < self._limit:
            kept[place] = window.tobytes()


def _join(windows: list[bytes], dtype: np.dtype[Any], rank: float) -> Snippets:
    joined = np.frombuffer(bytearray().join(windows), dtype)
    joined["rank"] = rank
    return joined


class BestOffers(Offers):
    """Offers the windows that would win a place in `best`, and a few of a good attempt's to
    `recent`.
    """

    def choose(
        self, rank: np.float32, get_windows: Callable[[], Snippets], guidance: AttemptGuidance
    ) -> Iterator[TableInsert]:
        to_beat = np.array(guidance.best_above, np.float32)
        if (rank > to_beat).any():
            windows = get_windows()
            wins = rank > to_beat[stratum(windows, len(to_beat))]
            yield TableInsert(BEST, windows[wins])
        if guidance.HasField("recent_from") and rank >= np.float32(guidance.recent_from):
            windows = get_windows()
            chosen = self._random.sample(
                range(len(windows)), min(len(windows), _RECENT_PER_ATTEMPT)
            )
            yield TableInsert(RECENT, windows[chosen])


class RouteOffers(Offers):
    """Offers a whole attempt to `route`, if it got further than any before it."""

    def __init__(self, envs: int) -> None:
        super().__init__(envs, MAX_ROUTE_WINDOWS)
        self._offered_rank = np.float32(0)

    def choose(
        self, rank: np.float32, get_windows: Callable[[], Snippets], guidance: AttemptGuidance
    ) -> Iterator[TableInsert]:
        if rank > max(self._offered_rank, np.float32(guidance.route_above)):
            self._offered_rank = rank
            yield TableInsert(ROUTE, get_windows())
