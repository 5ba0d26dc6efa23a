"""A status, in Prometheus's text format. No label holds anything that an actor wrote."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from onstage_learner.algorithms.registry import STATUS_ENTRIES
from onstage_learner.server.actor_registry import STATES

_COUNTER, _GAUGE = CounterMetricFamily, GaugeMetricFamily

# The status's key, which is the name less `onstage_`; the type; the label of a nested key; help.
METRICS = (
    ("env_steps", _COUNTER, "", "Env steps of the run, as of the last update."),
    ("updates", _COUNTER, "", "Updates made."),
    ("skipped_updates", _COUNTER, "", "Updates undone because they produced NaN or infinity."),
    ("episodes", _COUNTER, "", "Training episodes finished."),
    ("diverged", _COUNTER, "", "Episodes ended because the simulation diverged."),
    ("snippets_made", _COUNTER, "", "Snippets that actors have made."),
    ("snippets_stored", _COUNTER, "", "Snippets that Reverb has confirmed."),
    ("snippets_in_transit", _GAUGE, "", "Snippets that connected actors and gateways hold."),
    ("dropped_snippets", _COUNTER, "cause", "Snippets that were not trained on."),
    ("real_time", _COUNTER, "count", "Ticks, late ticks and faults of real-time actors."),
    ("pbt", _GAUGE, "figure", "This member's score, and how often it has changed."),
    ("devices", _GAUGE, "figure", "Worst jitter, round trip and spool size among devices."),
    ("real", _GAUGE, "figure", "Steps, episodes and recent episode means of devices."),
    ("simulated", _GAUGE, "figure", "Steps, episodes and recent episode means of simulators."),
    ("actor_seconds", _COUNTER, "phase", "Wall time of all actors."),
    ("learner_seconds", _COUNTER, "phase", "Wall time of the learner's loop, and of saving."),
    ("episode_return", _GAUGE, "", "Mean return of the last 100 training episodes."),
    ("episode_length", _GAUGE, "", "Mean length of the last 100 training episodes."),
    ("eval", _GAUGE, "figure", "The last evaluation, and the env steps of its policy."),
    ("steps_per_second", _GAUGE, "", "Env steps a second, over the last few seconds."),
    ("policy_version", _GAUGE, "", "The newest policy's version."),
    ("policy_lag", _GAUGE, "", "Mean age of the last batch, in versions."),
    ("table_size", _GAUGE, "table", "Snippets in each table."),
    ("algo", _GAUGE, "figure", "The algorithm's own metrics from its last update."),
    *((key, _GAUGE, "figure", entry.description) for key, entry in STATUS_ENTRIES.items()),
    ("curriculum", _GAUGE, "figure", "Metrics of the curriculum's levels."),
    ("leak_fraction", _GAUGE, "", "Fraction of recent episodes that got near another level."),
    ("actors", _GAUGE, "state", "Number of actors that are connected, lost or have left."),
    ("shards", _GAUGE, "state", "Replay shards that are up or down."),
)


class _StatusCollector(Collector):
    def __init__(self, status: Mapping[str, Any]) -> None:
        states = Counter(dict.fromkeys(STATES, 0))
        states.update(actor["state"] for actor in status["actors"])
        shards = Counter({"up": 0, "down": 0})
        shards.update(status["shards"].values())
        self._status = {**status, "actors": states, "shards": shards}

    def collect(self) -> Iterator[Metric]:
        for key, kind, label, description in METRICS:
            family = kind(f"onstage_{key}", description, labels=[label] if label else [])
            values = self._status[key] if label else {"": self._status[key]}
            for name, value in values.items():
                if value is not None:
                    family.add_metric([name] if label else [], value)
            yield family


def exposition(status: Mapping[str, Any]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    return generate_latest(registry)
