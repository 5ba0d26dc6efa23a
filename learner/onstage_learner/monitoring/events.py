"""What a learner tells its callbacks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Event:
    """The fields that every event has."""

    run_dir: Path
    """The run folder. In a population, it is the member's own folder."""
    member: int | None
    """The member's index in a population, or `None` in a single run."""
    env_steps: int
    """The run's env steps at the event. In a population, they are the member's own."""


@dataclass(frozen=True, kw_only=True)
class MetricsEvent(Event):
    """Passed to `Callback.on_metrics` when a line of `metrics.jsonl` has been written.

    Attributes:
        run_dir: The run folder. In a population, it is the member's own folder.
        member: The member's index in a population, or `None` in a single run.
        env_steps: The run's env steps when the line was written.
        metrics: The line's values by key, such as `episode_return` or `algo/kl`. A metric that
            has no value yet is `None`.
    """

    metrics: Mapping[str, float | None]


@dataclass(frozen=True, kw_only=True)
class EvaluationEvent(Event):
    """Passed to `Callback.on_evaluation` when an evaluation during training has finished.

    Attributes:
        run_dir: The run folder. In a population, it is the member's own folder.
        member: The member's index in a population, or `None` in a single run.
        env_steps: The env steps that the evaluated policy was trained for.
        return_mean: The mean return of the evaluation's episodes.
        is_best: Whether this policy was saved as `checkpoints/best.safetensors`.
        metrics: The numbers that `onstage.evaluate` would return for this policy.
    """

    return_mean: float
    is_best: bool
    metrics: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class CheckpointEvent(Event):
    """Passed to `Callback.on_checkpoint` when a numbered checkpoint has been saved.

    Attributes:
        run_dir: The run folder. In a population, it is the member's own folder.
        member: The member's index in a population, or `None` in a single run.
        env_steps: The env steps that the checkpoint was trained for.
        path: The checkpoint file. It is kept at least until all callbacks have handled the event.
    """

    path: Path


class Listener:
    """Ignores a learner's events. Its methods are called from several threads, and never wait."""

    def send(self, event: Event) -> None:
        pass

    def needs(self, checkpoint: Path) -> bool:
        """Whether the `CheckpointEvent` of that file has yet to be handled."""
        return False
