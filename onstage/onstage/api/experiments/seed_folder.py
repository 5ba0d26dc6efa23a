"""The folder of several seeds: a run folder for each, and seeds.json, which says how each ended."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, NonNegativeInt

from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import UNREADABLE, InputError

SEEDS_FORMAT = 1


class SeedState(BaseModel, frozen=True, defer_build=True):
    state: Literal["waiting", "running", "stopped", "failed", "finished"] = "waiting"
    error: str = ""
    limits: dict[str, float | None] = {}
    """Those that it finished under. With other limits it may have further to go."""


class SeedsRecord(BaseModel, defer_build=True):
    format: int = SEEDS_FORMAT
    settings: dict[str, Any] = {}
    """What the user gave that bears on the result, by dotted key. Only ever compared."""
    inherited: dict[str, Any] = {}
    """The rest of what the user has given, such as `run.steps`. It holds until given anew."""
    seeds: dict[NonNegativeInt, SeedState] = {}


class SeedFolder:
    """Making this object changes nothing on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "seeds.json"

    @property
    def exists(self) -> bool:
        return self.record.is_file()

    def run(self, seed: int) -> RunFolder:
        return RunFolder(self.path / f"seed-{seed}")

    def runs(self) -> dict[int, RunFolder]:
        return {seed: self.run(seed) for seed in sorted(self.read().seeds)}

    def read(self) -> SeedsRecord:
        try:
            stored = json.loads(self.record.read_bytes())
            if (version := int(stored["format"])) <= SEEDS_FORMAT:
                return SeedsRecord.model_validate(stored)
        except FileNotFoundError:
            return SeedsRecord()
        except UNREADABLE:
            raise InputError(
                f"{self.record} is damaged, or is not Onstage's. Delete the file to continue"
            ) from None
        raise InputError(
            f"{self.path} has format {version}, and this Onstage reads up to {SEEDS_FORMAT}. "
            "Upgrade Onstage"
        )

    def write(self, record: SeedsRecord) -> None:
        write_atomically(self.record, f"{record.model_dump_json(indent=2)}\n".encode())

    def refuse_as_one_run(self) -> None:
        """For what takes a single run."""
        if self.exists:
            example = self.run(min(self.read().seeds, default=0)).path
            raise InputError(f"{self.path} holds several seeds. Name one, such as {example}")
