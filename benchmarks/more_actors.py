"""What more actors, and more ranks, do for a run. Only their number is set."""

import argparse
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import gymnasium

from machine import ONSTAGE, describe, read_curve, spread

STEP_SECONDS = 0.01


class Slow(gymnasium.Wrapper):
    """A step takes 10 ms in all. It sleeps, so that 64 actors fit on a small machine."""

    def __init__(self, name: str) -> None:
        super().__init__(gymnasium.make(name))

    def step(self, action):
        end = time.monotonic() + STEP_SECONDS
        result = super().step(action)
        time.sleep(max(0, end - time.monotonic()))
        return result


def train(*words: object) -> list[dict]:
    with tempfile.TemporaryDirectory() as run_dir:
        command = [*ONSTAGE, "train", *map(str, words), "--run-dir", run_dir]
        subprocess.run(command, stderr=subprocess.DEVNULL, check=True)
        return read_curve(Path(run_dir, "metrics.jsonl"))


def slow_env(args: argparse.Namespace) -> None:
    print(
        "| actors | seed | steps/s trained on | seconds to the score | of them, to start | steps |"
    )
    print("|---|---|---|---|---|---|")
    env = [f"{__file__}:Slow", f"env.kwargs.name={args.env}", f"run.stop_at_return={args.score}"]
    for actors in args.actors:
        for seed in args.seeds:
            rows = train(*env, "--actors", actors, "--seed", seed)
            start = next(row["time"] for row in rows if row["snippets_made"])
            # Rows just after an update. Actors are still joining during the first few.
            news = [
                row for last, row in itertools.pairwise(rows) if row["updates"] > last["updates"]
            ]
            first, last = news[len(news) // 4], news[-1]
            rate = (last["env_steps"] - first["env_steps"]) / (last["time"] - first["time"])
            cells = f"{rate:,.1f} | {rows[-1]['time']:,.0f} | {start:.0f} | {last['env_steps']:,}"
            print(f"| {actors} | {seed} | {cells} |", flush=True)


def ranks(args: argparse.Namespace) -> None:
    print("| --learners | return | env steps | steps/s |\n|---|---|---|---|")
    ends: dict[int, list[dict]] = {count: [] for count in args.learners}
    for seed in args.seeds:
        for count, rows in ends.items():
            words = ["--learners", count, "--steps", args.steps, "--seed", seed]
            rows.append(train(args.preset, *words)[-1])
    for count, rows in ends.items():
        cells = [spread(row[key] for row in rows) for key in ("episode_return", "env_steps")]
        cells.append(spread(row["env_steps"] / row["time"] for row in rows))
        print(f"| {count} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    slow, several = commands.add_parser("slow-env"), commands.add_parser("ranks")
    for command, run in ((slow, slow_env), (several, ranks)):
        command.set_defaults(run=run)
        command.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    slow.add_argument("--actors", nargs="+", type=int, default=[1, 8, 64])
    slow.add_argument("--env", default="Hopper-v5")
    slow.add_argument("--score", type=float, default=1000)
    several.add_argument("--learners", nargs="+", type=int, default=[1, 2])
    several.add_argument("--preset", default="halfcheetah")
    several.add_argument("--steps", type=int, default=1_000_000)
    arguments = parser.parse_args()
    print(f"On {describe()}:\n")
    arguments.run(arguments)
