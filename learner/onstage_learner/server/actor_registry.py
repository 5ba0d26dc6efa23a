"""The actors that have joined, and what they report."""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onstage_learner.monitoring.episode_statistics import TOO_LARGE, EpisodeStatistics
from onstage_learner.monitoring.pace import Pace, share
from onstage_protos.rpc.channels import MAX_ACTORS
from onstage_protos.runtime.stopwatch import (
    ACTOR_PHASES,
    DEVICE_FAULTS,
    DEVICE_METRICS,
    DEVICE_STATES,
    REAL_TIME_COUNTS,
)
from onstage_protos.v1 import learner_pb2
from onstage_replay.ages import Unused

log = logging.getLogger("onstage.learner")

STATES = ("connected", "lost", "left")
_RECENT_SECONDS = 10
_LOST_SECONDS = 10.0
_FORGET_SECONDS = 600.0
_MUCH_UNUSED = 0.25
_ROUNDS_TO_SETTLE = 4
"""An actor may lose its first snippets, before it has sized its rollouts to its pace."""


class Sources(NamedTuple):
    """The kinds of actor that are connected."""

    has_simulator: bool
    has_device: bool
    device_is_moving: bool


@dataclass
class ActorRecord:
    """What the learner knows of one actor. Counts are totals since it joined."""

    name: str
    backend: str
    envs: int
    device: bool = False
    pinned: bool = False
    heard_at: float = field(default_factory=time.monotonic)
    has_reported: bool = False
    finished_version: int = 0
    """In lockstep, the last policy version whose episodes it has reported."""
    episodes: int = 0
    diverged: int = 0
    reports: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    real_time: dict[str, int] = field(default_factory=dict)
    steps: int = 0
    unused_snippets: int = 0
    unused_steps: int = 0
    warned_of_unused: bool = False
    left: bool = False
    device_state: str = "stopped"
    device_metrics: dict[str, float] = field(default_factory=dict)
    pace: Pace = field(default_factory=lambda: Pace(_RECENT_SECONDS))

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard_at

    @property
    def state(self) -> str:
        if self.left:
            return "left"
        return "connected" if self.silence < _LOST_SECONDS else "lost"

    def take_new_reports(self, beat: learner_pb2.HeartbeatRequest) -> list[bytes]:
        """A heartbeat repeats reports until a reply acknowledges them."""
        new = beat.algorithm_report_count - self.reports
        if new <= 0:
            return []
        self.reports = beat.algorithm_report_count
        return list(beat.algorithm_reports)[-new:]

    def update_device(self, report: learner_pb2.DeviceReport) -> None:
        if report.state in DEVICE_STATES:
            self.device_state = report.state
            self.device_metrics = {
                name: report.figures[name]
                for name in DEVICE_METRICS
                if 0 <= report.figures.get(name, -1) < TOO_LARGE
            }

    def counts(self) -> dict[str, float]:
        return {"steps": self.steps, **self.seconds, **self.real_time}

    def row(self) -> dict[str, Any]:
        rates = defaultdict[str, float](float)
        if self.state == "connected":
            rates.update(self.pace.rates(self.counts()))
        seconds = sum(rates[phase] for phase in ACTOR_PHASES)
        late = share(rates["late_ticks"], rates["ticks"])
        return {
            "name": self.name,
            "backend": self.backend,
            "envs": self.envs,
            "state": self.state,
            "episodes": self.episodes,
            "diverged": self.diverged,
            "unused_steps": self.unused_steps,
            "steps_per_second": round(rates["steps"], 1),
            "busy_share": round(share(seconds - rates["waiting"], seconds), 3),
            "late_share": round(late, 5) if self.real_time else None,
            "device": {"state": self.device_state, **self.device_metrics} if self.device else None,
        }


class ActorRegistry:
    """Actors are numbered from `first_id`. Safe to share between threads."""

    def __init__(self, first_id: int, has_objective: bool = False) -> None:
        self.episodes = EpisodeStatistics(has_objective)
        self._lock = threading.Lock()
        self._next_id = first_id
        self._actors: dict[int, ActorRecord] = {}
        self._seconds = dict.fromkeys(ACTOR_PHASES, 0.0)
        self._real_time = dict.fromkeys(REAL_TIME_COUNTS, 0)

    def add(self, record: ActorRecord) -> int | None:
        """Returns the new actor's number, or None if the run is full."""
        with self._lock:
            full = len(self._actors) >= MAX_ACTORS
            self._actors = self._heard_within(_LOST_SECONDS if full else _FORGET_SECONDS)
            if len(self._actors) >= MAX_ACTORS:
                return None
            actor = self._next_id
            self._next_id += 1
            self._actors[actor] = record
            return actor

    def _heard_within(self, seconds: float) -> dict[int, ActorRecord]:
        return {actor: record for actor, record in self._actors.items() if record.silence < seconds}

    def _remembered(self) -> dict[int, ActorRecord]:
        with self._lock:
            return self._heard_within(_FORGET_SECONDS)

    def get(self, actor: int) -> ActorRecord | None:
        """None for an actor that is forgotten, and has to join again."""
        record = self._actors.get(actor)
        return record if record and record.silence < _FORGET_SECONDS else None

    def connected(self) -> int:
        return len(self._connected())

    def _connected(self) -> list[ActorRecord]:
        with self._lock:
            return [record for record in self._actors.values() if record.state == "connected"]

    def reporting(self) -> list[ActorRecord]:
        """The actors from which another heartbeat can be expected."""
        return [record for record in self._connected() if record.has_reported]

    def simulated_envs(self) -> int:
        return sum(record.envs for record in self._connected() if not record.device)

    def note_unused(self, unused: Unused) -> None:
        """Counts an actor's snippets that were too old to train on, and warns if they are many."""
        if not (record := self._actors.get(unused.actor)):
            return
        record.unused_snippets += unused.snippets
        record.unused_steps += unused.steps
        settled = record.unused_snippets > _ROUNDS_TO_SETTLE * record.envs
        much = record.steps > 0 and record.unused_steps > _MUCH_UNUSED * record.steps
        if settled and much and not record.warned_of_unused:
            record.warned_of_unused = True
            log.warning(
                "%s steps of actor %r were too old to use, and don't count as env steps. The actor "
                "is far slower than the others, or has too many envs for the learner's batches. "
                "Try a lower actor.envs for it.",
                f"{record.unused_steps:,}",
                record.name,
            )

    def sources(self) -> Sources:
        connected = self._connected()
        devices = [record for record in connected if record.device]
        return Sources(
            has_simulator=len(connected) > len(devices),
            has_device=bool(devices),
            device_is_moving=any(record.device_state != "stopped" for record in devices),
        )

    def worst_of_devices(self) -> dict[str, float]:
        """The largest value of each device metric, among connected devices."""
        worst: dict[str, float] = {}
        for record in self._connected():
            for name, value in record.device_metrics.items():
                worst[name] = max(value, worst.get(name, 0))
        return worst

    def states(self) -> dict[int, str]:
        return {actor: record.state for actor, record in self._remembered().items()}

    def heartbeat_interval(self) -> float:
        """Keeps heartbeats to 50 a second in all, as far as that leaves time to miss one."""
        return min(max(0.25, len(self._actors) / 50), 0.4 * _LOST_SECONDS)

    def record_heartbeat(
        self, record: ActorRecord, beat: learner_pb2.HeartbeatRequest
    ) -> list[bytes]:
        """Returns the algorithm's reports that are new. A repeated heartbeat changes nothing."""
        with self._lock:
            first_divergence = beat.diverged > 0 and record.diverged == 0
            self._record_episodes(record, beat)
            self._record_seconds(record, beat)
            risen = self._record_real_time(record, beat)
            record.update_device(beat.device)
            reports = record.take_new_reports(beat)
            record.steps = max(record.steps, beat.steps)
            record.left |= beat.leaving
            record.pace.note(record.counts())
            # Last, since the learner takes these to mean that the episodes are counted.
            record.heard_at, record.has_reported = time.monotonic(), True
            record.finished_version = max(record.finished_version, beat.finished_version)
        if first_divergence:
            log.warning(
                "An env of actor %r diverged: it gave NaN or infinity, or its physics blew up. "
                "Such episodes are ended there, and counted as `diverged`.",
                record.name,
            )
        for fault in risen & set(DEVICE_FAULTS):
            if record.real_time[fault].bit_count() == 1:  # The 1st, 2nd, 4th, 8th time and so on.
                log.warning(
                    "A device of actor %r %s. The actor's log names the device.",
                    record.name,
                    DEVICE_FAULTS[fault],
                )
        return reports

    def _record_episodes(self, record: ActorRecord, beat: learner_pb2.HeartbeatRequest) -> None:
        new = max(0, beat.episode_count - record.episodes)
        newly_diverged = max(0, beat.diverged - record.diverged)
        record.episodes += new
        record.diverged += newly_diverged
        self.episodes.record_heartbeat(beat, new, newly_diverged, record.device)

    def _record_seconds(self, record: ActorRecord, beat: learner_pb2.HeartbeatRequest) -> None:
        for phase in ACTOR_PHASES:
            spent = beat.seconds.get(phase, 0.0) - record.seconds.get(phase, 0.0)
            if 0 < spent < TOO_LARGE:
                self._seconds[phase] += spent
                record.seconds[phase] = beat.seconds[phase]

    def _record_real_time(
        self, record: ActorRecord, beat: learner_pb2.HeartbeatRequest
    ) -> set[str]:
        """Returns the names of the counts that have risen."""
        risen = set()
        for name in REAL_TIME_COUNTS:
            increase = beat.real_time.get(name, 0) - record.real_time.get(name, 0)
            if increase > 0:
                self._real_time[name] += increase
                record.real_time[name] = beat.real_time[name]
                risen.add(name)
        return risen

    def has_pinned_device(self) -> bool:
        """Whether a device is here that may not be given another member's policy."""
        return any(record.pinned and not record.left for record in self._remembered().values())

    def real_time(self) -> dict[str, int]:
        with self._lock:
            return dict(self._real_time)

    def seconds(self) -> dict[str, float]:
        with self._lock:
            return dict(self._seconds)

    def rows(self) -> list[dict[str, Any]]:
        with self._lock:
            return [
                {"id": actor, **record.row()}
                for actor, record in self._actors.items()
                if record.silence < _FORGET_SECONDS
            ]
