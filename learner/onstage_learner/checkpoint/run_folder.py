"""The run folder: its layout, its lock, and the record of each start."""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from onstage_protos.runtime.atomic import remove_leftovers, write_atomically
from onstage_protos.runtime.errors import UNREADABLE, InputError

RUN_FORMAT = 2


class RunFolder:
    """The paths in a run folder. Making this object changes nothing on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.policy = path / "policy.safetensors"
        self.starting_checkpoint = path / "starting-checkpoint.safetensors"
        self.checkpoints = path / "checkpoints"
        self.replay = path / "replay"
        self.members = path / "members"
        self.spool = path / "spool"
        self.device_limits = path / "device-limits.json"
        self.tensorboard = path / "tensorboard"
        self.logs = path / "logs"
        self.secrets = path / "secrets"
        self._own_files = self.config, self.metrics, self.device_limits, self.starting_checkpoint
        self._lock: int | None = None
        self._made: list[Path] = []
        self._was_unused = False

    @classmethod
    def around(cls, path: Path) -> "RunFolder":
        """The folder itself, or the one that a policy or checkpoint file belongs to."""
        if not path.is_file():
            return cls(path)
        home = path.absolute().parent
        return cls(home.parent if home.name == "checkpoints" else home)

    @property
    def has_results(self) -> bool:
        """Whether anything learned is here, readable or not."""
        places = ("checkpoints/*.safetensors", "members/*/checkpoints/*.safetensors")
        return self.policy.exists() or any(any(self.path.glob(place)) for place in places)

    @property
    def has_something_to_lose(self) -> bool:
        """Whether it holds results, a device's limits, or a starting checkpoint."""
        names = (self.device_limits.name, self.starting_checkpoint.name)
        homes = (self.path, *self.members.glob("*"))
        return self.has_results or any((home / name).exists() for home in homes for name in names)

    @property
    def holds_a_run(self) -> bool:
        """Whether a run has been started here, though it may not have saved anything yet."""
        return self.record.exists() or self.has_results

    def owns(self, file: Path) -> bool:
        """Whether `file` is the config.yaml of a run, or of a population's entries."""
        of_entries = (self.path / "lineage.jsonl").exists()
        return file.name == self.config.name and (self.holds_a_run or of_entries)

    def read_record(self) -> dict[str, Any]:
        """run.json: the format, the run's id and preset, its starts, and the addresses last served.

        Format 1 has no id and no preset. The next start adds them.
        """
        try:
            record = json.loads(self.record.read_bytes())
            version, record["starts"] = int(record["format"]), int(record["starts"])
        except FileNotFoundError:
            return {"format": RUN_FORMAT, "starts": 0}
        except UNREADABLE:
            raise InputError(
                f"{self.record} is damaged, or is not Onstage's. Delete the file to continue"
            ) from None
        if version > RUN_FORMAT:
            raise InputError(
                f"{self.path} has format {version}, and this Onstage reads up to {RUN_FORMAT}. "
                "Upgrade Onstage"
            )
        return record

    def write_record(self, **changes: Any) -> None:
        text = json.dumps(self.read_record() | changes | {"format": RUN_FORMAT}, indent=2)
        write_atomically(self.record, f"{text}\n".encode())

    def claim(self) -> None:
        """Makes the folder if need be, and locks it until `release` or this process's end."""
        import fcntl  # Windows has none, and reads run folders.

        try:
            self._made = [path for path in (self.path, *self.path.parents) if not path.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not self.holds_a_run:
                for file in self._own_files:
                    if file.exists():
                        raise InputError(
                            f"{self.path} is not a run folder, and a run would write to its "
                            f"{file.name}. Choose another --run-dir"
                        )
                self._was_unused = True
            for folder in (self.path, self.checkpoints):
                remove_leftovers(folder)
        except BlockingIOError:
            self._made = []
            raise InputError(
                f"another learner is using the run folder {self.path}. Stop that learner, or "
                "choose another --run-dir"
            ) from None
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"can't use {self.path} as a run folder: {reason}") from None

    def lay_out(self) -> None:
        for folder in (self.checkpoints, self.tensorboard, self.logs):
            folder.mkdir(exist_ok=True)

    def disown(self) -> None:
        """Undoes a first start in which nothing was learned, so that its settings don't stick."""
        if not self._was_unused or self.has_results:
            return
        for file in (self.record, *self._own_files):
            file.unlink(missing_ok=True)
        if self.path in self._made:
            for folder in (self.checkpoints, self.tensorboard, self.logs, self.secrets):
                shutil.rmtree(folder, ignore_errors=True)

    def release(self) -> None:
        """Unlocks the folder, and removes the folders that `claim` made if they are empty."""
        with contextlib.suppress(OSError):
            for folder in self._made:
                folder.rmdir()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
