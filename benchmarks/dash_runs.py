"""What the benchmarks of the game share: one training run, watched as it goes."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onstage
from machine import ONSTAGE, read_curve
from onstage.config.sources import read_config


@dataclass
class Outcome:
    rows: list[dict]
    """metrics.jsonl."""
    deaths: list[tuple[int, list[int]]]
    """The env steps, and `deaths` from /api/status, about twice a second."""
    repeat: int
    evaluation: dict

    @property
    def first_clear(self) -> dict | None:
        return next((row for row in self.rows if row["trials/cleared"]), None)


def _status(run_dir: Path) -> dict:
    address = json.loads((run_dir / "run.json").read_text())["metrics"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/api/status", timeout=10) as reply:
        return json.load(reply)


def train(
    words: Sequence[object],
    enough: Callable[[dict], bool] = lambda status: False,
    episodes: int = 1,
    keep: Path | None = None,
) -> Outcome:
    """Runs `onstage train WORDS` to its limit, or until its status is `enough`."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        run_dir, deaths = keep or Path(scratch, "run"), []
        command = [*ONSTAGE, "train", *map(str, words), "--run-dir", run_dir]
        with subprocess.Popen(command, stderr=log) as process:
            while process.poll() is None:
                time.sleep(0.5)
                with contextlib.suppress(OSError):  # It is starting, or ending.
                    status = _status(run_dir)
                    deaths.append((status["env_steps"], status["deaths"]))
                    if enough(status):
                        process.send_signal(signal.SIGINT)
                        process.wait()
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read())
        repeat = read_config(run_dir / "config.yaml").env.action_repeat
        rows = read_curve(run_dir / "metrics.jsonl")
        evaluation = onstage.evaluate(run_dir, episodes=episodes) if episodes else {}
        return Outcome(rows, deaths, repeat, evaluation)


@contextlib.contextmanager
def running_games(level: str, count: int) -> Iterator[list[str]]:
    """Live instances, each a process of its own. Yields their names."""
    names = [f"/dash-benchmark-{os.getpid()}-{i}" for i in range(count)]
    with contextlib.ExitStack() as stack:
        for name in names:
            command = [*ONSTAGE, "dash", "play", f"env.level={level}", "--name", name]
            game = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(game.terminate)
            if "Publishing" not in (said := game.stderr.readline()):
                raise SystemExit(said)
        yield names
