"""The actors that have joined, and what they report."""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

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


@dataclass
class Member:
    name: str
    backend: str
    envs: int
    device: bool = False
    pinned: bool = False
    heard_at: float = field(default_factory=time.monotonic)
    episodes: int = 0
    diverged: int = 0
    trials: int = 0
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
        return "left" if self.left else "connected" if self.silence < _LOST_SECONDS else "lost"

    def counts(self) -> dict[str, float]:
        return {"steps": self.steps, **self.seconds, **self.real_time}

    def row(self) -> dict[str, Any]:
        rates = defaultdict(
            float, self.pace.rates(self.counts()) if self.state == "connected" else {}
        )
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
        self._members: dict[int, Member] = {}
        self._seconds = dict.fromkeys(ACTOR_PHASES, 0.0)
        self._real_time = dict.fromkeys(REAL_TIME_COUNTS, 0)

    def add(self, member: Member) -> int | None:
        """Returns the new actor's number, or None if the run is full."""
        with self._lock:
            patience = _LOST_SECONDS if len(self._members) >= MAX_ACTORS else _FORGET_SECONDS
            self._members = {i: m for i, m in self._members.items() if m.silence < patience}
            if len(self._members) >= MAX_ACTORS:
                return None
            self._members[self._next_id] = member
            self._next_id += 1
            return self._next_id - 1

    def get(self, actor: int) -> Member | None:
        """None for one that is forgotten, which has to join again."""
        member = self._members.get(actor)
        return member if member and member.silence < _FORGET_SECONDS else None

    def connected(self) -> int:
        return len(self._connected())

    def _connected(self) -> list[Member]:
        with self._lock:
            return [member for member in self._members.values() if member.state == "connected"]

    def simulated_envs(self) -> int:
        return sum(member.envs for member in self._connected() if not member.device)

    def note_unused(self, unused: Unused) -> None:
        """Counts an actor's snippets that were too old to train on, and warns if they are many."""
        if not (member := self._members.get(unused.actor)):
            return
        member.unused_snippets += unused.snippets
        member.unused_steps += unused.steps
        settled = member.unused_snippets > _ROUNDS_TO_SETTLE * member.envs
        much = member.unused_steps > _MUCH_UNUSED * member.steps > 0
        if settled and much and not member.warned_of_unused:
            member.warned_of_unused = True
            log.warning(
                "%s steps of actor %r were too old to use, and don't count as env steps. It is far "
                "slower than the others, or has too many envs for the learner's batches.",
                f"{member.unused_steps:,}",
                member.name,
            )

    def sources(self) -> tuple[bool, bool | None]:
        """Whether any simulator is connected; and whether a device is moving, if one is."""
        members = self._connected()
        moving = any(member.device and member.device_state != "stopped" for member in members)
        kinds = {member.device for member in members}
        return False in kinds, moving if True in kinds else None

    def worst_of_devices(self) -> dict[str, float]:
        """Of each metric, among those that are connected."""
        worst: dict[str, float] = {}
        for member in self._connected():
            worst |= {k: max(v, worst.get(k, 0)) for k, v in member.device_metrics.items()}
        return worst

    def states(self) -> dict[int, str]:
        with self._lock:
            return {i: m.state for i, m in self._members.items() if m.silence < _FORGET_SECONDS}

    def heartbeat_interval(self) -> float:
        """Keeps heartbeats to 50 a second in all, as far as that leaves time to miss one."""
        return min(max(0.25, len(self._members) / 50), 0.4 * _LOST_SECONDS)

    def hear(self, member: Member, beat: learner_pb2.HeartbeatRequest) -> list[learner_pb2.Trial]:
        """Returns the trials that it had not heard of."""
        with self._lock:
            member.heard_at = time.monotonic()
            new = max(0, beat.episode_count - member.episodes)
            member.episodes += new
            self.episodes.hear(beat, new, max(0, beat.diverged - member.diverged), member.device)
            trials = beat.trials[max(0, len(beat.trials) - (beat.trial_count - member.trials)) :]
            member.trials = max(member.trials, beat.trial_count)
            risen = []
            for name in REAL_TIME_COUNTS:
                if (more := beat.real_time.get(name, 0) - member.real_time.get(name, 0)) > 0:
                    self._real_time[name] += more
                    member.real_time[name] = beat.real_time[name]
                    risen.append(name)
            for phase in ACTOR_PHASES:
                spent = beat.seconds.get(phase, 0.0) - member.seconds.get(phase, 0.0)
                if 0 < spent < TOO_LARGE:
                    self._seconds[phase] += spent
                    member.seconds[phase] = beat.seconds[phase]
            if beat.device.state in DEVICE_STATES:
                told, member.device_state = beat.device.figures, beat.device.state
                known = (name for name in DEVICE_METRICS if 0 <= told.get(name, -1) < TOO_LARGE)
                member.device_metrics = {name: told[name] for name in known}
            member.steps = max(member.steps, beat.steps)
            member.left |= beat.leaving
            member.pace.note(member.counts())
            first_divergence = beat.diverged and not member.diverged
            member.diverged = max(member.diverged, beat.diverged)
        if first_divergence:
            log.warning(
                "An env of actor %r diverged: it gave NaN or infinity, or its physics blew up. "
                "Such episodes are ended there, and counted as `diverged`.",
                member.name,
            )
        for fault in set(risen) & set(DEVICE_FAULTS):
            if member.real_time[fault].bit_count() == 1:  # Ever less often.
                log.warning(
                    "A device of actor %r %s. Its log names it.", member.name, DEVICE_FAULTS[fault]
                )
        return trials

    def has_pinned_device(self) -> bool:
        with self._lock:
            return any(
                m.pinned and m.state != "left" and m.silence < _FORGET_SECONDS
                for m in self._members.values()
            )

    def real_time(self) -> dict[str, int]:
        with self._lock:
            return dict(self._real_time)

    def seconds(self) -> dict[str, float]:
        with self._lock:
            return dict(self._seconds)

    def rows(self) -> list[dict[str, Any]]:
        with self._lock:
            return [
                {"id": actor, **member.row()}
                for actor, member in self._members.items()
                if member.silence < _FORGET_SECONDS
            ]
