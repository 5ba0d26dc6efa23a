"""The episodes that actors report, and what they come to."""

import sys
import threading
from collections import deque
from statistics import fmean
from typing import Any

from onstage_protos.data.episode_metrics import MAX_METRICS, can_name_a_metric, mean_metrics
from onstage_protos.v1 import learner_pb2

RECENT_EPISODES = 100
TOO_LARGE = 1e150
"""The square of such a number could overflow. No sum of float32 rewards comes near it."""
_RECENT_BY_SOURCE = 20
"""A device makes few episodes."""
_MAX_ADDRESSES = 200

Episode = tuple[float, int, dict[str, float]]
"""Return, length and the task's own metrics."""


def _means(episodes: list[Episode]) -> dict[str, float | None]:
    return {
        "episode_return": fmean(episode[0] for episode in episodes) if episodes else None,
        "episode_length": fmean(episode[1] for episode in episodes) if episodes else None,
    }


class EpisodeStatistics:
    """Safe to share between threads.

    Args:
        has_objective: whether episodes are scored on that, and not on their return.
    """

    def __init__(self, has_objective: bool) -> None:
        self._has_objective = has_objective
        self._lock = threading.Lock()
        self._recent: deque[Episode] = deque(maxlen=RECENT_EPISODES)
        self._news: deque[dict[str, float]] = deque(maxlen=10 * RECENT_EPISODES)
        self._recent_by_source = [deque[Episode](maxlen=_RECENT_BY_SOURCE) for _ in range(2)]
        self._episodes_by_source = [0, 0]
        self._scores: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._addresses: set[str] = set()
        self._oldest, self._resolved, self._unscored = 0, False, 0
        self._deaths = [0] * 100
        self._episodes = self._diverged = 0

    def hear(
        self, beat: learner_pb2.HeartbeatRequest, new: int, diverged: int, device: bool
    ) -> None:
        """Takes the `new` last of a heartbeat's episodes, of which it may not list all."""
        with self._lock:
            self._episodes += new
            self._diverged += diverged
            self._episodes_by_source[device] += new
            for episode in beat.episodes[max(0, len(beat.episodes) - new) :]:
                if abs(episode.episode_return) < TOO_LARGE and episode.version >= self._oldest:
                    self._note_score(episode)
                    self._note_metrics(episode, device)
            room = _MAX_ADDRESSES - len(self._addresses)
            self._addresses.update(name[:200] for name in beat.addresses[:room])

    def _note_metrics(self, episode: learner_pb2.Episode, device: bool) -> None:
        # An actor refuses an env that is past these limits. They bound what any peer can store.
        metrics = {
            sys.intern(name): value
            for name, value in sorted(episode.figures.items())[:MAX_METRICS]
            if can_name_a_metric(name) and abs(value) < TOO_LARGE
        }
        self._recent.append((episode.episode_return, episode.length, metrics))
        self._recent_by_source[device].append(self._recent[-1])
        self._news.append(metrics)
        if 0 <= metrics.get("progress", 1) < 1 and not metrics.get("success"):
            self._deaths[int(metrics["progress"] * len(self._deaths))] += 1

    def _note_score(self, episode: learner_pb2.Episode) -> None:
        if not self._has_objective:
            self._scores.append(episode.episode_return)
        elif episode.HasField("objective") and abs(episode.objective) < TOO_LARGE:
            self._scores.append(episode.objective)
            self._resolved = True
        else:
            self._unscored += 1

    def score(self) -> float | None:
        """The mean objective of recent episodes."""
        with self._lock:
            return fmean(self._scores) if self._scores else None

    def unresolved(self) -> set[str] | None:
        """If there have been episodes, and none with the objective: the addresses that they had."""
        with self._lock:
            return set(self._addresses) if self._unscored and not self._resolved else None

    def start_afresh(self, oldest: int) -> None:
        """Episodes begun before that version no longer count."""
        with self._lock:
            self._oldest = oldest
            self._scores.clear()
            self._news.clear()
            for recent in (self._recent, *self._recent_by_source):
                recent.clear()

    def take_news(self) -> list[dict[str, float]]:
        """The metrics of the episodes heard of since the last call."""
        with self._lock:
            return [self._news.popleft() for _ in range(len(self._news))]

    def deaths(self) -> list[int]:
        """Episodes that have ended in each hundredth of the env's progress, short of success."""
        with self._lock:
            return list(self._deaths)

    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps, so that a resumed curve goes on from where it was."""
        with self._lock:
            return {
                "recent": list(self._recent),
                "episodes": self._episodes,
                "diverged": self._diverged,
            }

    def restore(self, state: dict[str, Any]) -> None:
        self._recent.extend(tuple(episode) for episode in state["recent"])
        self._episodes, self._diverged = state["episodes"], state["diverged"]

    def summary(self) -> dict[str, Any]:
        state = self.state()
        recent = state.pop("recent")
        return state | _means(recent) | {"figures": mean_metrics(episode[2] for episode in recent)}

    def source_summary(self, devices: bool) -> dict[str, float | None]:
        """Of devices' episodes since this start, or else of simulators'."""
        with self._lock:
            recent, count = list(self._recent_by_source[devices]), self._episodes_by_source[devices]
        success = mean_metrics(episode[2] for episode in recent).get("success_rate")
        return {"episodes": count, **_means(recent), "success_rate": success}
