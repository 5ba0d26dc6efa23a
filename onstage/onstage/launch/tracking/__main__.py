"""A tracker's process. It reads metrics.jsonl at its own pace, so the run never waits for it."""

import contextlib
import json
import logging
import os
import pkgutil
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from onstage.launch.tracking.trackers import FAILED, TrackedRun
from onstage_actors.client.backoff import backoff
from onstage_learner.monitoring.scalars import Point, Row, Scalars
from onstage_protos.runtime.processes import adopt
from onstage_protos.runtime.redaction import without_secrets

T = TypeVar("T")

_CLASSES = {
    "wandb": "onstage.launch.tracking.to_wandb:WandbRun",
    "mlflow": "onstage.launch.tracking.to_mlflow:MlflowRun",
}
_POLL_SECONDS = 1.0
_BATCH_BYTES = 1 << 18
_LAST_TRIES = 3


class Tracker(Protocol):
    """Is made from a `TrackedRun`."""

    whereabouts: str

    def log(self, points: Sequence[Point]) -> None: ...

    def finish(self, failed: bool) -> None: ...


class Parent:
    """The link to the run's process.

    Attributes:
        outcome: how the run has ended, or empty while it goes on.
    """

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._warned: set[str] = set()
        self.outcome = b""

    def wait(self, seconds: float) -> None:
        """Returns early when the run ends."""
        if not self.outcome and select.select([self._socket], [], [], seconds)[0]:
            self.outcome = self._socket.recv(1) or FAILED

    def say(self, level: int, text: str) -> None:
        line = "".join(c if c.isprintable() else " " for c in without_secrets(text))
        self._socket.sendall(f"{level} {line:.500}\n".encode())

    def keep_trying(self, call: Callable[[], T]) -> T:
        """Tries for as long as the run lasts, and a few times more. Then it exits."""
        failures = failures_since_end = 0
        while failures_since_end < _LAST_TRIES:
            try:
                return call()
            except Exception as error:
                if (kind := type(error).__name__) not in self._warned:
                    self._warned.add(kind)
                    self.say(logging.WARNING, f"will try again after {kind}: {error}")
            failures += 1
            failures_since_end += bool(self.outcome)
            time.sleep(backoff(failures_since_end, longest=1.0))
            self.wait(backoff(failures + 3, longest=60.0))
        self.say(logging.WARNING, "has given up. metrics.jsonl has all the metrics.")
        raise SystemExit(1)


def follow(path: Path, offset: int, parent: Parent) -> Iterator[list[Row]]:
    """Batches of the file's lines from `offset`, until the run is over and all have been read."""
    while True:
        is_over = bool(parent.outcome)  # Before reading, or the last line could be missed.
        lines = []
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file.readlines(_BATCH_BYTES) if line.endswith(b"\n")]
        offset += sum(map(len, lines))
        if lines:
            yield [json.loads(line) for line in lines if line.strip()]
        elif is_over:
            return
        else:
            parent.wait(_POLL_SECONDS)


def main() -> None:
    arguments = adopt()
    os.nice(arguments["niceness"])
    parent, run = Parent(arguments["parent"]), TrackedRun(*arguments["run"])
    for variable in ("ONSTAGE_TOKEN", "ONSTAGE_TOKEN_FILE"):
        os.environ.pop(variable, None)
    # Neither library reports to its makers, unless the user has asked for that.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

    kind = pkgutil.resolve_name(_CLASSES[arguments["tracker"]])
    tracker: Tracker = parent.keep_trying(partial(kind, run))
    parent.say(logging.INFO, tracker.whereabouts)
    scalars = Scalars()
    for rows in follow(Path(arguments["metrics"]), arguments["offset"], parent):
        points = [point for row in rows for point in scalars.points(row)]
        parent.keep_trying(partial(tracker.log, points))
    if last := list(scalars.last_points()):
        parent.keep_trying(partial(tracker.log, last))
    parent.keep_trying(partial(tracker.finish, failed=parent.outcome == FAILED))


if __name__ == "__main__":
    main()
