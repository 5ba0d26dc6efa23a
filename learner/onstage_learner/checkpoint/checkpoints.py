"""The checkpoint format, and keeping the last few checkpoints and the best."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import cramjam
import numpy as np

from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.monitoring.episode_statistics import RECENT_EPISODES
from onstage_learner.population.entries import best_entry
from onstage_learner.settings import RunSettings
from onstage_protos.data import tensor_file
from onstage_protos.data.policy import CHECKPOINT_FORMAT, PolicyData
from onstage_protos.data.snippets import (
    Snippets,
    conform,
    from_columns,
    to_columns,
    upgrade_format_1,
)
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import DamagedError, Tensors
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import UNREADABLE, InputError

log = logging.getLogger("onstage.learner")

_BEST = "best.safetensors"
_SELECTED_KEY = "cleared"
_FORMATS = {"checkpoint": CHECKPOINT_FORMAT}


@dataclass(frozen=True)
class Progress:
    """A run's counters, as they stood after an update."""

    env_steps: int = 0
    updates: int = 0
    version: int = 0


@dataclass(frozen=True)
class Checkpoint:
    spec: EnvSpec
    architecture: dict[str, Any]
    progress: Progress
    state: Tensors
    """The algorithm's: weights, normalizers and optimizer."""
    policy: PolicyData
    episodes: dict[str, Any]
    episode_return: float | None
    task: str = ""
    """The env's fingerprint. A selected policy, `tables` and `task_state` hold only for it."""
    policy_is_selected: bool = False
    """Whether the algorithm's `PolicySelector` chose `policy`, which may be older than `state`."""
    tables: dict[str, Snippets] = field(default_factory=dict)
    """What the ranked tables hold."""
    levels: Array | None = None
    """What the curriculum keeps."""
    member: dict[str, Any] = field(default_factory=dict)
    """In a population: the member's current hyperparameters, under `settings`, and its counts."""
    task_state: dict[str, Any] = field(default_factory=dict)
    """From `Algorithm.task_state`."""
    controller_is_current: bool = True
    """Format 1 left joints' damping out of `kd`, so an actor has to tell the controller anew."""
    format: int = CHECKPOINT_FORMAT
    """The format of the file that it was read from."""
    evaluation: dict[str, float] = field(default_factory=dict)
    """What `policy` scored, if it was evaluated, and the `env_steps` that it had then."""

    @property
    def selected_policy(self) -> PolicyData | None:
        return self.policy if self.policy_is_selected else None

    def score(self, by_evaluation: bool) -> float | None:
        """Its mean return. That of training needs a full window: the first few may be lucky."""
        if by_evaluation:
            return self.evaluation.get("return_mean")
        is_full = len(self.episodes.get("recent", ())) >= RECENT_EPISODES
        return self.episode_return if is_full else None

    def is_evaluated_for(self, run: RunSettings) -> bool:
        """Whether it has an evaluation that compares with the run's: one of as many episodes."""
        if not self.evaluation:
            return False
        return run.eval_episodes in (None, self.evaluation.get("episodes"))

    def reaches_goal_of(self, run: RunSettings) -> bool:
        if run.eval_steps and not self.is_evaluated_for(run):
            return False
        score, target = self.score(by_evaluation=bool(run.eval_steps)), run.stop_at_return
        return score is not None and target is not None and score >= target

    def to_bytes(self) -> bytes:
        description: dict[str, Any] = {
            "spec": self.spec.model_dump(mode="json", exclude_defaults=True),
            "architecture": self.architecture,
            "progress": dataclasses.asdict(self.progress),
            "episodes": self.episodes,
            "episode_return": self.episode_return,
            "task": self.task,
            _SELECTED_KEY: self.policy_is_selected,
            "controller_is_current": self.controller_is_current,
            "tables": {name: _describe(table.dtype) for name, table in self.tables.items()},
        }
        if self.member:
            description["member"] = self.member
        if self.task_state:
            description["task_state"] = self.task_state
        if self.evaluation:
            description["evaluation"] = self.evaluation
        if self.levels is not None:
            description["levels"] = _describe(self.levels.dtype)
        tensors = {f"state.{name}": tensor for name, tensor in self.state.items()}
        tensors["policy_file"] = np.frombuffer(self.policy.to_bytes(), np.uint8)
        tensors |= {f"table.{name}": _pack(table) for name, table in self.tables.items()}
        if self.levels is not None:
            tensors["levels"] = _pack(self.levels)
        return tensor_file.dumps("checkpoint", CHECKPOINT_FORMAT, description, tensors)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls._usable(*tensor_file.read(path, _FORMATS), str(path))

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> Self:
        return cls._usable(*tensor_file.loads(data, source, _FORMATS), source)

    @classmethod
    def _usable(cls, saved: dict[str, Any], tensors: Tensors, source: str) -> Self:
        try:
            return cls._parse(saved, tensors, source)
        except (*UNREADABLE, cramjam.DecompressionError) as error:
            raise DamagedError(f"{source} is not a usable checkpoint: {error!r:.300}") from None

    @classmethod
    def _parse(cls, saved: dict[str, Any], tensors: Tensors, source: str) -> Self:
        policy = PolicyData.from_bytes(tensors.pop("policy_file").tobytes(), source)
        tables = {
            name: _unpack(tensors.pop(f"table.{name}"), columns)
            for name, columns in saved.get("tables", {}).items()
        }
        spec = EnvSpec.model_validate(saved["spec"])
        if saved["format"] == 1:
            for name, table in tables.items():
                tables[name] = from_columns(upgrade_format_1(to_columns(table), spec))
        levels = _unpack(tensors.pop("levels"), saved["levels"]) if "levels" in saved else None
        return cls(
            spec,
            saved["architecture"],
            Progress(**saved["progress"]),
            {name.removeprefix("state."): tensor for name, tensor in tensors.items()},
            policy,
            saved["episodes"],
            saved["episode_return"],
            saved.get("task", ""),
            saved.get(_SELECTED_KEY, False),
            tables,
            levels,
            dict(saved.get("member", {})),
            dict(saved.get("task_state", {})),
            saved.get("controller_is_current", False),
            saved["format"],
            {name: float(value) for name, value in saved.get("evaluation", {}).items()},
        )

    def require_architecture(self, wanted: dict[str, Any], source: Path) -> None:
        for key in wanted | self.architecture:
            if self.architecture.get(key) != wanted.get(key):
                saved, value = (
                    f"algo.{key}={each[key]}" if key in each else f"the default algo.{key}"
                    for each in (self.architecture, wanted)
                )
                raise InputError(
                    f"{source} was trained with {saved}, and can't go on with {value}. Use the "
                    "same network settings, or train a new run from scratch"
                )


def _describe(dtype: np.dtype[Any]) -> list[Any]:
    return [(name, dtype[name].base.str, dtype[name].shape) for name in dtype.names or ()]


def _pack(rows: Array) -> Array:
    return np.frombuffer(cramjam.snappy.compress(rows.view(np.uint8)), np.uint8)


def _unpack(packed: Array, columns: list[Any]) -> Array:
    dtype = np.dtype([(name, kind, tuple(shape)) for name, kind, shape in columns], align=True)
    return np.frombuffer(cramjam.snappy.decompress(packed.tobytes()), dtype)


class _Rating(NamedTuple):
    """What decides whether a checkpoint is the best."""

    task: str
    updates: int
    is_evaluated: bool
    score: float | None
    eval_episodes: float | None
    wins_ties: bool
    """A policy goes on getting better at a game after it always beats random moves."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, by_evaluation: bool) -> Self:
        is_evaluated = by_evaluation and bool(checkpoint.evaluation)
        score = checkpoint.score(is_evaluated)
        episodes = checkpoint.evaluation.get("episodes") if is_evaluated else None
        is_a_match = is_evaluated and "win_rate" in checkpoint.evaluation
        updates = checkpoint.progress.updates
        return cls(checkpoint.task, updates, is_evaluated, score, episodes, is_a_match)

    def beats(self, older: Self) -> bool:
        if self.is_evaluated != older.is_evaluated:
            return self.is_evaluated
        if older.score is None or self.eval_episodes != older.eval_episodes:
            return True
        if self.score == older.score:
            return self.wins_ties
        return self.score is not None and self.score > older.score


class Checkpoints:
    """A run folder's checkpoints, which are named by their update count.

    Args:
        by_evaluation: whether evaluations choose the best. Training episodes do until the first.
        is_needed: tells whether an old checkpoint has to stay for now.
    """

    def __init__(
        self,
        folder: RunFolder,
        keep: int = 2,
        by_evaluation: bool = False,
        is_needed: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self._folder = folder
        self._keep = keep
        self._by_evaluation = by_evaluation
        self._is_needed = is_needed
        self._damaged: list[Path] = []
        self._best: _Rating | None = None
        self.former_tasks: Sequence[str] = ()
        """Older fingerprints of the env that is being trained on."""

    def _numbered(self) -> list[Path]:
        """Newest first."""
        return sorted(self._folder.checkpoints.glob("update-*.safetensors"), reverse=True)

    def newest(self) -> Checkpoint | None:
        """The newest undamaged checkpoint, or None for a new run. Writes nothing."""
        best = self._folder.checkpoints / _BEST
        faults = []
        for path in [*self._numbered(), *([best] if best.exists() else [])]:
            try:
                checkpoint = Checkpoint.read(path)
            except DamagedError as error:
                faults.append(str(error))
                self._damaged.append(path)
                continue
            for fault in faults:
                log.warning("%s. Falling back to %s.", fault, path.name)
            return checkpoint
        if self._folder.has_results and not (faults or self._folder.record.exists()):
            raise InputError(
                f"{self._folder.path} is not a run folder, and training would overwrite its "
                f"{self._folder.policy.name}. Choose another --run-dir"
            )
        if self._folder.has_results:
            reason = faults[0] if faults else f"{self._folder.checkpoints} has no checkpoint"
            raise InputError(f"can't resume from {self._folder.path}: {reason}")
        return None

    def save(self, checkpoint: Checkpoint) -> Path:
        """Raises OSError if the disk refuses. Earlier checkpoints are then still whole."""
        path = self._folder.checkpoints / f"update-{checkpoint.progress.updates:09d}.safetensors"
        data = checkpoint.to_bytes()
        write_atomically(path, data)
        write_atomically(self._folder.policy, checkpoint.policy.to_bytes())
        self._folder.starting_checkpoint.unlink(missing_ok=True)
        self.keep_if_best(checkpoint, data)
        for old in self._numbered()[self._keep :]:
            if not self._is_needed(old):
                old.unlink(missing_ok=True)
        return path

    def mend_policy(self, checkpoint: Checkpoint) -> None:
        """Writes the checkpoint's policy again, if the policy file is missing or differs."""
        path, data = self._folder.policy, checkpoint.policy.to_bytes()
        if not path.exists() or path.read_bytes() != data:
            write_atomically(path, data)

    def set_damaged_aside(self) -> None:
        """Renames the files that `newest` skipped, so that they don't count among those kept."""
        while self._damaged:
            path = self._damaged.pop()
            path.replace(path.with_suffix(".damaged"))

    def keep_if_best(self, checkpoint: Checkpoint, data: bytes = b"") -> bool:
        """Until the run has had enough episodes to compare returns, the newest is the best.

        Args:
            data: the checkpoint's bytes, if they are at hand.
        """
        path, new = self._folder.checkpoints / _BEST, _Rating.of(checkpoint, self._by_evaluation)
        best = self._best
        if best is None and (stored := self._read_best()):
            best = _Rating.of(stored, self._by_evaluation)
        if best and best.task not in (new.task, *self.former_tasks):
            self._set_best_aside(best)
            best = self._best = None
        if best is None or new.beats(best):
            write_atomically(path, data or checkpoint.to_bytes())
            best = new
        elif best.task != new.task:  # So that the next start need not know the former name.
            restamped = dataclasses.replace(Checkpoint.read(path), task=new.task)
            write_atomically(path, restamped.to_bytes())
            best = best._replace(task=new.task)
        self._best = best
        return best is new

    def best_for(self, task: str) -> Checkpoint | None:
        """The best checkpoint, unless it is another env's."""
        best = self._read_best()
        if best and best.task in (task, *self.former_tasks):
            return dataclasses.replace(best, task=task)
        return None

    def _set_best_aside(self, best: _Rating) -> None:
        """Moves it to earlier-envs/, with config.yaml, which still has its env's settings."""
        earlier = RunFolder(self._folder.path / "earlier-envs" / f"{best.updates:09d}")
        earlier.checkpoints.mkdir(parents=True, exist_ok=True)
        if self._folder.config.exists():
            write_atomically(earlier.config, self._folder.config.read_bytes())
        (self._folder.checkpoints / _BEST).replace(earlier.checkpoints / _BEST)

    def _read_best(self) -> Checkpoint | None:
        if (path := self._folder.checkpoints / _BEST).exists():
            try:
                return Checkpoint.read(path)
            except InputError as error:
                log.warning("%s. The next checkpoint will replace it.", error)
        return None


def usable_tables(tables: dict[str, Snippets], dtype: np.dtype[Any]) -> dict[str, Snippets]:
    """The saved tables that have the run's columns, as `dtype`."""
    conformed = {table: conform(to_columns(saved), dtype) for table, saved in tables.items()}
    return {table: snippets for table, snippets in conformed.items() if snippets is not None}


def read_checkpoint(path: Path) -> Checkpoint:
    """A checkpoint file, the newest one in a run folder, or a population's best."""
    if best := best_entry(path):
        path, _ = best
    if not path.is_dir():
        return Checkpoint.read(path)
    checkpoint = Checkpoints(RunFolder(path)).newest()
    if checkpoint is None:
        raise InputError(f"{path} has no checkpoint")
    return checkpoint
