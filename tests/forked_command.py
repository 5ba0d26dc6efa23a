"""Runs `onstage train` as a fork of a server that has imported torch, which saves 3 s each time.

It is still a process of its own, and its actors and Reverb are fresh interpreters.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import onstage

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "onstage.cli",
        "onstage.api.training",
        "onstage_learner.learner",
        "onstage_learner.training.trainer",
        "onstage_learner.algorithms.ppo.algorithm",
    ]
)


def _main(arguments, environment, stdout, stderr):
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    onstage._IMPORTED_AT = time.monotonic()  # Or --seconds would count from the server's start.
    sys.path.insert(0, str(Path.cwd()))  # As `python -m` does.
    runpy.run_module("onstage", run_name="__main__", alter_sys=True)


class ForkedCommand:
    """Has the methods of `subprocess.Popen` that tests use. `stdout` and `stderr` are paths."""

    def __init__(self, arguments, environment, stdout, stderr):
        self._process = _CONTEXT.Process(
            target=_main, args=(arguments, environment, stdout, stderr)
        )
        self._process.start()
        self.args, self.pid, self.kill = arguments, self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()
