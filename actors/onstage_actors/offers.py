"""Offering an attempt's windows for self-imitation, once it has ended and has a rank."""

import random
from collections.abc import Sequence

import numpy as np

from onstage_protos.attempts import BEST, RECENT, stratum
from onstage_protos.snippets import Parcel, Snippets
from onstage_protos.v1.learner_pb2 import Guidance

_RECENT_PER_ATTEMPT = 4


class Offers:
    """Keeps up to `limit` windows of each env's attempt: all, or else a uniform sample of them."""

    def __init__(self, envs: int, limit: int, seed: int) -> None:
        self._limit = limit
        self._random = random.Random(seed)
        self._kept: list[list[bytes]] = [[] for _ in range(envs)]
        self._seen = [0] * envs

    def take(
        self,
        windows: Snippets,
        envs: Sequence[int],
        ends: Sequence[tuple[int, int, float]],
        guidance: Guidance,
    ) -> list[Parcel]:
        """Returns what the learner has asked for, of the attempts that end.

        Args:
            envs: whose each window is.
            ends: how many of the windows came before each end, its env, and its rank.
        """
        if not self._limit:
            return []
        offers: dict[str, list[bytes]] = {BEST: [], RECENT: []}
        bars, taken = np.array(guidance.best_above, np.float32), 0
        for before, env, rank in [*ends, (len(windows), -1, 0.0)]:
            for i in range(taken, before):
                self._keep(envs[i], windows[i : i + 1])
            taken = before
            if env < 0:
                break
            kept, self._kept[env], self._seen[env] = self._kept[env], [], 0
            best = len(bars) and rank > bars.min()
            recent = guidance.HasField("recent_from") and rank >= guidance.recent_from
            if kept and (best or recent):
                attempt = np.frombuffer(bytearray().join(kept), windows.dtype)
                attempt["rank"] = rank
                if best:
                    above = attempt["rank"] > bars[stratum(attempt, len(bars))]
                    offers[BEST].append(attempt[above].tobytes())
                if recent:
                    few = self._random.sample(range(len(kept)), min(len(kept), _RECENT_PER_ATTEMPT))
                    offers[RECENT].append(attempt[few].tobytes())
        return [
            Parcel(table, np.frombuffer(b"".join(parts), windows.dtype))
            for table, parts in offers.items()
        ]

    def _keep(self, env: int, window: Snippets) -> None:
        kept = self._kept[env]
        self._seen[env] += 1
        if len(kept) < self._limit:
            kept.append(window.tobytes())
        elif (place := self._random.randrange(self._seen[env])) < self._limit:
            kept[place] = window.tobytes()
