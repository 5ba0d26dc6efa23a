"""Starts one run, follows its metrics, and stops it."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from comparison.contenders import Command
from comparison.curves import Point, learning, outcome
from comparison.tasks import Task
from onstage_protos.runtime.processes import reap

POLL_SECONDS = 0.25
SPEED_SECONDS = 5
"""Of learning, which is enough to measure steps a second."""
SPARE_SECONDS = 600
"""The most that start-up and compilation may take."""


class RunError(Exception):
    """A run crashed."""


def watch(
    command: Command, task: Task, seed: int, is_over: Callable[[list[Point]], bool], most: float
) -> list[Point]:
    """Runs until `is_over(curve)`, until the command ends by itself, or for `most` seconds."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        log, began, curve, read = Path(scratch, "run", "metrics.jsonl"), time.time(), [], 0
        log.parent.mkdir()
        own = {"BENCHMARK_START": str(began), "TMPDIR": scratch}
        process = subprocess.Popen(
            command.for_run(seed, log.parent, most),
            env=os.environ | command.environment | own,
            stdout=output,
            stderr=output,
            process_group=0,
        )
        try:
            while time.time() - began < most:
                time.sleep(POLL_SECONDS)
                status = process.poll()
                rows, read = new_rows(log, read)
                curve += [to_point(row, task, began) for row in rows]
                if status == 0 or (rows and is_over(curve)):
                    break
                if status is not None:
                    output.seek(0)
                    raise RunError(f"it ended with status {status}:\n{output.read()[-3000:]}")
        finally:
            reap(process)
    if not curve:
        raise RunError("it wrote no metrics")
    return curve


def new_rows(log: Path, offset: int) -> tuple[list[dict], int]:
    """The whole lines after `offset`, and the offset after them."""
    if not log.exists():
        return [], offset
    with log.open("rb") as file:
        file.seek(offset)
        *lines, partial = file.read().split(b"\n")
        return [json.loads(line) for line in lines], file.tell() - len(partial)


def to_point(row: dict, task: Task, began: float) -> Point:
    seconds, updates = row["time"], row["updates"]
    if "unix_time" in row:  # Onstage's own `time` starts a moment after its process does.
        seconds = row["unix_time"] - began
        if task.algorithm == "sac":  # Its `updates` also rise during the warm-up.
            updates = row.get("algo/gradient_steps") or 0
    score = task.read_score(row)
    score = None if score is None else float(f"{score:.5g}")
    return Point(round(seconds, 2), row["env_steps"], score, updates)


def seconds_of_learning(curve: list[Point]) -> float:
    points = learning(curve)
    return points[-1].seconds - points[0].seconds if points else 0


def rehearse(command: Command, task: Task) -> None:
    """Runs until the second update, so that the timed runs find their compiled code cached."""
    watch(command, task, 0, lambda curve: curve[-1].updates >= 2, SPARE_SECONDS)


def race(command: Command, task: Task, seed: int, limit: float, for_speed: bool) -> list[Point]:
    """Runs until the score or `limit`. If `for_speed`, then also until steps/s can be measured."""

    def is_over(curve: list[Point]) -> bool:
        if for_speed and seconds_of_learning(curve) < SPEED_SECONDS:
            return False
        return curve[-1].seconds >= limit or outcome(curve, task).reached

    return watch(command, task, seed, is_over, limit + SPARE_SECONDS)
