"""The built-in MLP, the same MLP as a user's module, and an earlier release, on four presets.

The three take turns within each seed, so a machine whose speed drifts is fair to all of them.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from machine import ONSTAGE, describe, read_curve, spread
from onstage.config.sources import resolve

HERE = Path(__file__).resolve().parent
PARTS = ("protos", "envs", "actors", "replay", "learner", "onstage")
CONTENDERS = ("release", "built in", "own module")


class Task(NamedTuple):
    seconds: int
    metric: str
    score: float


TASKS = {
    "halfcheetah": Task(22, "episode_return", 3000),
    "joystick": Task(45, "episode_return", 10),
    "dash": Task(30, "figures/progress_mean", 0.3),
    "halfcheetah-sac": Task(45, "episode_return", 0),
}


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


def train(words: list[str], seconds: int, environment: dict[str, str] | None) -> list[dict]:
    with tempfile.TemporaryDirectory() as run_dir:
        command = [*ONSTAGE, "train", *words, "--seconds", str(seconds), "--run-dir", run_dir]
        subprocess.run(command, env=environment, cwd=run_dir, check=True, capture_output=True)
        return read_curve(Path(run_dir, "metrics.jsonl"))


def steps_per_second(curve: list[dict]) -> float:
    """From the first gradient step on."""
    first, *_, last = (row for row in curve if row.get("algo/lr"))
    return (last["env_steps"] - first["env_steps"]) / (last["time"] - first["time"])


def reaching(curve: list[dict], task: Task) -> tuple[float, float]:
    """The seconds and env steps at which the run first had the score."""
    for row in curve:
        if (value := row.get(task.metric)) is not None and value >= task.score:
            return row["time"], row["env_steps"]
    return math.inf, math.inf


def report(preset: str, curves: dict[str, list[list[dict]]]) -> None:
    task, before = TASKS[preset], None
    for name, own in curves.items():
        rates = [steps_per_second(curve) for curve in own]
        seconds, steps = zip(*(reaching(curve, task) for curve in own), strict=True)
        share = f"{statistics.median(rates) / before:.2f}" if before else ""
        before = statistics.median(rates)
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
            if preset == "dash":  # Each version compiles the game once.
                for environment in (release, None):
                    train([preset], 20, environment)
            curves: dict[str, list[list[dict]]] = {name: [] for name in CONTENDERS}
            for turn, seed in enumerate(args.seeds):
                first = turn % len(CONTENDERS)
                for name in CONTENDERS[first:] + CONTENDERS[:first]:
                    words = [preset, "--seed", str(seed)]
                    words += as_own_module(preset) if name == "own module" else []
                    environment = release if name == "release" else None
                    curves[name].append(train(words, TASKS[preset].seconds, environment))
            if args.curves:
                (args.curves / f"{preset}.json").write_text(json.dumps(curves))
            report(preset, curves)


if __name__ == "__main__":
    main()
