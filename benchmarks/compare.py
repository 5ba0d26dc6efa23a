"""PPO on the five MuJoCo tasks: `onstage train` beside its peers, one run at a time.

Every clock starts when the process does. A run ends once it has both stepped for 20 s and reached
its task's score, or else `--limit` after its first steps. Contenders take turns within each seed,
so a machine whose speed drifts is fair to all. Each peer is installed in an environment of its own.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from machine import ONSTAGE, describe, read_curve, spread
from onstage.config.sources import resolve
from onstage_protos.runtime.folders import cache_folder
from onstage_protos.runtime.processes import reap

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results" / "peers.json"
SCORES = {"HalfCheetah": 3000, "Hopper": 1500, "Walker2d": 1500, "Ant": 1500, "Humanoid": 600}
"""Each is well above what standing still, or falling at once, pays."""
PEERS = {"Stable-Baselines3": "sb3", "Sample Factory": "sample_factory", "rl_games": "rl_games"}
MIN_SECONDS, START_SECONDS = 20, 120


def install(peer: str) -> Path:
    folder, uv = cache_folder() / "peers" / peer, [sys.executable, "-m", "uv", "--quiet"]
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([*uv, "venv", "--no-project", "--python", "3.11", folder], check=True)
    pins = HERE / "peers" / f"{peer}.txt"
    subprocess.run(
        [*uv, "pip", "install", "--compile-bytecode", "-p", python, "-r", pins], check=True
    )
    return python


def preset(task: str) -> dict:
    """With as many envs as two actors have, and the noise in the env's own units."""
    config = resolve(task.lower(), {})
    action = config.env.build(1).spec.action
    std = (config.algo.initial_std or action.elements**-0.5) * float(np.max(action.high))
    return config.algo.model_dump(mode="json") | {"envs": 2 * config.actor.envs, "std": std}


def measure(name: str, task: str, seed: int, limit: float) -> list[list]:
    """One run's curve: rows of seconds, env steps and return."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        log = Path(scratch, "metrics.jsonl")
        if name in PEERS:
            command = [install(PEERS[name]), HERE / "peers" / f"run_{PEERS[name]}.py", "--out", log]
            command += ["--task", task, "--preset", json.dumps(preset(task))]
        else:
            command = [*ONSTAGE, "train", task.lower(), "--run-dir", scratch]
        began = time.time()
        process = subprocess.Popen(
            [*command, "--seed", str(seed), "--seconds", str(limit + START_SECONDS)],
            env={**os.environ, "BENCHMARK_START": str(began), "TMPDIR": scratch},
            stdout=output,
            stderr=output,
            process_group=0,
        )
        try:
            while process.poll() is None:
                time.sleep(1)
                curve = [point(row, began) for row in read_curve(log)]
                stepped = curve[-1][0] - first_steps(curve) if curve and curve[-1][1] else 0
                if stepped >= limit or (stepped >= MIN_SECONDS and reaching(curve, task)):
                    return curve
        finally:
            reap(process)
        output.seek(0)
        sys.exit(f"{name} stopped early:\n{output.read()[-3000:]}")


def point(row: dict, began: float) -> list:
    # Onstage's own `time` starts a moment after its process does.
    seconds = row["unix_time"] - began if "unix_time" in row else row["time"]
    score = row["episode_return"]
    return [round(seconds, 1), row["env_steps"], None if score is None else round(score)]


def first_steps(curve: list[list]) -> float:
    return next(row[0] for row in curve if row[1])


def reaching(curve: list[list], task: str) -> list | None:
    return next((row for row in curve if row[2] is not None and row[2] >= SCORES[task]), None)


def steps_per_second(curve: list[list]) -> float:
    """From the first logged steps to the last, so that start-up is left out."""
    rises = [row for before, row in pairwise(curve) if row[1] > before[1]]
    return (rises[-1][1] - rises[0][1]) / (rises[-1][0] - rises[0][0])


def time_to_score(curves: list[list], task: str) -> str:
    reached = [reaching(curve, task) or [math.inf] * 2 for curve in curves]
    cut = min((c[-1] for c in curves if not reaching(c, task)), default=[0, 0])
    seconds, steps = (spread(column) for column in list(zip(*reached, strict=False))[:2])
    return f"{seconds.replace('inf', f'over {cut[0]:.0f}')}; {steps.replace('inf', 'more')} steps"


def tables(results: dict) -> str:
    names, tasks = ["Onstage", *PEERS], results["tasks"]
    rule = "|---" * (len(names) + 1) + "|"
    lines, medians = [f"| steps/s | {' | '.join(names)} |", rule], []
    for task, runs in tasks.items():
        rates = [list(map(steps_per_second, runs["curves"][name])) for name in names]
        medians.append(list(map(statistics.median, rates)))
        lines.append(f"| {task} | {' | '.join(map(spread, rates))} |")
    means = [statistics.geometric_mean(column) for column in zip(*medians, strict=True)]
    lines.append(f"| geometric mean | {' | '.join(f'{mean:,.0f}' for mean in means)} |")
    starts = [[first_steps(c) for runs in tasks.values() for c in runs["curves"][n]] for n in names]
    lines += ["", f"| seconds to | {' | '.join(names)} |", rule]
    lines.append(f"| the first steps | {' | '.join(map(spread, starts))} |")
    for task, runs in tasks.items():
        cells = [time_to_score(runs["curves"][name], task) for name in names]
        lines.append(f"| {SCORES[task]:,} on {task} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=SCORES, default=list(SCORES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--limit", type=float, default=240, help="seconds that a run may step for")
    parser.add_argument("--out", type=Path, default=RESULTS, help="other tasks in it are kept")
    args = parser.parse_args()
    results = json.loads(args.out.read_text()) if args.out.exists() else {"tasks": {}}
    for task in args.tasks:
        curves: dict[str, list] = {name: [] for name in ("Onstage", *PEERS)}
        for seed, name in product(args.seeds, curves):
            curves[name].append(curve := measure(name, task, seed, args.limit))
            rate, end = steps_per_second(curve), reaching(curve, task) or curve[-1]
            print(f"{task}, seed {seed}, {name}: {rate:,.0f} steps/s, {end}", flush=True)
        about = {"machine": describe(), "seeds": args.seeds, "limit": args.limit}
        results["tasks"][task] = about | {"curves": curves}
        args.out.write_text(json.dumps(results, separators=(",", ":")) + "\n")
    print(f"\n{tables(results)}")


if __name__ == "__main__":
    main()
