"""Paths: the ones that users give, and where Onstage keeps what it can make again."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "onstage"


def user_path(path: PathLike) -> Path:
    """Expands `~`, and like a shell leaves it alone where it names no one."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
