"""What presets, and envs that have none, learn in a given time. Runs go one at a time."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import onstage
from machine import ONSTAGE, describe, read_curve, spread


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="+", help="presets or Gymnasium ids")
    parser.add_argument("--seconds", default="60")
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    parser.add_argument("--keep", type=Path, help="a folder to leave the runs in")
    args = parser.parse_args()
    print(f"{args.seconds} s each on {describe()}, seeds {', '.join(args.seeds)}:\n")
    print("| | env steps | evaluated return |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for what in args.what:
            steps, returns = [], []
            for seed in args.seeds:
                run_dir = Path(args.keep or scratch, f"{what}-{seed}")
                flags = ["--seconds", args.seconds, "--seed", seed, "--run-dir", run_dir]
                subprocess.run([*ONSTAGE, "train", what, *flags], check=True, capture_output=True)
                steps.append(read_curve(run_dir / "metrics.jsonl")[-1]["env_steps"])
                returns.append(onstage.evaluate(run_dir)["return_mean"])
            each = "; ".join(f"{value:,.0f}" for value in returns)
            print(f"| `{what}` | {spread(steps)} | {each} |", flush=True)


if __name__ == "__main__":
    main()
