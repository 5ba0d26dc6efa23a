"""Keeping the newest policy that actors have seen clear the level."""

import logging
import threading
from collections.abc import Iterable
from typing import Any

from onstage_protos.data.policy import PolicyData
from onstage_protos.v1.learner_pb2 import Trial

log = logging.getLogger("onstage.learner")

_MAX_POLICIES = 256
_MAX_BYTES = 256 << 20


class TrialRecord:
    """Remembers recent policies, since the result of a trial comes some versions later.

    Attributes:
        cleared: the newest that has cleared, if any has, and would every time.
    """

    def __init__(self, cleared: PolicyData | None) -> None:
        self.cleared = cleared
        self._lock = threading.Lock()
        self._policies: dict[int, PolicyData] = {}
        self._cleared_version = self._played = self._clears = self._relapses = 0
        self._progress: float | None = None

    def start_afresh(self, cleared: PolicyData | None) -> None:
        with self._lock:
            self.cleared, self._policies = cleared, {}

    def remember(self, version: int, policy: PolicyData) -> None:
        size = sum(tensor.nbytes for tensor in policy.weights.values())
        with self._lock:
            self._policies[version] = policy
            if len(self._policies) > min(_MAX_POLICIES, max(2, _MAX_BYTES // size)):
                del self._policies[next(iter(self._policies))]

    def hear(self, trials: Iterable[Trial]) -> None:
        with self._lock:
            for trial in trials:
                self._played += 1
                self._progress = trial.progress if 0 <= trial.progress <= 1 else None
                self._relapses += bool(self._clears and not trial.cleared)
                self._clears += trial.cleared
                policy = self._policies.get(trial.version)
                proves = trial.cleared and trial.repeatable
                if proves and policy and trial.version > self._cleared_version:
                    if self.cleared is None:
                        log.info("Cleared! From now on, only a policy that clears is saved.")
                    self.cleared, self._cleared_version = policy, trial.version

    def summary(self) -> dict[str, Any]:
        with self._lock:
            return {
                "played": self._played,
                "cleared": self._clears,
                "relapses": self._relapses,
                "progress": self._progress,
            }
