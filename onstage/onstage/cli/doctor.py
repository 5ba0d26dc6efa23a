"""`onstage doctor`: tries each part on this machine, and says what to do about those that fail."""

import importlib.metadata
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from onstage_envs.registry import parse_env
from onstage_protos.runtime.errors import OnstageError, require_extra
from onstage_protos.runtime.processes import available_cores

version = importlib.metadata.version


class _Absent(Exception):
    """A part that only some users need."""


def _optional(extra: str, purpose: str, *modules: str) -> None:
    try:
        require_extra(extra, purpose, *modules)
    except OnstageError as error:
        raise _Absent(str(error)) from None


def _machine() -> str:
    return (
        f"onstage {version('onstage')}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}, {available_cores()} cores"
    )


def _physics() -> str:
    env = parse_env({"id": "halfcheetah", "backend": "cpu"}).build(32)
    env.reset(0)
    actions = np.random.default_rng(0).uniform(-1, 1, (100, env.count, 6))
    began = time.perf_counter()
    for action in actions:
        env.step(action)
    rate = len(actions) * env.count / (time.perf_counter() - began)
    return f"MuJoCo {version('mujoco')}, {rate:,.0f} HalfCheetah steps/s on one core"


def _learner() -> str:
    _optional("learner", "Training", "torch")
    from onstage_learner.training.torch_device import choose_device

    return f"torch {version('torch')} on {choose_device('auto')}"


def _reverb() -> str:
    _optional("learner", "Training", "grpc_health")
    from onstage_replay.reverb.environment import find_python, reverb_runs_here
    from onstage_replay.store import Store
    from onstage_replay.tables import Table

    if not reverb_runs_here():
        raise _Absent("Reverb runs only on x86-64 Linux, so here the learner holds replay itself")
    if (python := find_python()) is None:
        raise _Absent("not set up yet. The first training run sets it up")
    sent = np.ones(1, [("x", "f4")])
    with tempfile.TemporaryDirectory() as folder:
        store = Store([Table.queue("doctor", 1)], Path(folder, "reverb.log"))
        try:
            store.insert("doctor", sent).result(10)
            if store.sample("doctor", 1, sent.dtype, 10).tobytes() != sent.tobytes():
                raise OnstageError("Reverb did not give back what it was sent")
        finally:
            store.close()
    return f"stored and sampled an item, under {python}"


def _in_a_child(code: str) -> str:
    """For libraries that may crash the process, or that must be set up before MuJoCo loads."""
    env = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # A run may be using the GPU.
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise _Absent(done.stderr.strip().rpartition("\n")[2] or "it crashed")
    return done.stdout.strip()


def _mjx() -> str:
    _optional("mjx", "env.backend=mjx", "jax", "mujoco.mjx")
    return f"JAX {version('jax')} on {_in_a_child('import jax; print(jax.default_backend())')}"


def _dash() -> str:
    _optional("dash", "The game", "numba")
    _in_a_child("import onstage; onstage.gymnasium_env('dash', level='three-spikes').reset()")
    return f"numba {version('numba')} compiles the game"


def _video() -> str:
    _optional("video", "--video", "imageio_ffmpeg")
    _in_a_child(
        "import onstage; env = onstage.gymnasium_env('hopper', 'rgb_array');"
        "env.reset(); env.render(); env.close()"
    )
    return "MuJoCo can draw"


_CHECKS: dict[str, Callable[[], str]] = {
    "machine": _machine,
    "physics": _physics,
    "learner": _learner,
    "reverb": _reverb,
    "mjx": _mjx,
    "dash": _dash,
    "video": _video,
}


def examine() -> bool:
    """Prints a line per part. Returns False if one that is installed does not work."""
    healthy = True
    for name, check in _CHECKS.items():
        try:
            verdict, detail = "ok", check()
        except _Absent as absent:
            verdict, detail = "absent", str(absent)
        except Exception as error:
            verdict, detail, healthy = "FAILED", str(error) or repr(error), False
        print(f"{name:<8} {verdict:<7} {detail}", flush=True)
    return healthy
