"""Whether, and when, each MuJoCo preset reaches the return that Sample Factory publishes.

Those are training returns after 10 million steps of the v4 tasks. A run ends at that return, or at
5 million steps, and its policy is then evaluated.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onstage
from machine import ONSTAGE, describe, read_curve, spread

PUBLISHED = {"halfcheetah": 6263, "hopper": 2793, "walker2d": 5488, "ant": 5876, "humanoid": 5439}
STEPS = 5_000_000


def best_row(preset: str, seed: int, run_dir: Path) -> dict:
    """The first line of metrics at the published return, or else the highest."""
    flags = ["--steps", str(STEPS), "--seed", str(seed), "--run-dir", run_dir]
    with subprocess.Popen([*ONSTAGE, "train", preset, *flags], stderr=subprocess.DEVNULL) as run:
        try:
            while True:
                time.sleep(2)
                ended, curve = run.poll(), read_curve(run_dir / "metrics.jsonl")
                rows = [row for row in curve if row["episode_return"] is not None]
                if reached := [row for row in rows if row["episode_return"] >= PUBLISHED[preset]]:
                    return reached[0]
                if ended:
                    sys.exit(f"{preset}, seed {seed}, ended with status {ended}")
                if ended is not None:
                    return max(rows, key=lambda row: row["episode_return"])
        finally:
            run.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder to leave the runs in")
    args = parser.parse_args()
    print(f"Seeds {args.seeds}, on {describe()}:\n")
    print("| | published | reached | env steps | seconds | evaluated |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for preset in args.presets:
            runs = {seed: Path(args.keep or scratch, f"{preset}-{seed}") for seed in args.seeds}
            rows = [best_row(preset, seed, run_dir) for seed, run_dir in runs.items()]
            reached = "; ".join(f"{row['episode_return']:,.0f}" for row in rows)
            steps, seconds = (spread(row[key] for row in rows) for key in ("env_steps", "time"))
            scores = spread(onstage.evaluate(run_dir)["return_mean"] for run_dir in runs.values())
            cells = f"`{preset}`", f"{PUBLISHED[preset]:,}", reached, steps, seconds, scores
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
