"""What a member publishes: checkpoints, and a log of its scores and of whom it has copied."""

import contextlib
import json
import logging
import math
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from onstage_protos.data import tensor_file
from onstage_protos.data.policy import CHECKPOINT_FORMAT
from onstage_protos.runtime.atomic import append_line, write_atomically
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.learner")

POPULATION_FORMAT = 1
MAX_LOG_BYTES = 2 << 20
"""Only this much of a log's end is read."""


class Record(BaseModel):
    """A line of the log: a swap if it has `changed`, and otherwise a published entry."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)

    format: int = POPULATION_FORMAT
    steps: NonNegativeInt
    settings: dict[str, int | float]
    score: float | None = None
    shape: str = ""
    """A fingerprint of the network's architecture and spaces."""
    reached: float | None = None
    """The return with which the entry reached `run.stop_at_return`. It outranks any `score`."""
    retired: bool = False
    """Whether the member has stopped, to leave its cores to better ones."""
    changed: dict[str, tuple[int | float, int | float]] | None = None
    leader: NonNegativeInt | None = None
    leader_steps: NonNegativeInt | None = None

    @property
    def is_entry(self) -> bool:
        return self.changed is None

    @property
    def is_scored(self) -> bool:
        return self.score is not None and math.isfinite(self.score)


def parse_log(data: bytes) -> list[Record]:
    """Skips lines that are torn, or of a later format."""
    records = []
    for line in data.splitlines():
        with contextlib.suppress(ValidationError):
            records.append(Record.model_validate_json(line))
    return [record for record in records if record.format <= POPULATION_FORMAT]


class Entries:
    """One member's folder, inside the population's shared folder."""

    def __init__(self, shared: Path, index: int) -> None:
        self.path = shared / "entries" / str(index)
        self.config, self._log = self.path / "config.yaml", self.path / "lineage.jsonl"

    @classmethod
    def within(cls, shared: Path) -> list["Entries"]:
        names = [path.name for path in shared.glob("entries/*") if path.name.isdecimal()]
        return [cls(shared, index) for index in sorted(map(int, names))]

    def file(self, steps: int) -> Path:
        return self.path / f"{steps:015d}.safetensors"

    def held(self) -> list[int]:
        return sorted(int(path.stem) for path in self.path.glob(f"{'[0-9]' * 15}.safetensors"))

    def read_log(self) -> bytes:
        try:
            with self._log.open("rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - MAX_LOG_BYTES))
                return file.read(MAX_LOG_BYTES)
        except FileNotFoundError:
            return b""

    def read_entry(self, steps: int) -> bytes:
        """The checkpoint published at `steps`, or the next one if that has been pruned."""
        later = [held for held in self.held() if held >= steps]
        return self.file(min(later, default=steps)).read_bytes()

    def note(self, record: Record) -> None:
        line = record.model_dump(exclude_defaults=True)
        append_line(self._log, json.dumps({"format": POPULATION_FORMAT, **line}))

    def publish(self, record: Record, checkpoint: bytes) -> None:
        write_atomically(self.file(record.steps), checkpoint)
        self.note(record)

    def prune(self, keep: Iterable[int]) -> None:
        for steps in set(self.held()).difference(keep):
            self.file(steps).unlink(missing_ok=True)


def _is_whole(file: Path) -> bool:
    try:
        return file.exists() and bool(tensor_file.read(file, {"checkpoint": CHECKPOINT_FORMAT}))
    except tensor_file.DamagedError as error:
        log.warning("%s, so it is skipped.", error)
        return False


def best_entry(shared: Path) -> tuple[Path, Record] | None:
    """Of the members' last entries, the best scored. None if `shared` holds no population."""
    if not (members := Entries.within(shared)):
        return None
    last = []
    for member in members:
        entries = [record for record in parse_log(member.read_log()) if record.is_entry]
        entries.reverse()  # Newest first, and then the scored before the unscored.
        entries.sort(key=lambda record: not record.is_scored and record.reached is None)
        for record in entries:
            if _is_whole(file := member.file(record.steps)):
                last.append((file, record))
                break
    if not last:
        raise InputError(f"no member of the population in {shared} has published a policy")
    return max(last, key=lambda file_and_record: _comparable_score(file_and_record[1]))


def _comparable_score(record: Record) -> tuple[bool, float]:
    if record.reached is not None:
        return True, record.reached
    return False, record.score if record.score is not None and record.is_scored else -math.inf
