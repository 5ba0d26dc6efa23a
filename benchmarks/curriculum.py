"""Curricula at equal steps, scored on levels that no run has seen: uniform ones, and hard ones."""

import argparse
import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from machine import ONSTAGE, describe, read_curve, spread
from onstage.api.results import policy_and_env
from onstage_actors.evaluation.play import play, summarize
from onstage_protos.data.levels import Levels, LevelSpace

TEST_SEED = 1 << 40
LEVELS = 256
"""In each test. The arena has no more tiles."""


def levels_to_test_on(space: LevelSpace) -> list[Levels]:
    """Uniform levels, and the tenth of ten times as many with the highest difficulty."""
    numbers, seeds = space.draw(np.random.default_rng(TEST_SEED), 11 * LEVELS)
    hardest = LEVELS + np.argsort(space.difficulty(numbers[LEVELS:]))[-LEVELS:]
    return [Levels(numbers[:LEVELS], seeds[:LEVELS]), Levels(numbers[hardest], seeds[hardest])]


def score(run_dir: Path) -> list[float]:
    policy, settings, _ = policy_and_env(run_dir, {})
    with contextlib.closing(settings.build(LEVELS)) as env:
        rates = []
        for levels in levels_to_test_on(env.spec.levels):
            env.set_levels(levels)
            rates.append(summarize(play(env, policy, LEVELS, seed=0))["success_rate"])
    return rates


def train_and_score(options: argparse.Namespace, name: str, seed: int) -> list[float]:
    """Its steps, its seconds, and each test's success rate."""
    run_dir = options.keep / f"{name}-{seed}"
    if not (result := run_dir / "scores.json").exists():
        train = ["train", *options.words, f"curriculum.name={name}", "--seed", str(seed)]
        train += ["--run-dir", run_dir, "--steps", str(options.steps)]
        if options.checkpoint and not run_dir.exists():
            train += ["--checkpoint", options.checkpoint]
        subprocess.run([*ONSTAGE, *train], check=True, stderr=subprocess.DEVNULL)
        result.write_text(json.dumps(score(run_dir)))
    last = read_curve(run_dir / "metrics.jsonl")[-1]
    row = [last["env_steps"], last["time"], *json.loads(result.read_text())]
    print(f"{run_dir.name}: {row}", flush=True)
    return row


def with_interval(gains: np.ndarray) -> str:
    """The mean over the seeds, in points, and its 95% interval by Student's t."""
    low, high = stats.ttest_1samp(100 * gains, 0).confidence_interval()
    return f"{100 * gains.mean():+.1f} ({low:+.1f} to {high:+.1f})"


def main(options: argparse.Namespace) -> None:
    rows = {
        (name, seed): train_and_score(options, name, seed)
        for seed in options.seeds
        for name in options.names
    }
    print(f"\nOn {describe()}:\n")
    print("| | env steps | seconds | uniform levels | the hardest tenth |\n|---|---|---|---|---|")
    for name in options.names:
        columns = zip(*(rows[name, seed] for seed in options.seeds), strict=True)
        cells = (spread(column, ".1%" if i > 1 else ",.0f") for i, column in enumerate(columns))
        print(f"| `{name}` | {' | '.join(cells)} |")
        if name != "uniform" and "uniform" in options.names:
            gains = np.array(
                [np.subtract(rows[name, s], rows["uniform", s]) for s in options.seeds]
            )
            print(f"| its gain | | | {' | '.join(map(with_interval, gains.T[2:]))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="+", help="a preset, and settings")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--checkpoint")
    parser.add_argument("--names", nargs="+", default=["learnability", "uniform", "accel"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    with tempfile.TemporaryDirectory() as scratch:
        parser.add_argument("--keep", type=Path, default=scratch, help="for the runs, to resume")
        main(parser.parse_args())
