"""The built-in robots' speed by back end and batch size, and what its presets learn."""

import argparse
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from machine import ONSTAGE, describe, read_curve, spread
from onstage_actors.collect.env_cache import collector_for
from onstage_actors.collect.rollout import Published
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.physics.cpu import CpuEnv
from onstage_envs.registry import parse_env
from onstage_protos.data.graph.layers import PolicyBuilder
from onstage_protos.data.policy import PolicyData
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance

REPEATS, STEPS = 5, 32


class TimedBatch:
    """Adds up the time that MuJoCo spends stepping."""

    def __init__(self, env: CpuEnv) -> None:
        self._batch, self.seconds = env.batch, 0.0
        env.state = env.state._replace(physics=self)

    def __getattr__(self, name: str):
        method = getattr(self._batch, name)

        def timed(*arguments, **options):
            began = time.perf_counter()
            method(*arguments, **options)
            self.seconds += time.perf_counter() - began

        return timed if name in ("step", "rollout") else method


def overhead() -> None:
    """Both are timed within the same steps, so the machine's drift cancels."""
    for task in ("joystick", "getup", "jump"):
        for bundles in ((), "movement"):
            env = parse_env({"id": task, "backend": "cpu", "bundles": bundles}).build(128)
            env.reset(0)
            batch, rng, shares = TimedBatch(env), np.random.default_rng(0), []
            for _ in range(REPEATS):
                actions = rng.normal(0, 0.3, (2 * STEPS, env.count, 12))
                batch.seconds, began = 0.0, time.perf_counter()
                for action in actions:
                    env.step(action)
                shares.append((time.perf_counter() - began) / batch.seconds - 1)
            print(f"{task} {bundles or ''}: task code adds {spread(shares, '.1%')}")


def speed(backend: str, sizes: list[int], robot: str) -> None:
    """Of an actor's whole loop, with a policy of the presets' size that acts at random."""
    for count in sizes:
        began = time.perf_counter()
        env = parse_env({"id": "joystick", "backend": backend, "robot": robot}).build(count)
        weights, inputs = (
            {"log_std": np.full(12, -1.2, np.float32)},
            env.spec.observations["policy"],
        )
        for i, shape in enumerate(itertools.pairwise([inputs.size, 128, 128, 12])):
            weights[f"body.{i}.weight"] = np.zeros(shape, np.float32)
            weights[f"body.{i}.bias"] = np.zeros(shape[1], np.float32)
        builder = PolicyBuilder(weights)
        out = builder.mlp(builder.observation("policy", inputs), "body", "elu")
        builder.output("output", out, np.float32, [None, 12])
        policy = PolicyData(inputs, env.spec.action, "gaussian", builder.build(), weights)
        published = Published(1, policy, Guidance())
        collector, seconds = collector_for(env, Watchdog(None)), []
        collector.reset(0)
        for _ in range(1 + REPEATS):
            collector.collect(lambda p=published: p, STEPS, Stopwatch(ACTOR_PHASES))
            seconds.append(time.perf_counter() - began)
            began = time.perf_counter()
        rates = spread(STEPS * count / spent for spent in seconds[1:])
        print(
            f"{robot}, {backend}, {count} envs: {rates} steps/s, the first after {seconds[0]:.0f} s"
        )


def learn(words: list[str], seeds: list[int], keep: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds:
            run_dir = Path(keep or scratch, f"{'-'.join(words)}-{seed}".replace("/", "-"))
            train = [*ONSTAGE, "train", *words, "--seed", str(seed), "--run-dir", run_dir]
            subprocess.run(train, check=True, stderr=subprocess.DEVNULL)
            steps = read_curve(run_dir / "metrics.jsonl")[-1]["env_steps"]
            for backend in ("cpu", "mjx"):
                score = [*ONSTAGE, "eval", run_dir, f"env.backend={backend}", "--episodes", "100"]
                result = json.loads(subprocess.check_output([*score, "--json"]))
                shown = {k: round(v, 3) for k, v in result.items() if not k.startswith("reward_")}
                print(f"{' '.join(words)}, seed {seed}, {steps:,} steps, on {backend}: {shown}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("overhead").set_defaults(run=overhead)
    command = commands.add_parser("speed")
    command.add_argument("backend")
    command.add_argument("sizes", type=int, nargs="+")
    command.add_argument("--robot", default="fourbar")
    command.set_defaults(run=speed)
    command = commands.add_parser("learn")
    command.add_argument("words", nargs="+", help="a preset, and settings")
    command.add_argument("--seeds", type=int, nargs="+", default=[0])
    command.add_argument("--keep", metavar="DIR", help="for the run folders")
    command.set_defaults(run=learn)
    options = vars(parser.parse_args())
    print(f"On {describe()}:")
    options.pop("run")(**options)
