"""How a HalfCheetah run's time and memory grow with ten times each of four things."""

import argparse
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from machine import ONSTAGE, describe, megabytes, read_curve, spread
from onstage_envs.tasks.locomotion import HalfCheetah

STEPS = 200_000
CASES = {
    "2 actors of 64 envs, 17 observations": [],
    "10 times the envs, and the batch": ["actor.envs=640", "algo.batch_steps=40960"],
    "10 times the actors, and the batch": ["actor.processes=20", "algo.batch_steps=40960"],
    "10 times the observations": [f"env.id={__file__}:Wide"],
    "10 times the steps": [f"run.steps={10 * STEPS}"],
}


class Wide(HalfCheetah):
    def observe(self, xp, random, carry, data):
        seen = super().observe(xp, random, carry, data)["policy"]
        return {"policy": xp.hstack([seen * (1 + i / 7) for i in range(10)])}


def measure(words: list[str], seed: int) -> tuple[float, ...]:
    base = ["actor.processes=2", "actor.envs=64", "algo.batch_steps=4096", "algo.optimizer=adam"]
    base += [f"run.steps={STEPS}", f"run.seed={seed}"]
    settings = dict(word.split("=", 1) for word in (*base, *words))
    with tempfile.TemporaryDirectory() as run_dir:
        command = [*ONSTAGE, "train", "halfcheetah", "--run-dir", run_dir]
        command += map("=".join, settings.items())
        began, peak = time.time(), 0.0
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, megabytes(process.pid))
                time.sleep(2)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        rows = [row for row in read_curve(Path(run_dir, "metrics.jsonl")) if row["updates"]]
    return rows[-1]["env_steps"], rows[0]["unix_time"] - began, rows[-1]["unix_time"] - began, peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    print(f"Seeds {seeds}, on {describe()}:\n")
    print(
        "| | env steps | seconds to an update | seconds in all | most MB |\n|---|---|---|---|---|"
    )
    for name, words in CASES.items():
        columns = zip(*(measure(words, seed) for seed in seeds), strict=True)
        print(f"| {name} | {' | '.join(map(spread, columns))} |", flush=True)
