"""The built-in MLP, the same MLP as a user's module, and an earlier release, on four presets.

A virtual machine's speed drifts by more than these three differ. So each seed's runs take turns of
half a second, with the others stopped, and a run's clock counts only its own turns.
"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import onstage
from machine import ONSTAGE, describe, read_curve, spread
from onstage.config.sources import resolve

HERE = Path(__file__).resolve().parent
PARTS = ("protos", "envs", "actors", "replay", "learner", "onstage")
TURN_SECONDS = 0.5
EVALUATED = "evaluated"
"""As a metric: the return of each checkpoint, for a run that is too short for whole episodes."""


class Task(NamedTuple):
    seconds: int
    metric: str
    score: float


TASKS = {
    "halfcheetah": Task(25, "episode_return", 3000),
    "joystick": Task(32, "episode_return", 30),
    "dash": Task(22, "figures/progress_mean", 0.3),
    "halfcheetah-sac": Task(36, EVALUATED, 500),
}
AS_IN_THE_RELEASE = {"dash": ["dash-by-heart", "env.rules=1"]}


class Run:
    """A run that has the machine only within `take_turn`."""

    def __init__(self, words: list[str], environment: dict[str, str] | None, folder: Path) -> None:
        self.folder, self.seconds = folder, 0.0
        self._command = [*ONSTAGE, "train", *words, "--run-dir", str(folder)]
        self._environment = environment
        self._family: list[psutil.Process] = []
        self._clock: list[tuple[float, float]] = []
        """The time of day, and the run's own seconds, at both ends of each turn."""

    def take_turn(self) -> None:
        began = time.time()
        self._clock.append((began, self.seconds))
        self._resume()
        time.sleep(TURN_SECONDS)
        parent = self._family[0]
        if parent.poll() is not None:
            raise SystemExit(f"{' '.join(self._command)} ended with status {parent.returncode}")
        parent.suspend()
        self._family = [parent, *parent.children(recursive=True)]
        for process in self._family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        self.seconds += time.time() - began
        self._clock.append((time.time(), self.seconds))

    def _resume(self) -> None:
        for process in reversed(self._family):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()
        if not self._family:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            where = {"env": self._environment, "cwd": self.folder.parent}
            self._family = [psutil.Popen(self._command, **where, **quiet)]

    def end(self) -> None:
        self._resume()
        self._family[0].terminate()
        self._family[0].wait()

    def curve(self, task: Task) -> list[dict]:
        """The lines of metrics, with `time` on the run's own clock."""
        rows = read_curve(self.folder / "metrics.jsonl")
        rows = [row for row in rows if row["unix_time"] < self._clock[-1][0]]
        if task.metric == EVALUATED:
            self._evaluate_checkpoints(rows, task.score)
        times_of_day, seconds = zip(*self._clock, strict=True)
        return [row | {"time": np.interp(row["unix_time"], times_of_day, seconds)} for row in rows]

    def _evaluate_checkpoints(self, rows: list[dict], enough: float) -> None:
        """Puts each one's return in the first line that was written after it."""
        paths = self.folder.glob("checkpoints/update-*")
        for saved, path in sorted((path.stat().st_mtime, path) for path in paths):
            if row := next((row for row in rows if row["unix_time"] >= saved), None):
                row[EVALUATED] = onstage.evaluate(path, episodes=4)["return_mean"]
                if row[EVALUATED] >= enough:
                    return


def as_own_module(preset: str) -> list[str]:
    """Settings that give the preset's policy and critics the layers that they have anyway."""
    algo = resolve(preset, {}).algo
    # An action-value critic needs a layer after the action joins it, so that one is left to it.
    in_module = len(algo.hidden) - (algo.name == "sac")
    kwargs = {"widths": algo.hidden[:in_module], "activation": algo.activation}
    return [
        f"algo.model={HERE / 'plain_mlp.py'}:PlainMLP",
        f"algo.model_kwargs={json.dumps(kwargs)}",
        f"algo.hidden={list(algo.hidden[in_module:])}",
    ]


def check_out(commit: str, folder: Path) -> dict[str, str]:
    """Returns the environment in which `onstage` is that commit's."""
    archive = subprocess.check_output(["git", "archive", commit, *PARTS], cwd=HERE.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    path = os.pathsep.join(str(folder / part) for part in PARTS)
    environment = {**os.environ, "PYTHONPATH": path}
    subprocess.run([ONSTAGE[0], "-m", "compileall", "-q", folder], check=True)
    return environment


def race(preset: str, seed: int, release: dict[str, str]) -> dict[str, list[dict]]:
    """Each contender's curve."""
    task, words = TASKS[preset], [preset, "--seed", str(seed)]
    if task.metric == EVALUATED:
        words += ["run.checkpoint_seconds=3", "run.keep_checkpoints=1000"]
    own = [*AS_IN_THE_RELEASE.get(preset, [preset]), *words[1:]]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        runs = {
            "release": Run(words, release, Path(folder, "release")),
            "built in": Run(own, None, Path(folder, "built-in")),
            "own module": Run(own + as_own_module(own[0]), None, Path(folder, "own")),
        }
        for run in runs.values():
            stack.callback(run.end)
        while min(run.seconds for run in runs.values()) < task.seconds:
            for run in runs.values():
                run.take_turn()
        stack.close()
        return {name: run.curve(task) for name, run in runs.items()}


def compile_game(environment: dict[str, str] | None) -> None:
    with tempfile.TemporaryDirectory() as run_dir:
        command = [*ONSTAGE, "train", "dash", "--steps", "5000", "--run-dir", run_dir]
        subprocess.run(command, env=environment, cwd=run_dir, check=True, capture_output=True)


def steps_per_second(curve: list[dict]) -> float:
    """From two seconds after the first gradient step, by when the queues have filled."""
    began = next(row["time"] for row in curve if row.get("algo/lr"))
    first, *_, last = (row for row in curve if row["time"] >= began + 2)
    return (last["env_steps"] - first["env_steps"]) / (last["time"] - first["time"])


def reaching(curve: list[dict], task: Task) -> tuple[float, float]:
    """The seconds and env steps at which the run first had the score."""
    for row in curve:
        if (value := row.get(task.metric)) is not None and value >= task.score:
            return row["time"], row["env_steps"]
    return math.inf, math.inf


def report(preset: str, races: list[dict[str, list[dict]]]) -> None:
    task, above = TASKS[preset], None
    for name in races[0]:
        rates = np.array([steps_per_second(curves[name]) for curves in races])
        seconds, steps = zip(*(reaching(curves[name], task) for curves in races), strict=True)
        share = "" if above is None else spread(rates / above, ".2f")
        above = rates
        cells = spread(rates), share, spread(seconds, ".1f"), spread(steps)
        print(f"| `{preset}` to {task.score:,g} | {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(TASKS))
    parser.add_argument("--release", default="fb44121", help="a commit")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--curves", type=Path, help="a folder to leave each run's metrics in")
    args = parser.parse_args()
    print(f"On {describe()}, seeds {args.seeds}:\n")
    print("| | model | steps/s | of the row above | seconds to the score | env steps to it |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        release = check_out(args.release, Path(folder))
        for preset in args.presets:
            if preset == "dash":
                for environment in (release, None):
                    compile_game(environment)
            races = [race(preset, seed, release) for seed in args.seeds]
            if args.curves:
                (args.curves / f"{preset}.json").write_text(json.dumps(races))
            report(preset, races)


if __name__ == "__main__":
    main()
