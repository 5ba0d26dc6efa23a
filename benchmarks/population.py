"""A population of four from a learning rate 100 times too small, beside two controls.

They are the same members with no selection, and one run with tuned settings and as many steps as
the population's best member. They take turns within each seed, in case the machine's speed drifts.
"""

import argparse
import json
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import onstage
from machine import ONSTAGE, describe, read_curve, spread
from onstage_learner.population.entries import best_entry

TUNED = {"Hopper-v5": "hopper", "HalfCheetah-v5": "halfcheetah", "LunarLander-v3": "LunarLander-v3"}
"""LunarLander has no preset, so it has the defaults."""
ARMS = ("population", "unselected", "tuned")


def train(env: str, arm: str, seed: int, args: argparse.Namespace) -> tuple[float, int]:
    """The evaluated return, and the env steps of all members."""
    run_dir = args.keep / f"{env}-{arm}-{seed}"
    if not (result := run_dir / "score.json").exists():
        if arm == "tuned":
            _, best = best_entry(args.keep / f"{env}-population-{seed}")
            words = [TUNED[env], "--steps", best.steps]
        else:
            words = [env, "algo.lr=1e-5", "--population", 4, "--seconds", args.seconds]
            words += [*args.settings, "run.steps=null", f"pbt.select={arm == 'population'}"]
        command = [*ONSTAGE, "train", *map(str, words), "--seed", str(seed), "--run-dir", run_dir]
        subprocess.run(command, stderr=subprocess.DEVNULL, check=True)
        result.write_text(json.dumps(onstage.evaluate(run_dir, episodes=32, seed=1)["return_mean"]))
    row = json.loads(result.read_text()), read_curve(run_dir / "metrics.jsonl")[-1]["env_steps"]
    print(run_dir.name, row, flush=True)
    return row


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    quarter = scores.shape[-1] // 4
    return np.sort(scores)[..., quarter : scores.shape[-1] - quarter].mean(axis=-1)


def with_interval(scores: list[float]) -> str:
    """The interquartile mean, and its 95% bootstrap interval."""
    resampled = np.random.default_rng(0).choice(scores, (10_000, len(scores)))
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return f"{interquartile_mean(np.array(scores)):,.0f} ({low:,.0f} to {high:,.0f})"


def main(args: argparse.Namespace) -> None:
    results: dict[tuple[str, str], list[tuple[float, int]]] = {}
    for seed, env, arm in product(args.seeds, args.envs, args.arms):
        results.setdefault((env, arm), []).append(train(env, arm, seed, args))
    print(f"\n{args.seconds:g} s each on {describe()}, seeds {list(args.seeds)}:\n")
    print("| env | | return | env steps |\n|---|---|---|---|")
    for (env, arm), rows in results.items():
        scores, steps = zip(*rows, strict=True)
        print(f"| {env} | {arm} | {with_interval(list(scores))} | {spread(steps)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="for the populations")
    parser.add_argument("--envs", nargs="+", choices=TUNED, default=list(TUNED))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(8))
    with tempfile.TemporaryDirectory() as scratch:
        parser.add_argument("--keep", type=Path, default=scratch, help="for the runs, to resume")
        main(parser.parse_args())
