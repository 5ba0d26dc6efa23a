"""Keeps the newest policy that actors have seen clear the level."""

import contextlib
import logging
import threading
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from onstage_learner.algorithms.policy_selector import PolicySelector
from onstage_protos.data.policy import PolicyData
from onstage_protos.v1.snippet_ppo_pb2 import Trial

log = logging.getLogger("onstage.learner")

_MAX_POLICIES = 256
_MAX_BYTES = 256 << 20


class TrialRecord(PolicySelector):
    """Selects the newest policy that has cleared the level, and would do so every time.

    It remembers recent policies, since the result of a trial comes some versions later.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._policies: dict[int, PolicyData] = {}
        self._selected_version = 0
        self._played = 0
        self._cleared = 0
        self._relapses = 0  # Trials that failed after an earlier one had cleared.
        self._progress: float | None = None

    def reset(self, selected: PolicyData | None) -> None:
        with self._lock:
            self.selected = selected
            self._policies = {}

    def on_publish(self, version: int, policy: PolicyData) -> None:
        size = sum(tensor.nbytes for tensor in policy.weights.values())
        capacity = min(_MAX_POLICIES, max(2, _MAX_BYTES // size))
        with self._lock:
            self._policies[version] = policy
            if len(self._policies) > capacity:
                oldest = next(iter(self._policies))
                del self._policies[oldest]

    def on_reports(self, reports: Sequence[bytes]) -> None:
        with self._lock:
            for report in reports:
                with contextlib.suppress(DecodeError):
                    self._record(Trial.FromString(report))

    def _record(self, trial: Trial) -> None:
        self._played += 1
        self._progress = trial.progress if 0 <= trial.progress <= 1 else None
        if not trial.cleared:
            if self._cleared:
                self._relapses += 1
            return
        self._cleared += 1
        policy = self._policies.get(trial.version)
        if trial.repeatable and policy and trial.version > self._selected_version:
            if self.selected is None:
                log.info("Cleared! From now on, only a policy that clears is saved.")
            self.selected = policy
            self._selected_version = trial.version

    def status(self) -> dict[str, Any]:
        with self._lock:
            trials = {
                "played": self._played,
                "cleared": self._cleared,
                "relapses": self._relapses,
                "progress": self._progress,
            }
        return {"trials": trials}
