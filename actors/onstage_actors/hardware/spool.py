"""A device's on-disk queue of snippets. They stay until the run saves them, or as a recording."""

import logging
import math
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onstage_actors.hardware.spool_files import Spooled, has_columns, read_spooled
from onstage_envs.realtime.switches import lock
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import DamagedError
from onstage_protos.runtime.atomic import remove_leftovers, write_atomically
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.device")

_NAME = re.compile(r"([0-9a-f]{16})-([0-9]{12})\.(safetensors|damaged)")
_BLOCK_BYTES = 4096


class _File(NamedTuple):
    path: Path
    end: int
    """The number after its last snippet's."""
    size: int


def _on_disk(size: int) -> int:
    return math.ceil(size / _BLOCK_BYTES) * _BLOCK_BYTES


def _files_by_spool(folder: Path) -> dict[int, list[_File]]:
    """Each spool's files, oldest first. Files that were set aside as damaged are included."""
    spools = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if match := _NAME.fullmatch(path.name):
            size = _on_disk(path.stat().st_size)
            spools[int(match[1], 16)].append(_File(path, int(match[2]), size))
    return spools


def _is_set_aside(file: _File) -> bool:
    return file.path.suffix == ".damaged"


def _set_aside(file: _File, error: DamagedError) -> None:
    log.warning("%s. Its steps are lost.", error)
    file.path.replace(file.path.with_suffix(".damaged"))


def owners(folder: Path) -> dict[int, str | None]:
    """Maps each spool in a folder to its run's id, as its newest undamaged file gives it."""
    runs = {}
    for identity, files in _files_by_spool(folder).items():
        for file in reversed(files):
            if _is_set_aside(file):
                continue
            try:
                runs[identity] = read_spooled(file.path).run
                break
            except DamagedError as error:
                _set_aside(file, error)
    return runs


class Spool:
    """One run's snippets in a folder. It leaves other runs' files there as they are.

    Snippets are numbered, and the numbers continue after a restart. Thread-safe, except `add`.

    Args:
        run: the run's id, or None for a recording.
        adopt: whether the run takes over a spool that names no run.

    Attributes:
        identity: a random id. A learner recognizes a resent snippet by this and its number.
        size: bytes on disk.
        other_runs: how many spools of other runs are in the folder.
    """

    def __init__(
        self, folder: Path, megabytes: float, run: str | None = None, adopt: bool = False
    ) -> None:
        self.folder, self.limit, self._run = folder, megabytes * 1e6, run
        self._lock = threading.Lock()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._folder_lock = lock(folder / ".lock", f"the folder {folder}")
            try:
                remove_leftovers(folder)
                self._open_existing(adopt)
            except BaseException:
                self.close()
                raise
        except OSError as error:
            raise InputError(f"can't use the folder {folder}: {error.strerror}") from None

    def _open_existing(self, adopt: bool) -> None:
        runs = owners(self.folder)
        if self._run is not None and None in runs.values() and not adopt:
            raise InputError(
                f"{self.folder} holds steps that are not marked with a run's id. To give them to "
                "this run, add device.adopt_spool=true. To leave them, choose another device.spool"
            )
        own = [identity for identity, run in runs.items() if run in (self._run, None)]
        if len(own) > 1:
            raise InputError(
                f"{self.folder} holds the files of several spools. Move each spool's files, which "
                "share a name prefix, to a separate folder"
            )
        self.identity = own[0] if own else 1 + secrets.randbits(63)
        self.other_runs = len(runs) - len(own)
        files = _files_by_spool(self.folder).get(self.identity, [])
        self._next = max((file.end for file in files), default=0)
        self._files = [file for file in files if not _is_set_aside(file)]
        self.size = sum(file.size for file in self._files)
        if adopt and None in runs.values():
            log.info("This run takes over the %d files in %s.", len(self._files), self.folder)

    def require_fit(self, spec: EnvSpec, dtype: np.dtype[Any]) -> None:
        for theirs, snippets, _ in self.read():
            if not (theirs.fits(spec) and has_columns(snippets, dtype)):
                raise InputError(
                    f"{self.folder} holds snippets of {snippets['valid'].shape[1]} steps, with "
                    f"{theirs}, but the new snippets have {dtype['valid'].shape[0]} steps, with "
                    f"{spec}. Move the folder elsewhere. You can still use it as algo.demos"
                )
            return

    def add(self, spec: EnvSpec, snippets: Snippets) -> None:
        """Writes one file. Call it from one thread only. After an OSError nothing has changed."""
        end = self._next + len(snippets)
        snippets["spool"], snippets["spool_number"] = self.identity, range(self._next, end)
        path = self.folder / f"{self.identity:016x}-{end:012d}.safetensors"
        data = Spooled(spec, snippets, self._run).to_bytes()
        write_atomically(path, data)
        # Under one lock, or a reader could see the new `end` without its file, and skip the file.
        with self._lock:
            self._files.append(_File(path, end, _on_disk(len(data))))
            self.size += self._files[-1].size
            self._next = end

    def read(self, first: int = 0) -> Iterator[Spooled]:
        """The files that hold snippet number `first` and later. Damaged files are set aside."""
        with self._lock:
            files = [file for file in self._files if file.end > first]
        for file in files:
            try:
                yield read_spooled(file.path)
            except InputError as error:
                if file.path.exists():
                    if not isinstance(error, DamagedError):
                        raise
                    _set_aside(file, error)
                self._delete([file])

    def release(self, below: int) -> None:
        """Deletes the files whose snippets all have numbers less than `below`."""
        with self._lock:
            files = [file for file in self._files if file.end <= below]
        self._delete(files)

    def _delete(self, files: list[_File]) -> None:
        for file in files:
            file.path.unlink(missing_ok=True)
        with self._lock:
            gone = set(files)
            self._files = [file for file in self._files if file not in gone]
            self.size = sum(file.size for file in self._files)

    @property
    def end(self) -> int:
        """The number that the next snippet will get."""
        return self._next

    def close(self) -> None:
        self._folder_lock.close()
