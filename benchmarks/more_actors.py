"""What more actors, and more ranks, do for a run. Only their number is set."""

import argparse
import itertools
import multiprocessing
import subprocess
import tempfile
import time
from pathlib import Path

import gymnasium

from machine import ONSTAGE, describe, read_curve, spread

BARE_SECONDS = 4


class Slow(gymnasium.Wrapper):
    """A step takes `seconds` in all. It sleeps, so that many actors fit on a small machine."""

    def __init__(self, name: str, seconds: float = 0.01) -> None:
        super().__init__(gymnasium.make(name, disable_env_checker=True))
        self.seconds = seconds

    def step(self, action):
        end = time.monotonic() + self.seconds
        result = super().step(action)
        time.sleep(max(0, end - time.monotonic()))
        return result


def train(*words: object) -> list[dict]:
    with tempfile.TemporaryDirectory() as run_dir:
        command = [*ONSTAGE, "train", *map(str, words), "--run-dir", run_dir]
        subprocess.run(command, stderr=subprocess.DEVNULL, check=True)
        return read_curve(Path(run_dir, "metrics.jsonl"))


def bare_rate(name: str) -> float:
    env, steps = Slow(name), 0
    env.reset()
    action = env.action_space.sample()
    time.sleep(1)  # For the other processes to make their envs.
    end = time.monotonic() + BARE_SECONDS
    while time.monotonic() < end:
        _, _, terminated, truncated, _ = env.step(action)
        steps += 1
        if terminated or truncated:
            env.reset()
    return steps / BARE_SECONDS


def bare_env(args: argparse.Namespace) -> None:
    """What the machine allows: processes that only step the env, with no policy and no learner."""
    Slow(args.env)
    for count in args.actors:
        with multiprocessing.get_context("fork").Pool(count) as pool:
            rates = pool.map(bare_rate, [args.env] * count, chunksize=1)
        print(f"{count} processes: {sum(rates):,.0f} steps/s")


def slow_env(args: argparse.Namespace) -> None:
    print(
        "| actors | seed | steps/s trained on | seconds to the score | of them, to start | steps |"
    )
    print("|---|---|---|---|---|---|")
    env = [f"{__file__}:Slow", f"env.kwargs.name={args.env}", f"run.stop_at_return={args.score}"]
    for actors in args.actors:
        for seed in args.seeds:
            rows = train(*env, *args.settings, "--actors", actors, "--seed", seed)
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
    slow, bare, several = map(commands.add_parser, ("slow-env", "bare-env", "ranks"))
    for command, run in ((slow, slow_env), (bare, bare_env), (several, ranks)):
        command.set_defaults(run=run)
    for command in (slow, several):
        command.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    for command in (slow, bare):
        command.add_argument("--actors", nargs="+", type=int, default=[1, 8, 64])
        command.add_argument("--env", default="Pendulum-v1")
    slow.add_argument("settings", nargs="*")
    slow.add_argument("--score", type=float, default=-200)
    several.add_argument("--learners", nargs="+", type=int, default=[1, 2])
    several.add_argument("--preset", default="halfcheetah")
    several.add_argument("--steps", type=int, default=1_000_000)
    arguments = parser.parse_args()
    print(f"On {describe()}:\n")
    arguments.run(arguments)
