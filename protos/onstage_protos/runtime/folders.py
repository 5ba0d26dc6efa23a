"""Paths: the ones that users give, and where Onstage keeps what it can make again."""

import os
from pathlib import Path

import platformdirs

from onstage_protos.runtime.errors import InputError

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    return platformdirs.user_cache_path("onstage").absolute()


def state_folder() -> Path:
    """For what belongs to no run, and can't be made again."""
    return platformdirs.user_state_path("onstage").absolute()


def user_path(path: PathLike) -> Path:
    """Expands `~`, and like a shell leaves it alone where it names no one."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def require_writable(path: Path, what: str, suffixes: list[str]) -> Path:
    """For a file that takes a while to make."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"can't write {path}: {what}'s name ends in {', '.join(suffixes)}")
    existed = path.exists()
    try:
        path.open("ab").close()
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
    if not existed:
        path.unlink()
    return path
