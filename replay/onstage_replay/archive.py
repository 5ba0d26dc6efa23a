"""A table's snippets on disk. Each save adds a file, with what has come since the last."""

import contextlib
import errno
import json
import logging
import shutil
import threading
import zlib
from collections import Counter, deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from onstage_protos.data import frames, tensor_file
from onstage_protos.data.snippets import (
    Snippets,
    conform,
    from_tensors,
    note_spools,
    to_columns,
    to_tensors,
    upgrade_format_1,
)
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.atomic import remove_leftovers, write_atomically
from onstage_protos.runtime.errors import UNREADABLE, InputError

log = logging.getLogger("onstage.replay")

REPLAY_FORMAT = 2

_NUMBERED = f"{'[0-9]' * 9}.safetensors"
_SPARE_BYTES, _SPARE_SHARE = 1 << 30, 0.02
"""The smaller of these is left free on the disk, for checkpoints."""
_FILE_BYTES = 64 << 20
"""A larger save is split into several files, since each is copied in memory as it is written."""


class Archive:
    """Keeps at least the newest `size` snippets. Safe to share between threads.

    Images are kept packed, and are read back packed.

    Files of another task or snippet length are moved to a subfolder, and moved back by a run that
    has those settings again.

    Attributes:
        spools: for each device's spool, the number below which its snippets are on disk.
        unsaved_bytes: the memory that the snippets which wait for `save` take.

    Args:
        task: identifies the env's settings.
        stop: cuts `read` short when set.
        former_tasks: earlier identifiers of the same task, which its files may still carry.
    """

    def __init__(
        self,
        folder: Path,
        size: int,
        spec: EnvSpec,
        dtype: np.dtype[Any],
        task: str = "",
        stop: threading.Event | None = None,
        former_tasks: Collection[str] = (),
    ) -> None:
        self._spec, self._former_tasks = spec, former_tasks
        self._stop = stop or threading.Event()
        self._folder, self._size, self.dtype, self._task = folder, size, dtype, task
        self.spools: dict[int, int] = {}
        self._files: dict[Path, int] = {}
        self._unsaved: deque[Snippets] = deque()
        self._unsaved_count = self.unsaved_bytes = 0
        self._lock = threading.Lock()

    def read(self) -> Iterator[Snippets]:
        """All that it has for this task, saved or not, oldest first."""
        remove_leftovers(self._folder)
        self._bring_back()
        steps_aside = Counter[Path]()
        for path in sorted(self._folder.glob(_NUMBERED)):
            if self._stop.is_set():
                return
            try:
                task, columns = _read(path, self._spec)
            except tensor_file.DamagedError as error:
                log.warning("%s. The steps in that file are left out of replay.", error)
                path.replace(path.with_suffix(".damaged"))
                self._files.pop(path, None)
                continue
            if task != self._task and task in self._former_tasks:
                task = self._task
                with contextlib.suppress(OSError):  # A full disk must not stop the run.
                    self._write(path, columns)
            length = columns["valid"].shape[1]
            snippets = self._conform(columns) if task == self._task else None
            if snippets is not None:
                self._files[path] = len(snippets)
                note_spools(snippets, self.spools)
                yield snippets
            elif task == self._task and np.any(columns.get("spool", 0)):
                raise InputError(
                    f"the devices' steps in {self._folder} don't fit this run. They were saved in "
                    f"snippets of {length} steps, and either algo.snippet_length or the env's "
                    "spaces have changed. Undo the change, or move the files away"
                )
            else:
                aside = self._aside(task, length)
                aside.mkdir(exist_ok=True)
                path.replace(aside / path.name)
                steps_aside[aside] += int(columns["valid"].sum())
        for aside, steps in steps_aside.items():
            log.warning(
                "%s steps of replay were recorded with other env settings or another "
                "algo.snippet_length, so they are not trained on. They are kept in %s.",
                f"{steps:,}",
                aside,
            )
        with self._lock:
            unsaved = list(self._unsaved)
        yield from unsaved

    def reread(self) -> Iterator[Snippets]:
        """The files that it has now, each read when it is asked for, unless it is gone by then."""
        return self._read_each(list(self._files))

    def _read_each(self, paths: list[Path]) -> Iterator[Snippets]:
        for path in paths:
            if path in self._files:
                _, columns = _read(path, self._spec)
                if (snippets := self._conform(columns)) is not None:
                    yield snippets

    def _conform(self, columns: tensor_file.Tensors) -> Snippets | None:
        """A file's columns as the run's snippets, packed. None if they have other shapes."""
        if not any(column.dtype.hasobject for column in columns.values()):
            snippets = conform(columns, self.dtype)
            return None if snippets is None else frames.pack(snippets)
        snippets = conform(columns, frames.packed_dtype(self.dtype))
        if snippets is None:
            return None
        for name in frames.image_columns(self.dtype):
            if not columns[name].dtype.hasobject:
                return None
            if frames.shape_of(columns[name][0]) != self.dtype[name].shape:
                return None
        return snippets

    def _aside(self, task: object, length: int) -> Path:
        return self._folder / f"set-aside-{zlib.crc32(json.dumps([task, length]).encode()):08x}"

    def _bring_back(self) -> None:
        aside = self._aside(self._task, self.dtype["valid"].shape[0])
        for path in list(aside.glob(_NUMBERED)):
            path.replace(self._folder / path.name)
        if aside.is_dir() and not any(aside.iterdir()):
            aside.rmdir()

    def _write(self, path: Path, columns: tensor_file.Tensors) -> None:
        description, tensors = {"task": self._task}, to_tensors(columns)
        write_atomically(path, tensor_file.dumps("replay", REPLAY_FORMAT, description, tensors))

    def add(self, snippets: Snippets) -> None:
        snippets = frames.pack(snippets)
        with self._lock:
            self._unsaved.append(snippets)
            self._unsaved_count += len(snippets)
            self.unsaved_bytes += frames.size_of(snippets)
            while self._unsaved_count - len(self._unsaved[0]) >= self._size:
                self._forget_oldest_unsaved()

    def _forget_oldest_unsaved(self) -> None:
        oldest = self._unsaved.popleft()
        self._unsaved_count -= len(oldest)
        self.unsaved_bytes -= frames.size_of(oldest)

    def clear(self) -> None:
        with self._lock:
            self._unsaved, self._unsaved_count, self.unsaved_bytes = deque(), 0, 0
        while self._files:
            self._files.popitem()[0].unlink(missing_ok=True)

    def save(self) -> None:
        """Writes the unsaved snippets. On a full disk it raises OSError, and keeps them."""
        with self._lock:
            parts = list(self._unsaved)
        for group in _by_file(parts):
            self._save_file(group)

    def _save_file(self, parts: list[Snippets]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(self._folder)
        spare = min(_SPARE_BYTES, _SPARE_SHARE * disk.total)
        if disk.total and disk.free - sum(map(frames.size_of, parts)) < spare:
            raise OSError(errno.ENOSPC, "it would leave too little of the disk for checkpoints")
        snippets = np.concatenate(parts, dtype=frames.packed_dtype(self.dtype))
        columns = to_columns(snippets)
        # Files that were set aside keep their numbers, so that they can be moved back.
        taken = [*self._folder.glob(_NUMBERED), *self._folder.glob(f"set-aside-*/{_NUMBERED}")]
        number = max((int(path.stem) for path in taken), default=0) + 1
        path = self._folder / f"{number:09d}.safetensors"
        self._write(path, columns)
        self._files[path] = len(snippets)
        note_spools(snippets, self.spools)
        with self._lock:
            saved = set(map(id, parts))
            while self._unsaved and id(self._unsaved[0]) in saved:
                self._forget_oldest_unsaved()
        self._delete_old_files()

    def _delete_old_files(self) -> None:
        """Deletes the oldest files, as long as the others hold `size` snippets."""
        remaining = sum(self._files.values())
        for old, count in list(self._files.items()):
            remaining -= count
            if remaining < self._size:
                break
            old.unlink(missing_ok=True)
            del self._files[old]


def _by_file(parts: list[Snippets]) -> Iterator[list[Snippets]]:
    group, size = [], 0
    for part in parts:
        group.append(part)
        size += frames.size_of(part)
        if size >= _FILE_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _read(path: Path, spec: EnvSpec) -> tuple[object, tensor_file.Tensors]:
    """A file's task and columns."""
    description, tensors = tensor_file.read(path, {"replay": REPLAY_FORMAT})
    try:
        columns = from_tensors(tensors)
    except UNREADABLE:
        raise tensor_file.DamagedError(f"{path} has frames that can't be unpacked") from None
    if "valid" not in columns or columns["valid"].ndim != 2:
        raise tensor_file.DamagedError(f"{path} holds no snippets")
    if description["format"] == 1:
        columns = upgrade_format_1(columns, spec)
    return description.get("task"), columns
