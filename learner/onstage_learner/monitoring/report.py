"""How a learner's run is going, as /api/status and the metrics tell it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from onstage_learner.monitoring.bottleneck import name_bottleneck
from onstage_learner.monitoring.metrics_log import MetricsLog
from onstage_learner.monitoring.pace import Pace, share
from onstage_learner.server.intake import ALL_CAUSES
from onstage_protos.runtime.stopwatch import LEARNER_PHASES

if TYPE_CHECKING:
    from onstage_learner.learner import Learner

_METRICS_SECONDS = 1.0
_RECENT_SECONDS = 5


class Report:
    def __init__(self, learner: "Learner") -> None:
        self._learner = learner
        self._pace = Pace(_RECENT_SECONDS)

    @contextlib.contextmanager
    def writing_to(self, metrics: MetricsLog) -> Iterator[None]:
        """Each second from a thread, and once more at the end."""
        over = threading.Event()

        def write() -> None:
            while not over.is_set():
                self._pace.note(self._counts())
                metrics.write(self.status())
                over.wait(_METRICS_SECONDS)

        (writer := threading.Thread(target=write, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            writer.join()
            metrics.write(self.status())

    def _counts(self) -> dict[str, float]:
        learner = self._learner
        stale = learner.feed.stale if learner.feed else 0
        return {**learner.intake.counts(), "stale": stale, **learner.clock.seconds()}

    def status(self) -> dict[str, Any]:
        """Any thread may ask."""
        learner = self._learner
        plan, registry = learner.plan, learner.registry
        intake, member = learner.intake, learner.member
        trainer, feed, spec = learner.trainer, learner.feed, learner.service.spec
        real_steps = intake.gateway.device_steps
        counts, actors = self._counts(), registry.rows()
        rates = self._pace.rates(counts)
        stale = share(rates["stale"], rates["fresh"])
        shards, episodes = intake.shard_states(), registry.episodes.summary()
        phases = {phase: rates[phase] for phase in LEARNER_PHASES}
        return {
            "run": plan.name or learner.folder.path.absolute().name,
            "time": round(time.monotonic() - plan.started_at, 3),
            "unix_time": round(time.time(), 3),
            "env_steps": learner.progress.env_steps,
            "updates": learner.progress.updates,
            **episodes,
            "leak_fraction": episodes["figures"].get("leak_rate"),
            "steps_per_second": round(rates["steps"], 1),
            "policy_version": learner.weights.version,
            "policy_lag": feed.lag if feed else None,
            "skipped_updates": trainer.skipped if trainer else 0,
            "snippets_made": counts["made"],
            "snippets_stored": counts["stored"],
            "snippets_in_transit": counts["in_transit"] + counts["holding"],
            "dropped_snippets": {cause: counts[cause] for cause in (*ALL_CAUSES, "stale")},
            "table_size": intake.table_sizes(),
            "shards": shards,
            "algo": trainer.metrics if trainer else {},
            "trials": learner.trials.summary(),
            **learner.curriculum.summary(spec.levels if spec else None),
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
            "learner_seconds": _rounded(learner.clock.seconds()),
            "actors": actors,
            "bottleneck": name_bottleneck(
                phases, stale, actors, shards, type(plan.algo).model_fields
            ),
        }


def _rounded(seconds: dict[str, float]) -> dict[str, float]:
    return {phase: round(value, 3) for phase, value in seconds.items()}
