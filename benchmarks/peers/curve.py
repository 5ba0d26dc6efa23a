"""The command line and the learning-curve log that the peer scripts share.

Import this before the peer itself: when BENCHMARK_START is unset, the clock starts here.
"""

import argparse
import contextlib
import json
import os
import statistics
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

START = float(os.environ.get("BENCHMARK_START", time.time()))
LOG_SECONDS = 1.0
"""As often as Onstage writes its metrics, so that every curve has the same resolution."""


class Curve:
    """One run's task, settings, deadline and progress.

    Attributes:
        preset: Onstage's settings. In the comparison, it also has the fields of a `Candidate`.
        updates: PPO's iterations so far, or SAC's gradient steps.
        metrics: further values to log, under the keys that Onstage gives them.
    """

    def __init__(self, task: str, preset: dict, seed: int, seconds: float) -> None:
        self.task, self.preset, self.seed = task, argparse.Namespace(**preset), seed
        self.env_steps = self.updates = self._episodes = 0
        self.metrics: dict[str, float] = {}
        self._seconds = seconds
        self._returns: deque[float] = deque(maxlen=100)
        self._lock = threading.Lock()

    def expired(self) -> bool:
        return time.time() - START >= self._seconds

    def lr(self) -> float:
        """Onstage's learning rate at this step, times the candidate's factor."""
        s = self.preset
        return s.lr * s.lr_factor / (1 + self.env_steps / s.lr_decay_steps)

    def add_returns(self, returns: Iterable[float]) -> None:
        """Record the raw returns of training episodes that have just finished."""
        finished = list(map(float, returns))
        with self._lock:
            self._returns.extend(finished)
            self._episodes += len(finished)

    def write(self, out: TextIO) -> None:
        with self._lock:
            point = {
                "time": round(time.time() - START, 3),
                "env_steps": int(self.env_steps),
                "updates": self.updates,
                "episodes": self._episodes,
                "episode_return": statistics.fmean(self._returns) if self._returns else None,
            }
        print(json.dumps(point | self.metrics), file=out, flush=True)


@contextlib.contextmanager
def recording(description: str) -> Iterator[Curve]:
    """Parse the command line, then log the curve each second and once more at the end.

    A thread does the logging, so a long gradient update leaves no gap. The working directory
    and TMPDIR point to a scratch directory, which takes whatever the peer writes with it.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--task", required=True, help="a Gymnasium id; for MuJoCo, no version")
    parser.add_argument("--preset", type=json.loads, required=True, help="Onstage's, as JSON")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True, help="wall time, with start-up")
    parser.add_argument("--out", type=Path, required=True, help="JSON Lines file to append to")
    args = parser.parse_args()
    curve = Curve(args.task, args.preset, args.seed, args.seconds)
    finished = threading.Event()

    with (
        args.out.open("a") as out,
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
    ):
        os.environ["TMPDIR"] = tempfile.tempdir = scratch

        def log() -> None:
            while not finished.wait(LOG_SECONDS):
                curve.write(out)

        logger = threading.Thread(target=log, daemon=True)
        logger.start()
        try:
            yield curve
        finally:
            finished.set()
            logger.join()
        curve.write(out)
