"""What a learner tells its callbacks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Event:
    run_dir: Path
    """The run folder. In a population, the member's own."""
    member: int | None
    """The member's number, in a population."""
    env_steps: int


@dataclass(frozen=True, kw_only=True)
class MetricsEvent(Event):
    """A line of metrics.jsonl has been written."""

    metrics: Mapping[str, float | None]


@dataclass(frozen=True, kw_only=True)
class EvaluationEvent(Event):
    """The policy as it was at `env_steps` has been evaluated."""

    return_mean: float
    is_best: bool
    """Whether it has become checkpoints/best.safetensors."""
    metrics: Mapping[str, float]
    """The numbers that `onstage.evaluate` would give."""


@dataclass(frozen=True, kw_only=True)
class CheckpointEvent(Event):
    """A checkpoint has been saved. It is not deleted until the callbacks have seen it."""

    path: Path


class Listener:
    """Ignores a learner's events. Its methods are called from several threads, and never wait."""

    def send(self, event: Event) -> None:
        pass

    def needs(self, checkpoint: Path) -> bool:
        """Whether the `CheckpointEvent` of that file has yet to be handled."""
        return False
