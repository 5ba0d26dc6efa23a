"""Paths that users give, and Onstage's cache and state folders."""

import os
from pathlib import Path

import platformdirs

from onstage_protos.runtime.errors import InputError

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    return platformdirs.user_cache_path("onstage").absolute()


def state_folder() -> Path:
    """For files that belong to no run and, unlike the cache, must not be lost."""
    return platformdirs.user_state_path("onstage").absolute()


def user_path(path: PathLike) -> Path:
    """Expands `~`. Like a shell, it leaves `~name` as it is if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def require_writable(path: Path, what: str, suffixes: list[str]) -> Path:
    """Checks an output file's suffix and permissions, before any time is spent on its content."""
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"can't write {path}: {what}'s name must end in one of: {', '.join(suffixes)}"
        )
    existed = path.exists()
    try:
        path.open("ab").close()
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
    if not existed:
        path.unlink()
    return path
