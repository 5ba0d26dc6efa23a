"""How fast the game runs, and how soon levels are cleared. Runs go one at a time."""

import argparse
import time
from pathlib import Path

import numpy as np

from dash_runs import train
from machine import describe, spread
from onstage_envs.registry import parse_env


def speed(_: argparse.Namespace) -> None:
    print("| ticks in a step | ticks/s |\n|---|---|")
    presses = np.random.default_rng(0).random((1000, 256)) < 0.05
    for repeat in (1, 3):
        env = parse_env({"id": "dash", "level": "voyage", "action_repeat": repeat}).build(256)
        rates = []
        for seed in range(5):
            env.reset(seed)
            began = time.perf_counter()
            steps = sum(int(env.step(press).valid.sum()) for press in presses)
            rates.append(steps * repeat / (time.perf_counter() - began))
        print(f"| {repeat} | {spread(rates)} |")


def clear(args: argparse.Namespace) -> None:
    print("| level | final policy clears | seconds to a clear | env steps | late ticks |")
    print("|---|---|---|---|---|")

    def enough(status: dict) -> bool:
        return args.stop and status["trials"]["cleared"] > 0

    for level in args.levels:
        words = [args.preset, f"env.level={level}", "--seconds", args.seconds]
        runs = [train([*words, "--seed", seed], enough) for seed in args.seeds]
        wins = sum(run.evaluation["success_rate"] == 1 for run in runs)
        firsts = [run.first_clear for run in runs if run.first_clear]
        ends = [run.rows[-1] for run in runs if run.rows[-1]["real_time/ticks"]]
        late = [row["real_time/late_ticks"] / row["real_time/ticks"] for row in ends]
        cells = [
            spread(row[key] for row in firsts) if firsts else "" for key in ("time", "env_steps")
        ]
        cells.append(spread(late, ".2%") if late else "")
        print(f"| `{level}` | {wins} of {len(runs)} | {' | '.join(cells)} |", flush=True)


def generated(args: argparse.Namespace) -> None:
    print("| seed | env steps | of 200 unseen levels, cleared |\n|---|---|---|")
    for seed in args.seeds:
        keep = args.keep / f"seed-{seed}" if args.keep else None
        run = train(["dash", "--seconds", args.seconds, "--seed", seed], episodes=200, keep=keep)
        steps, share = run.rows[-1]["env_steps"], run.evaluation["success_rate"]
        print(f"| {seed} | {steps:,} | {share:.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("speed").set_defaults(run=speed)
    for run, seconds in ((clear, 180), (generated, 600)):
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        command.add_argument("--seconds", type=int, default=seconds)
        command.add_argument("--seeds", nargs="+", default=range(5))
    commands.choices["generated"].add_argument("--keep", type=Path, help="a folder for the runs")
    clearing = commands.choices["clear"]
    clearing.add_argument("levels", nargs="+")
    clearing.add_argument("--preset", default="dash")
    clearing.add_argument("--stop", action="store_true", help="end each run at its first clear")
    args = parser.parse_args()
    print(f"On {describe()}:\n")
    args.run(args)


if __name__ == "__main__":
    main()
