"""Writing a file so that a crash or a full disk leaves the old one whole."""

import os
import shutil
import tempfile
from pathlib import Path

_PARTIAL_SUFFIX = ".partial"
_PARTIAL_PREFIX = ".onstage-"


def write_atomically(path: Path, data: bytes, private: bool = False) -> None:
    # A scratch folder, since a file made in one gets the usual permissions and a scratch file's
    # are 0600.
    with tempfile.TemporaryDirectory(_PARTIAL_SUFFIX, _PARTIAL_PREFIX, path.parent) as scratch:
        partial = Path(scratch, "data")
        with partial.open("wb") as file:
            if private:
                partial.chmod(0o600)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # The rename must reach the disk before older files are pruned.
    finally:
        os.close(folder)


def remove_leftovers(folder: Path) -> None:
    """Deletes what a killed `write_atomically` left. Nothing else may be writing to `folder`."""
    for leftover in folder.glob(f"{_PARTIAL_PREFIX}*{_PARTIAL_SUFFIX}"):
        shutil.rmtree(leftover, ignore_errors=True)


def append_line(path: Path, line: str) -> None:
    with path.open("a+b", buffering=0) as file:
        end = file.tell()
        data = line.encode() + b"\n"
        if end > 0 and os.pread(file.fileno(), 1, end - 1) != b"\n":
            data = b"\n" + data  # A crash cut the last line short.
        if file.write(data) != len(data):
            file.truncate(end)  # Half a line would break every reader of the file.
            raise OSError(0, "the disk is full")
