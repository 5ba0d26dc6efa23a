"""Starts an emulated rig for one actor."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from onstage_protos.runtime import processes
from onstage_protos.runtime.errors import OnstageError


@contextlib.contextmanager
def emulating(plant: str) -> Iterator[str]:
    """Runs the rig in a child process, and yields its port."""
    command = [sys.executable, "-P", "-m", "onstage_envs.tasks.rig"]
    limits = processes.thread_limits(1)
    rig = processes.spawn(command, {"plant": plant}, limits, stdout=subprocess.PIPE)
    try:
        assert rig.stdout is not None
        if not (port := rig.stdout.readline().decode().strip()):
            raise OnstageError(f"the {plant} rig did not start")
        yield port
    finally:
        processes.reap(rig)
