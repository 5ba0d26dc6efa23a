"""A child process that runs envs: how it starts, and how its parent learns why it ended.

The child writes any fatal error to the descriptor `report`, and so do its watchdog and a crash.
"""

import _thread
import contextlib
import faulthandler
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from onstage_actors.process.watchdog import HUNG
from onstage_protos.runtime import processes
from onstage_protos.runtime.errors import InputError, OnstageError

_REPORT_LIMIT = 8000
_REPEAT_SECONDS = 0.25


def start_child(
    module: str,
    arguments: Mapping[str, Any],
    report: int,
    threads: int,
    niceness: int,
    log_file: Path | None,
    descriptors: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Runs a module that calls `run_child`. With no `log_file` it shares this process's output."""
    common = {
        "report": report,
        "niceness": niceness,
        # So that the user's code is found, and reads the same arguments, as in this process.
        "argv": sys.argv,
        "path": [str(entry) for entry in sys.path],
    }
    with contextlib.ExitStack() as stack:
        output = None
        if log_file:
            with contextlib.suppress(OSError):  # A full disk must not stop it.
                output = stack.enter_context(log_file.open("ab"))
        return processes.spawn(
            [sys.executable, "-u", "-P", "-m", module],
            {**arguments, **common},
            processes.thread_limits(threads),
            pass_fds=[report, *descriptors],
            stdout=output,
            stderr=output,
        )


def run_child(work: Callable[[dict[str, Any]], None]) -> NoReturn:
    """Calls `work` with the arguments of `start_child`, and exits: with 2 after an InputError."""
    try:
        status = _work_and_report(work)
    except SystemExit:
        status = 0
    sys.stdout.flush()
    os._exit(status)  # An env's own threads must not keep a failed child alive.


def _work_and_report(work: Callable[[dict[str, Any]], None]) -> int:
    arguments = processes.adopt()
    report = arguments["report"]
    os.set_inheritable(report, False)
    sys.argv, sys.path[:] = arguments["argv"], arguments["path"]
    os.nice(arguments["niceness"])
    processes.reuse_freed_memory()
    signal.signal(signal.SIGTERM, _leave)
    faulthandler.enable(report, all_threads=False)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("onstage").setLevel(logging.INFO)
    try:
        work(arguments)
    except Exception as error:
        os.write(report, describe_error(error).encode(errors="replace")[-_REPORT_LIMIT:])
        return 2 if isinstance(error, InputError) else 1
    return 0


def _leave(*_: object) -> None:
    """Unwinds, so that the env is closed.

    The exception can get lost: Python ignores one in a finalizer, and a library may catch it. The
    parent would then wait as long as all the envs may take to close. So the signal is repeated.
    """
    signal.signal(signal.SIGTERM, _leave_unless_unwinding)
    threading.Thread(target=_repeat_signal, daemon=True).start()
    sys.exit(0)


def _leave_unless_unwinding(*_: object) -> None:
    if sys.exception() is None:
        sys.exit(0)


def _repeat_signal() -> None:
    """It only simulates the signal, since a real one would interrupt an env's system calls."""
    while True:
        time.sleep(_REPEAT_SECONDS)
        _thread.interrupt_main(signal.SIGTERM)


def describe_error(error: BaseException) -> str:
    """Onstage's own errors need no traceback."""
    if isinstance(error, OnstageError):
        return str(error)
    return "".join(traceback.format_exception(error))


def explain_exit(report: str, status: int) -> tuple[str, str]:
    """Why a child ended, in one line, and the part of its report that shows where."""
    if report.startswith("Timeout ("):  # From the watchdog, which lists the main thread last.
        return HUNG, report.rpartition("\n\n")[2]
    if report.startswith("Fatal Python error"):
        return report.partition("\n")[0], report
    return report.rpartition("\n")[2] or f"its process ended with status {status}", report
