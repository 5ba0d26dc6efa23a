"""A population of four on Hopper, beside the same four with no selection, and beside one run.

They take turns within each seed, so a machine whose speed drifts is fair to all.
"""

import argparse
import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import onstage
from machine import ONSTAGE, describe, megabytes, read_curve, spread

STARTS = {"bad": 1e-5, "good": 1e-3}
"""Learning rates."""
SETTINGS = "batch_steps=4096 epochs=8 gamma=0.995 entropy_weight=0.005 initial_std=null"
"""Stated here, so that the figures do not move with the preset."""
ARMS = {
    "population": ["--population", "4"],
    "single": [],
    "unselected": ["--population", "4", "pbt.threshold_abs=1e30"],
}


class Result(NamedTuple):
    score: float
    steps: int
    first_update: float
    megabytes: float
    pause_ms: float


def train(start: str, arm: str, seed: int, seconds: float, run_dir: Path) -> Result:
    words, began = [f"algo.{w}" for w in f"lr={STARTS[start]} {SETTINGS}".split()], time.time()
    flags = ["--seconds", str(seconds), "--seed", str(seed), "--run-dir", run_dir]
    command = [*ONSTAGE, "train", "hopper", *words, *ARMS[arm], *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        time.sleep(seconds / 2)
        memory = megabytes(process.pid)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    curve = read_curve(run_dir / "metrics.jsonl")
    ends = [read_curve(path)[-1] for path in run_dir.rglob("metrics.jsonl")]
    return Result(
        onstage.evaluate(run_dir, episodes=32)["return_mean"],
        curve[-1]["env_steps"],
        next(row["unix_time"] for row in curve if row["updates"]) - began,
        memory,
        1000 * max(row.get("pbt/pause_seconds", 0) for row in ends),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=list(STARTS))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seconds", type=float, default=240)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder to leave the runs in")
    args = parser.parse_args()
    results: dict[tuple[str, str], list[Result]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for start, seed, arm in product(args.starts, args.seeds, args.arms):
            run_dir = Path(args.keep or scratch, f"{start}-{arm}-{seed}")
            result = train(start, arm, seed, args.seconds, run_dir)
            results.setdefault((start, arm), []).append(result)
            print(run_dir.name, result, flush=True)
    print(f"\n{args.seconds:g} s each on {describe()}, seeds {args.seeds}:\n")
    print("| start | | returns | env steps | seconds to an update | MB | longest pause, ms |")
    print("|---|---|---|---|---|---|---|")
    for (start, arm), rows in results.items():
        scores, *others, pauses = zip(*rows, strict=True)
        cells = ["; ".join(f"{score:,.0f}" for score in scores), *map(spread, others)]
        print(f"| {start} | {arm} | {' | '.join(cells)} | {max(pauses):.0f} |")


if __name__ == "__main__":
    main()
