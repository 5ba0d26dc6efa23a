"""Reverb's own Python environment, set up on first use.

dm-reverb needs Python 3.11 at most and TensorFlow 2.15, which would hold back every other
package. So it is treated as a database, and kept out of Onstage's environment.
"""

import logging
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from onstage_protos.runtime.errors import InputError, OnstageError, require_extra
from onstage_protos.runtime.file_lock import file_lock
from onstage_protos.runtime.folders import cache_folder

log = logging.getLogger("onstage.replay")

REQUIREMENTS = ("dm-reverb==0.14.0", "tensorflow-cpu==2.15.1")


def _folder() -> Path:
    return cache_folder() / "reverb-0.14.0"


def find_python() -> Path | None:
    """An interpreter that has Reverb, if one is ready."""
    if named := os.environ.get("ONSTAGE_REVERB_PYTHON"):
        if not (found := shutil.which(named)):
            raise InputError(f"ONSTAGE_REVERB_PYTHON is '{named}', which is not a program")
        return Path(found).absolute()
    python = _folder() / "bin" / "python"
    return python if (_folder() / "ready").exists() and python.exists() else None


def reverb_runs_here() -> bool:
    is_usual = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    return is_usual or "ONSTAGE_REVERB_PYTHON" in os.environ


def uses_embedded_tables(replay: str = "auto") -> bool:
    """What the setting `run.replay` comes to on this machine."""
    if replay == "reverb" and not reverb_runs_here():
        raise InputError(
            "Reverb runs only on x86-64 Linux. Set run.replay=auto to train without it"
        )
    return replay == "embedded" or not reverb_runs_here()


def ensure_python() -> Path:
    """As `find_python`, but installs the environment when there is none."""
    if python := find_python():
        return python
    require_extra("replay", "Setting up Reverb", "uv")
    try:
        # Another first run may be at it already.
        with file_lock(cache_folder() / "reverb.lock") as lock:
            return find_python() or _install(lock)
    except OSError as error:
        raise OnstageError(
            f"can't set Reverb up in {cache_folder()}: {error.strerror}. "
            "Set XDG_CACHE_HOME to use another folder"
        ) from None


def _install(lock: int) -> Path:
    folder = _folder()
    python = folder / "bin" / "python"
    log.info("Setting up Reverb in %s. This happens once, and downloads about 300 MB.", folder)
    shutil.rmtree(folder, ignore_errors=True)  # What an interrupted attempt left.
    base = sys.executable if sys.version_info[:2] == (3, 11) else "3.11"
    for step in (
        ["venv", "--no-project", "--python", base, str(folder)],
        ["pip", "install", "--python", str(python), *REQUIREMENTS],
    ):
        done = subprocess.run(
            [sys.executable, "-m", "uv", *step],
            cwd=folder.parent,
            # Version limits meant for Onstage's own environment don't hold in this one.
            env={k: v for k, v in os.environ.items() if k not in ("UV_CONSTRAINT", "UV_OVERRIDE")},
            capture_output=True,
            text=True,
            pass_fds=[lock],  # Should this process be killed, uv keeps the lock until it ends.
        )
        if done.returncode:
            raise OnstageError(
                f"could not set Reverb up:\n{done.stderr.strip()[-2000:]}\nOffline, point "
                f"ONSTAGE_REVERB_PYTHON at a Python 3.11 that has {' and '.join(REQUIREMENTS)}"
            )
    (folder / "ready").touch()
    log.info("Reverb is ready.")
    return python


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        if reverb_runs_here():
            ensure_python()
    except OnstageError as failure:
        sys.exit(f"error: {failure}")
