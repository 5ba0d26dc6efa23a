"""Compiles the game's kernels with numba, once per machine."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from onstage_protos.runtime.folders import cache_folder

F = TypeVar("F", bound=Callable[..., Any])

# numba notices a change only to a function's own file, and these call each other across files.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_CACHE = cache_folder() / "kernels" / f"{zlib.crc32(_SOURCES):08x}"


def compiled(function: F) -> F:
    config: Any = numba.config
    users_cache_dir, config.CACHE_DIR = config.CACHE_DIR, str(_CACHE)
    try:
        return cast(F, numba.njit(cache=True, error_model="numpy")(function))
    finally:
        config.CACHE_DIR = users_cache_dir
