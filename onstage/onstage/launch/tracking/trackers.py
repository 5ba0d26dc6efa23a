"""Starts a process for each tracker, so that one which fails or hangs can't harm the run.

Only a command's own flag asks for a tracker, and only the user's environment says where it is.
Nothing in a run folder does, since the folder may be somebody else's.
"""

import contextlib
import hashlib
import logging
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from onstage.api.experiments.seed_folder import SeedFolder
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.runtime import processes
from onstage_protos.runtime.errors import InputError, require_extra, suggestion
from onstage_protos.runtime.redaction import without_secrets

log = logging.getLogger("onstage")

TRACKERS = {"wandb": "W&B", "mlflow": "MLflow"}
"""By the name of the package, which is also the extra's."""

# The parent sends one of these when the run is over. The child sends lines: a level, and a text.
FINISHED, FAILED = b"0", b"1"

_NICENESS = 4
_PATIENCE_SECONDS = 60.0
_HURRIED_SECONDS = 2.5
"""Leaves time to exit within 5 s of Ctrl-C."""
_SILENT_SECONDS = 5.0


class TrackedRun(NamedTuple):
    id: str
    """The same at each start of the run in one folder. A copy of the folder has another."""
    name: str
    group: str | None
    """The name of the folder of seeds that it is in."""
    start: int
    config: dict[str, Any]


def check_trackers(names: Sequence[Any]) -> None:
    for name in names:
        if not isinstance(name, str) or name not in TRACKERS:
            hint = suggestion(str(name), TRACKERS)
            raise InputError(f"--track takes {' or '.join(TRACKERS)}, not {name!r:.80}.{hint}")
        require_extra(name, f"--track {name}", name)


@contextlib.contextmanager
def tracking(
    names: Sequence[str], folder: RunFolder, config: Mapping[str, Any], hurry: Callable[[], bool]
) -> Iterator[None]:
    """Logs the lines that metrics.jsonl gains within the block."""
    record, path = folder.read_record(), folder.path.absolute()
    group = path.parent.name if SeedFolder(path.parent).exists else None
    run = TrackedRun(
        # Hashed, since a tracker puts it in paths and queries.
        id=hashlib.sha256(os.fsencode(f"onstage {record.get('id')} {path.resolve()}")).hexdigest()[
            :24
        ],
        name=f"{group}/{path.name}" if group else path.name,
        group=group,
        start=record["starts"],
        config=without_secrets(config),
    )
    trackers, outcome = list[_TrackerProcess](), FAILED
    try:
        for name in dict.fromkeys(names):
            trackers.append(_TrackerProcess(name, run, folder))
        yield
        outcome = FINISHED
    finally:
        for tracker in trackers:
            tracker.finish(outcome)
        _await_ends(trackers, hurry)
        for tracker in trackers:
            tracker.kill()


def _await_ends(trackers: Sequence["_TrackerProcess"], hurry: Callable[[], bool]) -> None:
    began = time.monotonic()
    deadline, say_at = began + _PATIENCE_SECONDS, began + _SILENT_SECONDS
    while (now := time.monotonic()) < deadline:
        if not (busy := [tracker.title for tracker in trackers if tracker.is_running()]):
            return
        if hurry():
            deadline = min(deadline, now + _HURRIED_SECONDS)
        elif now > say_at:
            log.info("The run is saved. Waiting for %s, which Ctrl-C skips.", " and ".join(busy))
            say_at = math.inf
        time.sleep(0.02)


class _TrackerProcess:
    def __init__(self, name: str, run: TrackedRun, folder: RunFolder) -> None:
        self.title = TRACKERS[name]
        self._log_file = folder.logs / f"{name}.log"
        self._is_finishing = False
        self._socket, childs_end = socket.socketpair()
        arguments = {
            "tracker": name,
            "run": run,
            "metrics": str(folder.metrics),
            "offset": folder.metrics.stat().st_size if folder.metrics.exists() else 0,
            "parent": childs_end.fileno(),
            "niceness": _NICENESS,
        }
        with childs_end, self._log_file.open("ab") as output:
            self._process = processes.spawn(
                [sys.executable, "-u", "-P", "-m", "onstage.launch.tracking"],
                arguments,
                processes.thread_limits(1),
                pass_fds=[childs_end.fileno()],
                stdout=output,
                stderr=output,
            )
        self._listener = threading.Thread(target=self._pass_messages_on, daemon=True)
        self._listener.start()

    def _pass_messages_on(self) -> None:
        with contextlib.suppress(OSError), self._socket.makefile(errors="replace") as lines:
            for line in lines:
                level, _, text = line.strip().partition(" ")
                log.log(int(level), "%s: %s", self.title, text)
        if not self._is_finishing:
            log.warning(
                "Logging to %s has stopped, but training continues. See %s.",
                self.title,
                self._log_file,
            )

    def is_running(self) -> bool:
        return self._process.poll() is None

    def finish(self, outcome: bytes) -> None:
        self._is_finishing = True
        with contextlib.suppress(OSError):
            self._socket.send(outcome)

    def kill(self) -> None:
        if self.is_running():
            log.warning("%s has not finished, so it may lack some metrics.", self.title)
        processes.reap(self._process)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)
        self._listener.join()
        self._socket.close()
