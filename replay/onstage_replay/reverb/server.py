"""Starting, watching and stopping a Reverb process."""

import contextlib
import dataclasses
import logging
import os
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import wait
from pathlib import Path

from onstage_protos.runtime import processes
from onstage_protos.runtime.errors import OnstageError
from onstage_replay.reverb.client import ReverbClient
from onstage_replay.reverb.environment import ensure_python
from onstage_replay.reverb.liveness import Silence
from onstage_replay.tables import Table

log = logging.getLogger("onstage.replay")

_START_SECONDS = 60
_PROBE_SECONDS = 0.5
_MAX_RESTARTS_PER_MINUTE = 5


class ReverbServer:
    """Starts in the background, on a Unix socket that only this process is given.

    It is killed if it freezes, which ends every call that waits for it.

    Attributes:
        answering: False while a call to it is overdue.
    """

    def __init__(self, tables: Sequence[Table], log_file: Path) -> None:
        self._log_file = log_file
        self.answering = True
        self._stopped = threading.Event()
        command = [str(ensure_python()), "-I", str(Path(__file__).with_name("reverb_main.py"))]
        with log_file.open("ab") as output:
            self._child, parent = socket.socketpair()
            with parent:
                self.process = processes.spawn(
                    [*command, processes.__file__],
                    {"tables": [dataclasses.asdict(t) for t in tables], "parent": parent.fileno()},
                    {**processes.thread_limits(1), "TF_CPP_MIN_LOG_LEVEL": "1"},
                    pass_fds=[parent.fileno()],
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )

    def wait_until_ready(self) -> Path:
        """Returns the socket's path, which is valid in this process while this object lives."""
        descriptors: list[int] = []
        with self._child, contextlib.suppress(TimeoutError):
            self._child.settimeout(_START_SECONDS)
            descriptors = socket.recv_fds(self._child, 16, 1)[1]
        if not descriptors:
            processes.reap(self.process, grace=2)
            said = self._log_file.read_text(errors="replace").strip().rpartition("\n")[2]
            raise OnstageError(f"Reverb did not start: {said or 'it printed no error'}")
        (socket_file,) = descriptors
        os.set_inheritable(socket_file, False)
        # Not closed in `stop`: a reused descriptor could lead a late client to another server.
        weakref.finalize(self, os.close, socket_file)
        path = Path(f"/proc/self/fd/{socket_file}")
        threading.Thread(target=self._watch, args=(path,), daemon=True).start()
        return path

    def _watch(self, path: Path) -> None:
        with contextlib.closing(ReverbClient(path)) as client:
            while not self._stopped.wait(_PROBE_SECONDS) and self.alive:
                answer, silence = client.ask_sizes(), Silence(self.process.pid)
                while not wait([answer], _PROBE_SECONDS).done:
                    self.answering = False
                    if silence.is_frozen_after(_PROBE_SECONDS):
                        log.warning("Reverb is frozen, so it is being killed.")
                        self.process.kill()
                        return
                self.answering = True

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        self._stopped.set()
        self._child.close()
        processes.reap(self.process)


class KeptServer:
    """A server that is replaced when it dies or freezes. Several stores may share one."""

    def __init__(self, tables: Sequence[Table], log_file: Path) -> None:
        self._tables, self._log_file = tables, log_file
        self._restarts: list[float] = []
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        server = ReverbServer(self._tables, self._log_file)
        self.current = server, server.wait_until_ready()

    def replace(self, failed: ReverbServer) -> None:
        """Starts a new server, unless another store has replaced `failed` already."""
        with self._lock:
            if failed is not self.current[0]:
                return
            now = time.monotonic()
            self._restarts = [then for then in self._restarts if now - then < 60]
            if len(self._restarts) >= _MAX_RESTARTS_PER_MINUTE:
                raise OnstageError(f"Reverb keeps dying; see {self._log_file}")
            self._restarts.append(now)
            log.warning(
                "Reverb died. Starting it again, and restoring the snippets that have a backup."
            )
            failed.stop()
            self._start()

    def stop(self) -> None:
        self.current[0].stop()
