"""Runs `onstage train` as a fork of a server that has imported torch, which saves 3 s each time.

It is still a process of its own, as is its first rank, which is forked too. Any later rank, its
actors and Reverb are fresh interpreters.
"""

import json
import multiprocessing
import os
import runpy
import socket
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
        "onstage_learner.ranks.rank",
        "onstage_learner.training.trainer",
        "onstage_learner.algorithms.ppo.algorithm",
    ]
)


class _ForkedRank:
    """Forked before the command does anything, and then started as `processes.spawn` would."""

    stdout = returncode = None

    def __init__(self):
        self._door, theirs = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            self._door.close()
            self._run(theirs)
        theirs.close()
        os.setpgid(self.pid, self.pid)

    def _run(self, door):
        from onstage_learner.ranks.__main__ import main

        status = 1
        try:
            text, descriptors, *_ = socket.recv_fds(door, 1 << 16, 3)
            if descriptors:
                arguments = json.loads(text) | {"pipes": descriptors[1:]}
                os.dup2(descriptors[0], 0)
                socket.send_fds(door, [json.dumps(arguments).encode() + b"\n"], [])
                status = main()
        finally:
            sys.stdout.flush()
            os._exit(status)

    def start(self, arguments, descriptors):
        theirs, ours = os.pipe()
        self.stdin = os.fdopen(ours, "wb", 0)
        arguments = arguments | {"argv": sys.argv, "path": sys.path}
        socket.send_fds(self._door, [json.dumps(arguments).encode()], [theirs, *descriptors])
        os.close(theirs)
        self.stdin.write(self._door.recv(1 << 16))
        return self

    def poll(self):
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self, timeout=3600):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() >= deadline:
                raise subprocess.TimeoutExpired("rank", timeout)
            time.sleep(0.005)
        return self.returncode


def _fork_the_first_rank():
    from onstage_learner.ranks import processes

    spawn, forked = processes.start_rank, [_ForkedRank()]

    def start_rank(arguments, descriptors):
        if forked and not arguments["meeting_file"]:
            return forked.pop().start(arguments, descriptors)
        return spawn(arguments, descriptors)

    processes.start_rank = start_rank


def _main(arguments, environment, stdout, stderr):
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    onstage._IMPORTED_AT = time.monotonic()  # Or --seconds would count from the server's start.
    sys.path.insert(0, str(Path.cwd()))  # As `python -m` does.
    _fork_the_first_rank()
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
