"""ACCEL beside its baselines, at equal steps, scored on levels that no run has seen."""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from machine import ONSTAGE, describe, read_curve, spread
from onstage_protos.runtime.stopwatch import ACTOR_PHASES


def train_and_score(options: argparse.Namespace, name: str, seed: int) -> list[float]:
    """Its steps, its seconds, its actors' share of time spent on levels, and each test's score."""
    run_dir = options.keep / f"{name}-{seed}"
    if not (result := run_dir / "scores.json").exists():
        train = ["train", *options.words, f"curriculum.name={name}", "--seed", str(seed)]
        train += ["--run-dir", run_dir, "--steps", str(options.steps)]
        if options.checkpoint and not run_dir.exists():
            train += ["--checkpoint", options.checkpoint]
        subprocess.run([*ONSTAGE, *train], check=True, stderr=subprocess.DEVNULL)
        score = [*ONSTAGE, "eval", run_dir, "--json", "--episodes", str(options.episodes)]
        outputs = (subprocess.check_output([*score, *test.split()]) for test in options.tests)
        result.write_text(json.dumps([json.loads(output)["success_rate"] for output in outputs]))
    last = read_curve(run_dir / "metrics.jsonl")[-1]
    spent = {phase: last.get(f"actor_seconds/{phase}", 0) for phase in ACTOR_PHASES}
    share = spent["levels"] / sum(spent.values())
    return [last["env_steps"], last["time"], share, *json.loads(result.read_text())]


def main(options: argparse.Namespace) -> None:
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {
            (name, seed): pool.submit(train_and_score, options, name, seed)
            for seed in options.seeds
            for name in options.names
        }
    heads = ["", "env steps", "seconds", "replacing levels"]
    heads += [test or "success" for test in options.tests]
    print(f"On {describe()}:\n\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for name in options.names:
        columns = zip(*(runs[name, seed].result() for seed in options.seeds), strict=True)
        cells = (spread(column, ".1%" if i > 1 else ",.0f") for i, column in enumerate(columns))
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="+", help="a preset, and settings")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--checkpoint")
    parser.add_argument("--names", nargs="+", default=["accel", "uniform", "easy"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--tests", nargs="+", default=[""], help="each is settings for one eval")
    parser.add_argument("--episodes", type=int, default=256)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    with tempfile.TemporaryDirectory() as scratch:
        parser.add_argument("--keep", type=Path, default=scratch, help="for the runs, to resume")
        main(parser.parse_args())
