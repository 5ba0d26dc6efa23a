"""HalfCheetah PPO: `onstage train halfcheetah` beside its peers, one run at a time.

Every clock starts when the process does. A run ends once it has both lasted 60 s and reached a
training return of 3,000, or else at the time limit. Contenders take turns within each seed, so a
machine whose speed drifts is fair to all. Each peer is installed in an environment of its own.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from machine import ONSTAGE, describe, read_curve, spread
from onstage_protos.folders import cache_folder
from onstage_protos.processes import reap

HERE = Path(__file__).resolve().parent
TARGET = 3000
MIN_SECONDS = 60

# Name: the script in peers/, and what it needs in its environment.
PEERS = {
    "Stable-Baselines3": ("sb3", {}),
    "Sample Factory": ("sample_factory", {}),
    "Sample Factory, EnvPool": ("sample_factory", {"SAMPLE_FACTORY_ENVPOOL": "1"}),
    "rl_games, EnvPool": ("rl_games", {}),
}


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


def measure(name: str, seed: int, limit: float) -> list[list]:
    """One run's curve: rows of seconds, env steps and return."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        log, env = Path(scratch, "metrics.jsonl"), {}
        if name in PEERS:
            peer, env = PEERS[name]
            command = [install(peer), HERE / "peers" / f"run_{peer}.py", "--out", log]
        else:
            command = [*ONSTAGE, "train", "halfcheetah", "--run-dir", scratch]
        began = time.time()
        process = subprocess.Popen(
            [*command, "--seed", str(seed), "--seconds", str(limit + 10)],
            env={**os.environ, **env, "BENCHMARK_START": str(began), "TMPDIR": scratch},
            stdout=output,
            stderr=output,
            process_group=0,
        )
        curve: list[list] = []
        try:
            while (age := time.time() - began) < limit:
                if process.poll() is not None:
                    output.seek(0)
                    sys.exit(f"{name} stopped early:\n{output.read()[-3000:]}")
                time.sleep(1)
                curve = [point(row, began) for row in read_curve(log)]
                if age >= MIN_SECONDS and reaching(curve):
                    break
        finally:
            reap(process)
    return curve


def point(row: dict, began: float) -> list:
    # Onstage's own `time` starts a moment after its process does.
    seconds = row["unix_time"] - began if "unix_time" in row else row["time"]
    score = row["episode_return"]
    return [round(seconds, 1), row["env_steps"], None if score is None else round(score)]


def reaching(curve: list[list]) -> list | None:
    return next((row for row in curve if row[2] is not None and row[2] >= TARGET), None)


def steps_per_second(curve: list[list]) -> float:
    """From the first logged steps to the last, so that start-up is left out."""
    rises = [row for before, row in pairwise(curve) if row[1] > before[1]]
    return (rises[-1][1] - rises[0][1]) / (rises[-1][0] - rises[0][0])


def table(results: dict) -> str:
    lines = [
        f"| | steps/s | seconds to first steps | seconds to {TARGET:,} | env steps to {TARGET:,} "
        f"| return at {MIN_SECONDS} s |",
        "|---|---|---|---|---|---|",
    ]
    for name, curves in results["curves"].items():
        reached = [reaching(curve) or [math.inf] * 2 for curve in curves]
        at_60 = [[row[2] or 0 for row in curve if row[0] <= MIN_SECONDS][-1] for curve in curves]
        cells = [
            spread(map(steps_per_second, curves)),
            spread(next(row[0] for row in curve if row[1]) for curve in curves),
            spread(row[0] for row in reached).replace("inf", f"over {results['limit']:g}"),
            spread(row[1] for row in reached).replace("inf", "not reached"),
            spread(at_60),
        ]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--limit", type=float, default=120, help="seconds a run may take")
    parser.add_argument("--out", type=Path, default=HERE / "results" / "halfcheetah.json")
    args = parser.parse_args()
    curves: dict[str, list] = {name: [] for name in ("Onstage", *PEERS)}
    for seed in args.seeds:
        for name in curves:
            curves[name].append(curve := measure(name, seed, args.limit))
            rate = steps_per_second(curve)
            print(f"seed {seed}, {name}: {rate:,.0f} steps/s, {reaching(curve)}", flush=True)
    results = {"machine": describe(), "seeds": args.seeds, "limit": args.limit, "curves": curves}
    args.out.parent.mkdir(exist_ok=True)
    args.out.write_text(json.dumps(results, separators=(",", ":")) + "\n")
    print(f"\nMedians and ranges on {results['machine']}:\n\n{table(results)}")


if __name__ == "__main__":
    main()
