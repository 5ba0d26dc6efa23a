"""Where a HalfCheetah run's time goes: start-up, its share of bare physics, and transport.

Transport is all the CPU time of Reverb, and of every thread but the main ones, which is gRPC, the
gateway and the metrics; and the main threads' `transport` phases, as if they never waited.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from actor import physics_rate
from machine import ONSTAGE, describe, read_curve, spread
from onstage_protos.runtime.processes import available_cores

SEEDS, SECONDS = range(3), 15


def cpu_seconds(learner: psutil.Process) -> tuple[float, float]:
    """In all, and beside the main threads of the learner and the actors."""
    total = beside = 0.0
    for process in (learner, *learner.children(recursive=True)):
        spent, main = sum(process.cpu_times()[:2]), process.threads()[0]
        is_reverb = "reverb_main" in " ".join(process.cmdline())
        total += spent
        beside += spent if is_reverb else spent - main.user_time - main.system_time
    return total, beside


def measure(seed: int) -> dict[str, float]:
    bare = physics_rate("cpu", available_cores(), bare=True, seconds=5)
    with tempfile.TemporaryDirectory() as run_dir:
        log, began = Path(run_dir, "metrics.jsonl"), time.time()
        command = [*ONSTAGE, "train", "halfcheetah", "--seed", str(seed), "--run-dir", run_dir]
        with psutil.Popen(command, stderr=subprocess.DEVNULL) as learner:
            try:
                while not (rows := [row for row in read_curve(log) if row["updates"]]):
                    time.sleep(0.1)
                time.sleep(3)
                first, before = read_curve(log)[-1], cpu_seconds(learner)
                time.sleep(SECONDS)
                last, after = read_curve(log)[-1], cpu_seconds(learner)
            finally:
                learner.terminate()
    rate = (last["env_steps"] - first["env_steps"]) / (last["time"] - first["time"])
    total, beside = (b - a for a, b in zip(before, after, strict=True))
    phases = ("actor_seconds/transport", "learner_seconds/transport")
    return {
        "seconds to the first line of metrics with an update": rows[0]["unix_time"] - began,
        "thousands of steps/s, learning": rate / 1000,
        "thousands of steps/s, bare physics on all cores": bare / 1000,
        "% of bare physics": 100 * rate / bare,
        "% of CPU time in gRPC, the gateway and Reverb": 100 * beside / total,
        "% more, at most, in the main threads' transport": (
            100 * sum(last[phase] - first[phase] for phase in phases) / total
        ),
    }


if __name__ == "__main__":
    runs = [measure(seed) for seed in SEEDS]
    print(f"{SECONDS} s of each of seeds {list(SEEDS)}, on {describe()}:\n\n| | |\n|---|---|")
    for name in runs[0]:
        print(f"| {name} | {spread((run[name] for run in runs), '.1f')} |")
