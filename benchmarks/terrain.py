"""Terrain's speed beside flat ground's, and how policies do on the course, on each back end."""

import argparse
import time
from pathlib import Path
from statistics import fmean

import onstage
from machine import describe, spread
from onstage.api.results import policy_and_env
from onstage.config.sources import resolve
from onstage_actors.collect.env_cache import collector_for
from onstage_actors.collect.rollout import Published
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.tasks.terrain.course import DIFFICULTIES
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance

REPEATS, STEPS = 5, 64
PRESETS = ("joystick", "terrain", "terrain-accel")


def speed(run: Path, backend: str, envs: int) -> None:
    """Of an actor's whole loop. The presets take turns, so that the machine's drift cancels."""
    published = Published(1, policy_and_env(run, {})[0], Guidance())
    collectors, rates = {}, {preset: [] for preset in PRESETS}
    for preset in PRESETS:
        env = resolve(preset, {"env": {"backend": backend}}).env.build(envs)
        collectors[preset] = collector_for(env, Watchdog(None))
        collectors[preset].reset(0)
    for _ in range(1 + REPEATS):  # The first compiles, and leaves the pad.
        for preset, collector in collectors.items():
            began = time.perf_counter()
            rollout = collector.collect(lambda: published, STEPS, Stopwatch(ACTOR_PHASES))
            rates[preset].append(rollout.steps.valid.sum() / (time.perf_counter() - began))
    print(f"| {backend}, {envs:,} envs | steps/s | of flat ground's |\n|---|---|---|")
    for preset, own in rates.items():
        shares = [rate / flat for rate, flat in zip(own, rates["joystick"], strict=True)]
        print(f"| `{preset}` | {spread(own[1:])} | {spread(shares[1:], '.0%')} |")


def score(runs: list[Path], backends: list[str]) -> None:
    print("| run | on | crossed, up to difficulty 0.5 | failed, of all |\n|---|---|---|---|")
    for run in runs:
        for backend in backends:
            result = onstage.evaluate(run, env={"id": "terrain", "backend": backend})
            easier = fmean(
                rate
                for rates in result["success_table"].values()
                for rate, difficulty in zip(rates, DIFFICULTIES, strict=True)
                if difficulty <= 0.5
            )
            failed = 1 - result["success_rate"]
            print(f"| {run.name} | `{backend}` | {easier:.1%} | {failed:.1%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("speed")
    command.add_argument("run", type=Path, help="whose policy walks")
    command.add_argument("--backend", default="cpu")
    command.add_argument("--envs", type=int, default=128)
    command.set_defaults(command=speed)
    command = commands.add_parser("score")
    command.add_argument("runs", type=Path, nargs="+")
    command.add_argument("--backends", nargs="+", default=["cpu", "mjx"])
    command.set_defaults(command=score)
    options = vars(parser.parse_args())
    print(f"On {describe()}:\n")
    options.pop("command")(**options)
