"""The NVIDIA GPUs that JAX can compute on here."""

import functools
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # The second is WSL2's.
_PROBE = (
    "import jax; device = jax.numpy.ones(2).sum().block_until_ready().device;"
    "print(jax.local_device_count(), device.platform)"
)
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PROBE_SECONDS = 120


def jax_has_gpu() -> bool:
    return _count_gpus() > 0


def jax_gpus() -> list[str]:
    """Their names, as CUDA_VISIBLE_DEVICES takes them."""
    count, visible = _count_gpus(), os.environ.get(_VISIBLE)
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def keep_to_one_gpu(index: int) -> None:
    """Hides all GPUs but the `index`th, counting round. Call it before JAX computes."""
    if len(gpus := jax_gpus()) > 1:
        os.environ[_VISIBLE] = gpus[index % len(gpus)]


@functools.cache
def _count_gpus() -> int:
    """Where there is a driver and JAX's CUDA plugin, a child process tries the GPU.

    With a driver that is too old, or a card that is hidden, JAX quietly computes on the CPU. Only
    trying shows that, and in this process it would leave JAX holding memory on the card.
    """
    if not any(path.exists() for path in _DRIVER_FILES):
        return 0
    plugins = importlib.metadata.entry_points(group="jax_plugins")
    if not any("cuda" in plugin.name for plugin in plugins):
        return 0
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            capture_output=True,
            text=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return 0
    words = probe.stdout.split()
    return int(words[-2]) if words[-1:] == ["gpu"] else 0
