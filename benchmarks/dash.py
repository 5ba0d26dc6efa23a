"""How fast the game runs, and how soon levels are cleared. Runs go one at a time."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import onstage
from dash_runs import running_games, train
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
        print(f"| `{Path(level).stem}` | {wins} of {len(runs)} | {' | '.join(cells)} |", flush=True)


def robust(args: argparse.Namespace) -> None:
    """Trains in the simulator, and plays in games that differ from it."""
    trials = {"physics off by 1%": ({"physics_error": 0.01}, 200)}
    for rate in (60, 115, 144):
        timing = {"frame_rate": rate, "jitter": 0.25}
        trials[f"{rate} frames/s, simulated"] = timing, 200
        trials[f"{rate} frames/s, live"] = {**timing, "backend": "live"}, args.live_attempts
    shares: dict[str, list[float]] = {name: [] for name in trials}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in args.seeds:
            run_dir = Path(args.keep or scratch, f"seed-{seed}")
            words = ["dash", f"env.level={args.level}", "--seconds", args.seconds, "--seed", seed]
            print(f"Seed {seed}: {train(words, keep=run_dir).rows[-1]['env_steps']:,} env steps.")
            for name, (env, attempts) in trials.items():
                result = onstage.evaluate(run_dir, episodes=attempts, env=env)
                shares[name].append(result["success_rate"])
    print("\n| | attempts of each seed | cleared |\n|---|---|---|")
    for name, (_, attempts) in trials.items():
        print(f"| {name} | {attempts} | {spread(shares[name], '.0%')} |")


def attached(args: argparse.Namespace) -> None:
    """The learner and its actor are given the games' names and the level's length, and no file."""
    print("| seed | seconds to a clear | env steps | late ticks |\n|---|---|---|---|")
    length = parse_env({"id": "dash", "level": args.level}).fixed_level().length
    for seed in args.seeds:
        with running_games(args.level, 12) as names:
            words = [
                "dash-live",
                f"env.attach=[{','.join(names)}]",
                f"env.attached_length={length}",
            ]
            words += ["--seconds", args.seconds, "--steps", 10**8, "--seed", seed]
            run = train(words, lambda status: status["trials"]["cleared"] > 0, episodes=0)
        row = run.first_clear or run.rows[-1]
        seconds = f"{row['time']:,.0f}" if run.first_clear else "none"
        late = row["real_time/late_ticks"] / row["real_time/ticks"]
        print(f"| {seed} | {seconds} | {row['env_steps']:,} | {late:.2%} |", flush=True)


def generated(args: argparse.Namespace) -> None:
    print("| seed | env steps | of 200 unseen levels, cleared | progress on each of --levels |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in args.seeds:
            run_dir = Path(args.keep or scratch, f"seed-{seed}")
            words = [args.preset, "--seconds", args.seconds, "--seed", seed]
            words += ["--steps", args.steps] if args.steps else []
            run = train(words, episodes=200, keep=run_dir)
            results = [onstage.evaluate(run_dir, episodes=1, env={"level": n}) for n in args.levels]
            progress = ", ".join(f"{result['progress_mean']:.0%}" for result in results)
            steps, share = run.rows[-1]["env_steps"], run.evaluation["success_rate"]
            print(f"| {seed} | {steps:,} | {share:.1%} | {progress} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("speed").set_defaults(run=speed)
    for run, seconds in ((clear, 180), (robust, 180), (attached, 3600), (generated, 600)):
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        command.add_argument("--seconds", type=int, default=seconds)
        command.add_argument("--seeds", nargs="+", default=range(3))
        if run in (robust, attached):
            command.add_argument("level", help="a file, or a built-in level")
        if run in (robust, generated):
            command.add_argument("--keep", type=Path, help="a folder for the runs")
    commands.choices["robust"].add_argument("--live-attempts", type=int, default=12)
    commands.choices["generated"].add_argument("--preset", default="dash")
    commands.choices["generated"].add_argument("--steps", type=int)
    commands.choices["generated"].add_argument("--levels", nargs="+", default=[])
    clearing = commands.choices["clear"]
    clearing.add_argument("levels", nargs="+")
    clearing.add_argument("--preset", default="dash")
    clearing.add_argument("--stop", action="store_true", help="end each run at its first clear")
    args = parser.parse_args()
    print(f"On {describe()}:\n")
    args.run(args)


if __name__ == "__main__":
    main()
