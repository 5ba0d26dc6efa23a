"""SAC's speed beside its peers', replay's memory, and MADDPG's cost by agents."""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import torch
from gymnasium.spaces import Box
from torch.utils.flop_counter import FlopCounterMode

from comparison.contenders import HERE, OURS, Candidate, Command, peer_command
from comparison.curves import Point
from comparison.runs import SPARE_SECONDS, rehearse, seconds_of_learning, watch
from comparison.tasks import SAC
from machine import ONSTAGE, describe, read_curve, spread
from onstage.config.sources import resolve
from onstage_envs.adapters.gymnasium_spaces import to_multi_agent_spec
from onstage_protos.data.snippets import Snippets, snippet_dtype
from onstage_protos.runtime.processes import keep_memory_flat
from onstage_protos.runtime.stopwatch import LEARNER_PHASES
from onstage_replay.store import Store

SAME_WORK = {"hidden": [256, 256], "batch_size": 256, "replay_ratio": 256, "warm_up": 1000}
"""For every library's SAC. With this ratio, there is one gradient step for each env step."""
NEW_STEPS = 128
COMPILED = Candidate(threads=2, compile=True)
PEER_SET_UPS = {
    "Stable-Baselines3": ("Stable-Baselines3", Candidate(threads=2), NEW_STEPS),
    "Stable-Baselines3, compiled": ("Stable-Baselines3", COMPILED, NEW_STEPS),
    "SBX, 1 gradient step a call": ("SBX", Candidate(), 1),
    f"SBX, {NEW_STEPS} gradient steps a call": ("SBX", Candidate(), NEW_STEPS),
    "RLtools, 1 thread": ("RLtools", Candidate(), 1),
    "RLtools, 2 threads": ("RLtools", Candidate(threads=2), 1),
}
"""The peer, its candidate, and the env steps between its updates."""


def noise(count: int, dtype: np.dtype, random: np.random.Generator) -> Snippets:
    """Which does not compress."""
    snippets = np.zeros(count, dtype)
    for name in dtype.names:
        if dtype[name].base.kind == "f":
            snippets[name] = random.uniform(-1, 1, snippets[name].shape)
    snippets["valid"] = True
    return snippets


def onstage_rate(seed: int, seconds: float) -> tuple[float, float]:
    """Gradient steps a second, and the learner's share of time spent on replay."""
    settings = SAME_WORK | {"name": "sac", "new_steps": NEW_STEPS}
    same = [f"algo.{key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as run_dir:
        flags = ["--seconds", str(seconds + 6), "--seed", str(seed), "--run-dir", run_dir]
        train = [*ONSTAGE, "train", "HalfCheetah-v5", *same, *flags]
        subprocess.run(train, check=True, capture_output=True)
        rows = read_curve(Path(run_dir, "metrics.jsonl"))
    first, *_, last = (row for row in rows[:-1] if row.get("algo/gradient_steps"))
    spent = {
        p: last[f"learner_seconds/{p}"] - first[f"learner_seconds/{p}"] for p in LEARNER_PHASES
    }
    steps = last["algo/gradient_steps"] - first["algo/gradient_steps"]
    return steps / (last["time"] - first["time"]), spent["transport"] / sum(spent.values())


def peer_rate(command: Command, seed: int, seconds: float) -> float:
    """Gradient steps a second, from the first that were logged to the last."""

    def rises(curve: list[Point]) -> list[Point]:
        return [after for before, after in pairwise(curve) if after.updates > before.updates]

    def is_over(curve: list[Point]) -> bool:
        return seconds_of_learning(rises(curve)) >= seconds

    first, *_, last = rises(watch(command, SAC, seed, is_over, seconds + SPARE_SECONDS))
    return (last.updates - first.updates) / (last.seconds - first.seconds)


def speed(seeds: list[int], seconds: float) -> None:
    """Each peer runs in the two ways that might be its fastest. All take turns within each seed."""
    commands, rates, shares = {}, defaultdict(list), []
    for title, (name, candidate, new_steps) in PEER_SET_UPS.items():
        changes = SAME_WORK | {"new_steps": new_steps, "envs": min(new_steps, 16)}
        commands[title] = peer_command(name, SAC, candidate, **changes, eval_steps=None)
        rehearse(commands[title], SAC)
    for seed in seeds:
        rate, share = onstage_rate(seed, seconds)
        rates[OURS].append(rate)
        shares.append(share)
        for title, command in commands.items():
            rates[title].append(peer_rate(command, seed, seconds))
    print(f"| SAC, seeds {seeds} | gradient steps/s |\n|---|---|")
    for title, own in rates.items():
        print(f"| {title} | {spread(own)} |")
    medians = {title: statistics.median(own) for title, own in rates.items()}
    lead = medians.pop(OURS) / max(medians.values())
    print(f"\nOnstage makes {lead:.2f} times as many as the fastest peer.")
    print(f"Its learner spends {spread(shares, '.1%')} of its time on replay.")


def memory() -> None:
    config, random = (
        resolve("halfcheetah-sac", {"algo": {"capacity": 10**6}}),
        np.random.default_rng(0),
    )
    spec, (table, *_) = config.env.build(1).spec, config.algo.tables()
    dtype = snippet_dtype(spec, config.algo.orders())
    # One observation, the action, the reward and two flags.
    raw = 10**6 * (4 * (spec.observations["policy"].size + spec.action.elements + 1) + 2)
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Store([table], Path(scratch, "log"))) as store,
    ):
        both = psutil.Process(), psutil.Process(store.server.process.pid)
        before = sum(process.memory_info().rss for process in both)
        for times in (1, 2, 3):
            for _ in range(0, table.max_size, 16):
                store.insert(table.name, noise(16, dtype, random)).result()
            used = sum(process.memory_info().rss for process in both) - before
            print(
                f"After {times} million: {used / 1e6:.0f} MB, {used / raw:.2f} times the raw size"
            )


def curves(folder: Path) -> None:
    """Draws docs/off-policy.png from the runs that `learning.py --keep` left."""
    import matplotlib.pyplot as plt

    figure, (cheetah, spread) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for axes, preset, colour, whose, published in (
        (cheetah, "halfcheetah-sac", "#d1495b", "CleanRL's SAC", {1: 9635}),
        (cheetah, "halfcheetah-td3", "#00798c", "CleanRL's TD3", {1: 9583}),
        (spread, "spread", "#2e4057", "XuanCe's MADDPG", {1: -26.7, 2: -15.9, 3: -11.2}),
    ):
        for i, run_dir in enumerate(sorted(folder.glob(f"{preset}-[0-9]*"))):
            rows = [r for r in read_curve(run_dir / "metrics.jsonl") if r["episode_return"]]
            steps, returns = ([r[key] for r in rows] for key in ("env_steps", "episode_return"))
            axes.plot(np.divide(steps, 1e6), returns, color=colour, label="" if i else preset)
        marker = "x" if "TD3" in whose else "o"
        axes.plot(*zip(*published.items(), strict=True), marker, color=colour, label=whose)
    for axes, title in ((cheetah, "HalfCheetah"), (spread, "simple_spread_v3, for each agent")):
        axes.set(
            title=title, xlabel="million env steps", ylabel="return, last 100 training episodes"
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right")
        axes.set_xlim(left=0)
    figure.savefig(HERE.parent / "docs" / "off-policy.png", dpi=100)


def agents() -> None:
    keep_memory_flat()  # As the learner does.
    torch.set_num_threads(1)
    settings, learners, seconds = resolve("spread", {}).algo, {}, defaultdict(list)
    for count in (2, 8):
        spec = to_multi_agent_spec(
            dict.fromkeys(range(count), Box(-1, 1, (18,))), [Box(0, 1, (5,))] * count
        )
        maddpg = settings.build(spec, torch.manual_seed(0), torch.device("cpu"))
        rows = settings.batch_size // settings.snippet_length
        snippets = noise(rows, snippet_dtype(spec, settings.orders()), np.random.default_rng(0))
        snippets["obs.critic"] = 1
        learners[count] = maddpg, maddpg.transitions(snippets, torch.ones(rows))

    @torch.inference_mode()
    def step(count: int, times: int) -> None:
        maddpg, batch = learners[count]
        for maddpg.gradient_steps in range(times):
            maddpg.learn(batch, settings.lr)

    for _ in range(6):
        for count in learners:
            began = time.perf_counter()
            step(count, 20)
            seconds[count].append((time.perf_counter() - began) / 20)
    print("| agents | ms a gradient step | GFLOP in it | GFLOP/s |\n|---|---|---|---|")
    for count, (_, *own) in seconds.items():
        with FlopCounterMode(display=False) as counter:
            step(count, settings.policy_delay)
        work = counter.get_total_flops() / settings.policy_delay / 1e9
        cells = spread((1e3 * s for s in own), ".1f"), f"{work:.2f}", spread(work / s for s in own)
        print(f"| {count} | {' | '.join(cells)} |")


if __name__ == "__main__":
    commands = {command.__name__: command for command in (speed, memory, agents)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*commands, "curves"])
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="for curves")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4], help="for speed")
    parser.add_argument("--seconds", type=float, default=15, help="for speed: of each run")
    args = parser.parse_args()
    commands["speed"] = partial(speed, args.seeds, args.seconds)
    chosen = commands.get(args.what) or partial(curves, args.runs)
    print(f"On {describe()}:\n")
    chosen()
