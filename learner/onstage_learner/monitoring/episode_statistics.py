"""Statistics of the episodes that actors report."""

import sys
import threading
from collections import deque
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from onstage_protos.data.episode_metrics import MAX_METRICS, can_name_a_metric, mean_metrics
from onstage_protos.v1 import learner_pb2

RECENT_EPISODES = 100
TOO_LARGE = 1e150
"""The square of such a number could overflow. No sum of float32 rewards comes near it."""
_RECENT_BY_SOURCE = 20
"""A device makes few episodes."""
_MAX_ADDRESSES = 200


class Episode(NamedTuple):
    episode_return: float
    length: int
    metrics: dict[str, float]
    """The task's own."""


def mean_return(episodes: Sequence[Episode]) -> float | None:
    return fmean(episode.episode_return for episode in episodes) if episodes else None


def _means(episodes: Sequence[Episode]) -> dict[str, float | None]:
    return {
        "episode_return": mean_return(episodes),
        "episode_length": fmean(episode.length for episode in episodes) if episodes else None,
    }


class EpisodeStatistics:
    """Safe to share between threads.

    Args:
        has_objective: whether episodes are scored by `pbt.objective`, and not by their return.
    """

    def __init__(self, has_objective: bool) -> None:
        self._has_objective = has_objective
        self._lock = threading.Lock()
        self._recent: deque[Episode] = deque(maxlen=RECENT_EPISODES)
        self._unread: deque[dict[str, float]] = deque(maxlen=10 * RECENT_EPISODES)
        self._recent_by_source = {
            is_device: deque[Episode](maxlen=_RECENT_BY_SOURCE) for is_device in (False, True)
        }
        self._episodes_by_source = {False: 0, True: 0}
        self._scores: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._addresses: set[str] = set()
        self._oldest_version = 0
        self._objective_seen = False
        self._scored = self._unscored = 0
        self._deaths = [0] * 100
        self._episodes = self._diverged = 0
        self._is_closed = False

    def record_heartbeat(
        self, beat: learner_pb2.HeartbeatRequest, new: int, diverged: int, device: bool
    ) -> None:
        """Records the heartbeat's last `new` episodes. It may list fewer than that."""
        with self._lock:
            if self._is_closed:
                return
            self._episodes += new
            self._diverged += diverged
            self._episodes_by_source[device] += new
            for episode in beat.episodes[max(0, len(beat.episodes) - new) :]:
                if (
                    abs(episode.episode_return) < TOO_LARGE
                    and episode.version >= self._oldest_version
                ):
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
        self._recent.append(Episode(episode.episode_return, episode.length, metrics))
        self._recent_by_source[device].append(self._recent[-1])
        self._unread.append(metrics)
        if 0 <= metrics.get("progress", 1) < 1 and not metrics.get("success"):
            self._deaths[int(metrics["progress"] * len(self._deaths))] += 1

    def _note_score(self, episode: learner_pb2.Episode) -> None:
        if not self._has_objective:
            self._scores.append(episode.episode_return)
        elif episode.HasField("objective") and abs(episode.objective) < TOO_LARGE:
            self._scores.append(episode.objective)
            self._objective_seen = True
        else:
            self._unscored += 1
            return
        self._scored += 1

    def score(self) -> float | None:
        """The mean objective of recent episodes."""
        with self._lock:
            return fmean(self._scores) if self._scores else None

    def scores(self) -> tuple[list[float], int]:
        """The objective of each recent episode, and how many have had one in all."""
        with self._lock:
            return list(self._scores), self._scored

    def unresolved(self) -> set[str] | None:
        """If no episode so far has had the objective, the dotted names that episodes did have."""
        with self._lock:
            if self._unscored and not self._objective_seen:
                return set(self._addresses)
            return None

    def start_afresh(self, oldest: int) -> None:
        """Episodes begun before that version no longer count."""
        with self._lock:
            self._oldest_version = oldest
            self._scores.clear()
            self._unread.clear()
            for recent in (self._recent, *self._recent_by_source.values()):
                recent.clear()

    def take_new_metrics(self) -> list[dict[str, float]]:
        """The metrics of the episodes reported since the last call."""
        with self._lock:
            return [self._unread.popleft() for _ in range(len(self._unread))]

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
        with self._lock:
            self._recent.clear()
            self._recent.extend(Episode(*episode) for episode in state["recent"])
            self._episodes, self._diverged = state["episodes"], state["diverged"]

    def close(self) -> None:
        """Counts no more episodes, so that all that tells of the run's end has the same ones."""
        with self._lock:
            self._is_closed = True

    def summary(self) -> dict[str, Any]:
        state = self.state()
        recent = state.pop("recent")
        metrics = mean_metrics(episode.metrics for episode in recent)
        return state | _means(recent) | {"figures": metrics}

    def source_summary(self, devices: bool) -> dict[str, float | None]:
        """Summarizes the episodes since this start of either the devices or the simulators."""
        with self._lock:
            recent = list(self._recent_by_source[devices])
            count = self._episodes_by_source[devices]
        success = mean_metrics(episode.metrics for episode in recent).get("success_rate")
        return {"episodes": count, **_means(recent), "success_rate": success}
