"""Whether JAX can compute on an NVIDIA GPU here."""

import functools
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # The second is WSL2's.
_PROBE = "import jax; print(jax.numpy.ones(2).sum().block_until_ready().device.platform)"
_PROBE_SECONDS = 120


@functools.cache
def jax_has_gpu() -> bool:
    """Where there is a driver and JAX's CUDA plugin, a child process tries the GPU.

    With a driver that is too old, or a card that is hidden, JAX quietly computes on the CPU. Only
    trying shows that, and in this process it would leave JAX holding memory on the card.
    """
    if not any(path.exists() for path in _DRIVER_FILES):
        return False
    plugins = importlib.metadata.entry_points(group="jax_plugins")
    if not any("cuda" in plugin.name for plugin in plugins):
        return False
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            capture_output=True,
            text=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False
    return probe.stdout.split()[-1:] == ["gpu"]
