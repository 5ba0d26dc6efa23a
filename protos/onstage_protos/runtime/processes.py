"""Child processes that are sized to the machine and never outlive their parent.

A child is always a fresh interpreter, since a fork after gRPC, torch or JAX has started can
deadlock. Its standard input is a pipe that carries one line of JSON and then stays open: the pipe
closes however the parent ends, and `adopt` makes that the end of the child.

This file also runs under Reverb's interpreter, so it imports only the standard library.
"""

import contextlib
import ctypes
import functools
import gc
import json
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TRIM_SECONDS = 7.0
GENTLE_SECONDS = 3.0


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, within its affinity, its container and its Slurm job."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Slurm confines a job to its cores only where it is set up to.
    allocated = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    if allocated.isdecimal():
        cores = min(cores or 1, int(allocated))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No such cgroup, or the quota is "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def thread_limits(threads: int) -> dict[str, str]:
    """Environment variables that stop numerical libraries from starting a thread per core."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def reuse_freed_memory() -> None:
    """Has glibc keep up to 256 MiB of freed memory, in place of handing it back to the kernel.

    Otherwise every batch's arrays are faulted in anew, which can take a quarter of the time.
    """
    with contextlib.suppress(AttributeError):  # Another C library.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


@functools.cache
def keep_memory_flat() -> None:
    """For a server, before its threads start: one heap for them all, trimmed now and then.

    With a heap for each thread, and each at its own high-water mark, memory creeps up for hours.
    """
    reuse_freed_memory()
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        return
    libc.mallopt(_M_ARENA_MAX, 1)

    def trim() -> None:
        while True:
            time.sleep(_TRIM_SECONDS)
            libc.malloc_trim(0)

    threading.Thread(target=trim, daemon=True).start()


@contextlib.contextmanager
def importing_quickly() -> Iterator[None]:
    """Otherwise a quarter of torch's import goes to looking for garbage."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.freeze()  # With the next line, this makes all objects old without a look at them.
            gc.unfreeze()
            gc.enable()


def _schedule(thread: threading.Thread, policy: int, priority: int) -> None:
    if thread.is_alive():  # A dead thread's id may have been reused.
        with contextlib.suppress(ProcessLookupError):
            os.sched_setscheduler(thread.native_id or 0, policy, os.sched_param(priority))


def raise_thread_priority(main: int = 2) -> None:
    """Gives this process's threads real-time priority, and the main thread the priority `main`.

    Threads and processes that the main or calling thread starts later do not inherit it. Those that
    other threads start do: gRPC starts threads for calls, and at normal priority such a thread
    could be preempted while it holds the GIL.

    Raises OSError unless it has Linux, and root or a `ulimit -r` of 2 or more.
    """
    if not hasattr(os, "SCHED_RESET_ON_FORK"):
        raise OSError
    for thread in threading.enumerate():
        is_main = thread is threading.main_thread()
        policy = os.SCHED_RR
        if is_main or thread is threading.current_thread():
            policy |= os.SCHED_RESET_ON_FORK
        _schedule(thread, policy, main if is_main else 1)


@contextlib.contextmanager
def real_time_priority(main: int = 2) -> Iterator[bool]:
    """As `raise_thread_priority`, within the block. Yields whether that was allowed."""
    allowed = False
    with contextlib.suppress(OSError):
        raise_thread_priority(main)
        allowed = True
    try:
        yield allowed
    finally:
        if allowed:
            for thread in threading.enumerate():
                _schedule(thread, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, 0)


def spawn(
    command: Sequence[str], arguments: Mapping[str, Any], env: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Starts a child in a process group of its own, so that Ctrl-C reaches only the parent."""
    group = None if options.get("start_new_session") else 0
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, env={**os.environ, **env}, process_group=group, **options
    )
    assert child.stdin is not None
    with contextlib.suppress(BrokenPipeError):  # It died at once; its watcher reports that.
        child.stdin.write(json.dumps(arguments).encode() + b"\n")
        child.stdin.flush()
    return child


def adopt(gently: bool = False) -> dict[str, Any]:
    """Call in a child of `spawn`. Returns its arguments. Its group now dies with the parent.

    Args:
        gently: sends SIGTERM first, and SIGKILL only a few seconds later.
    """
    import fcntl  # Windows has none, and imports this file.

    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    arguments = json.loads(pipe.readline())
    if hasattr(fcntl, "F_SETSIG"):
        # Have the kernel do it, which works even while native code hangs with the GIL held.
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGTERM if gently else signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)

    def die_with_parent() -> None:
        while os.read(pipe.fileno(), 1):
            pass
        if gently:
            os.killpg(os.getpid(), signal.SIGTERM)
            time.sleep(GENTLE_SECONDS)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=die_with_parent, daemon=True).start()
    return arguments


def reap(child: subprocess.Popen[bytes], grace: float = 0.0) -> None:
    """Gives a child `grace` seconds to exit, then kills it and all that it started."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(grace)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    for pipe in (child.stdin, child.stdout):
        if pipe is not None:
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
