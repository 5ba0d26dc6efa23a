"""The run's status, which /api/status, /metrics and metrics.jsonl all show."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from onstage_learner.algorithms.registry import STATUS_ENTRIES
from onstage_learner.monitoring.bottleneck import name_bottleneck
from onstage_learner.monitoring.events import MetricsEvent
from onstage_learner.monitoring.metrics_log import MetricsLog
from onstage_learner.monitoring.pace import Pace, share
from onstage_learner.plan import Plan
from onstage_learner.ranks.remote_trainer import AnyTrainer
from onstage_learner.replay_feed import ReplayFeed
from onstage_learner.run_state import RunState
from onstage_learner.server.intake import ALL_CAUSES, Intake
from onstage_learner.server.service import LearnerService
from onstage_protos.runtime.stopwatch import LEARNER_PHASES

_METRICS_SECONDS = 1.0
_RECENT_SECONDS = 5


class Report:
    def __init__(
        self, plan: Plan, state: RunState, service: LearnerService, intake: Intake
    ) -> None:
        self._plan = plan
        self._state = state
        self._service = service
        self._intake = intake
        self._trainer: AnyTrainer | None = None
        self._feed: ReplayFeed | None = None
        self._pace = Pace(_RECENT_SECONDS)

    def follow(self, trainer: AnyTrainer, feed: ReplayFeed) -> None:
        """Adds their metrics to the status. They exist only once torch has loaded."""
        self._trainer, self._feed = trainer, feed

    @contextlib.contextmanager
    def writing_to(self, metrics: MetricsLog) -> Iterator[Callable[[], None]]:
        """Writes the status each second, from a thread, and once more at the end of the block.

        Yields a function that writes it at once.
        """
        done, lock = threading.Event(), threading.Lock()

        def write(is_last: bool = False) -> None:
            with lock:
                row = metrics.write(self.status(), is_last)
                self._state.send(MetricsEvent, env_steps=row["env_steps"], metrics=row)

        def keep_writing() -> None:
            while not done.is_set():
                self._pace.note(self._counts())
                write()
                done.wait(_METRICS_SECONDS)

        writer = threading.Thread(target=keep_writing, daemon=True)
        writer.start()
        try:
            yield write
        finally:
            done.set()
            writer.join()
            self._intake.settle_accounts()
            write(is_last=True)

    def _counts(self) -> dict[str, float]:
        return {
            **self._intake.counts(),
            "steps": self._intake.steps(),
            "stale": self._feed.stale if self._feed else 0,
            **self._state.seconds(),
        }

    def status(self) -> dict[str, Any]:
        """Changes nothing, and any thread may call it."""
        plan, state, intake = self._plan, self._state, self._intake
        trainer, feed, spec = self._trainer, self._feed, self._service.spec
        registry, member, progress = state.registry, state.member, state.progress
        real_steps = intake.gateway.device_steps
        counts = self._counts()
        rates = self._pace.rates(counts)
        actors = registry.rows()
        shards = intake.shard_states()
        episodes = registry.episodes.summary()
        bottleneck = name_bottleneck(
            phases={phase: rates[phase] for phase in LEARNER_PHASES},
            stale=share(rates["stale"], rates["fresh"]),
            actors=actors,
            shards=shards,
            algo_keys=type(plan.algo).model_fields,
        )
        return {
            "run": plan.name or state.folder.path.absolute().name,
            "time": round(time.monotonic() - plan.started_at, 3),
            "unix_time": round(time.time(), 3),
            "env_steps": progress.env_steps,
            "updates": progress.updates,
            **episodes,
            "eval": state.evaluation,
            "leak_fraction": episodes["figures"].get("leak_rate"),
            "steps_per_second": round(rates["steps"], 1),
            "policy_version": state.weights.version,
            "policy_lag": feed.lag if feed else None,
            "skipped_updates": trainer.skipped if trainer else 0,
            "snippets_made": counts["made"],
            "snippets_stored": counts["stored"],
            "snippets_in_transit": counts["in_transit"] + counts["holding"],
            "dropped_snippets": {cause: counts[cause] for cause in (*ALL_CAUSES, "stale")},
            "table_size": intake.table_sizes(),
            "shards": shards,
            "algo": trainer.metrics if trainer else {},
            **{key: dict(entry.default) for key, entry in STATUS_ENTRIES.items()},
            **state.selector.status(),
            **state.curriculum.summary(spec.levels if spec else None),
            "deaths": registry.episodes.deaths(),
            "real_time": registry.real_time(),
            "pbt": member.metrics() if member else {},
            "population": member.neighbours.summary() if member else [],
            "devices": registry.worst_of_devices(),
            "real": {"steps": real_steps, **registry.episodes.source_summary(devices=True)},
            "simulated": {
                "steps": counts["steps"] - real_steps,
                **registry.episodes.source_summary(devices=False),
            },
            "actor_seconds": _rounded(registry.seconds()),
            "learner_seconds": _rounded(state.seconds()),
            "actors": actors,
            "bottleneck": bottleneck,
        }


def _rounded(seconds: dict[str, float]) -> dict[str, float]:
    return {phase: round(value, 3) for phase, value in seconds.items()}
