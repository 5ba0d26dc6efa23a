"""A task's own metrics, named alike in training and in evaluation."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean

from onstage_protos.runtime.errors import InputError

MAX_METRICS = 1000
"""Of one episode. With the next limit, this keeps a heartbeat within gRPC's message size."""
_MAX_NAME_LENGTH = 100

NO_ATTEMPT = "no_attempt"
"""A metric that is 1 for an episode which could neither succeed nor fail."""


def _name_of_mean(name: str) -> str:
    if name in ("success", "fall", "leak"):
        return f"{name}_rate"
    return name if name.startswith("reward_") or name.endswith("_error") else f"{name}_mean"


def mean_metrics(episodes: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """An episode that does not report `success`, where others do, has failed."""
    values, episodes = defaultdict(list), list(episodes)
    has_success = any("success" in metrics for metrics in episodes)
    for metrics in episodes:
        own = {"success": 0.0, **metrics} if has_success else dict(metrics)
        if own.pop(NO_ATTEMPT, 0):
            own.pop("success", None)
        for name, value in own.items():
            values[_name_of_mean(name)].append(value)
    return {name: fmean(values[name]) for name in sorted(values)}


def can_name_a_metric(name: str) -> bool:
    return 0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()


def require_reportable(names: Collection[str]) -> None:
    """Refuses an episode's metrics if the learner could not keep them all."""
    if len(names) > MAX_METRICS:
        raise InputError(
            f"the env reports {len(names):,} metrics for an episode, and the limit is "
            f"{MAX_METRICS:,}"
        )
    for name in names:
        if not (isinstance(name, str) and can_name_a_metric(name)):
            raise InputError(
                f"the env reports a metric named {name!r:.200}. A name must be a string of 1 to "
                f"{_MAX_NAME_LENGTH} printable characters"
            )
