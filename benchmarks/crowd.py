"""What actors and shards cost one learner, over TLS, and how soon actors follow its restart."""

import argparse
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil

from cluster_parts import Cluster, cluster, cpu_seconds, free_address, status, until
from machine import describe, read_curve, spread

SYNTHETIC = [sys.executable, Path(__file__).with_name("synthetic_actors.py")]
REPEATS = 3


class Run:
    def __init__(self, here: Cluster, *words: object) -> None:
        self.listen, self.web, self._here = free_address(), free_address(), here
        words += ("--run-dir", here.folder / "run", *here.tls, "run.steps=null")
        words += ("--listen", self.listen, "--metrics", self.web, "algo.snippet_length=32")
        self._start = partial(here.start, "learner", "halfcheetah", *words)
        self.learner = self._start()
        until(lambda: status(self.web))

    def add_synthetic_actors(self, *words: object) -> psutil.Popen:
        """Returns once all have delivered."""
        crowd = self._here.start(self.listen, *words, program=SYNTHETIC, stdout=subprocess.PIPE)
        crowd.nice(19)  # As `onstage train` would run so many, on the learner's cores.
        crowd.stdout.readline()
        return crowd

    def spend(self, updates: int) -> dict[str, float]:
        """Seconds, steps and each process's CPU time, from one update to a later one."""
        (rank,) = [c for c in self.learner.children() if "onstage_learner.ranks" in c.cmdline()]

        def after(count: int) -> dict[str, float]:
            until(lambda: self._last_row()["updates"] >= count, every=0.05)
            row = self._last_row()
            own = {"training": cpu_seconds(rank), "serving": cpu_seconds(self.learner)}
            return {key: row[key] for key in ("time", "env_steps", "updates")} | own

        first = after(self._last_row()["updates"] + 1)
        return {key: value - first[key] for key, value in after(first["updates"] + updates).items()}

    def _last_row(self) -> dict:
        """From the file, since asking for the status would cost the learner time."""
        return read_curve(self._here.folder / "run" / "metrics.jsonl")[-1]

    def restart(self) -> float:
        """Returns when the command began."""
        self.learner.kill()
        self.learner.wait()
        began, self.learner = time.monotonic(), self._start()
        return began


def update_rate() -> None:
    print("| actors | updates for each CPU second of training | cores that serve | MB | joins |")
    print("|---|---|---|---|---|")
    for count in (4, 1000):
        with cluster() as here:
            run = Run(here, "algo.batch_steps=16384")
            run.add_synthetic_actors("--count", count, "--envs", 1000 // count)
            spells = [run.spend(updates=12) for _ in range(REPEATS)]
            rate = spread((s["updates"] / s["training"] for s in spells), ".2f")
            serving = spread((s["serving"] / s["time"] for s in spells), ".2f")
            end, megabytes = status(run.web), run.learner.memory_info().rss / 1e6
            print(f"| {count} | {rate} | {serving} | {megabytes:.0f} | {len(end['actors'])} |")
            steps, dropped = sum(s["env_steps"] for s in spells), end["dropped_snippets"]
            print(f"  {steps:,} steps, {sum(dropped.values())} snippets dropped", flush=True)


def shards() -> None:
    """The update is made as cheap as it can be, so that the data keeps coming."""
    print(
        "| shards | steps/s | for each core that serves | and that trains too |\n|---|---|---|---|"
    )
    cheap = ["algo.hidden=[8]", "algo.epochs=1", "algo.minibatch_steps=65536"]
    for count in (1, 4):
        with cluster() as here:
            addresses = [free_address() for _ in range(count)]
            for address in addresses:
                here.start("replay", "--listen", address, *here.tls)
            run = Run(here, *cheap, "algo.batch_steps=65536", "--replay", *addresses)
            crowd = ["--count", 4, "--envs", 256, "--period", 0, "--shards", *addresses]
            run.add_synthetic_actors(*crowd)
            spells = [run.spend(updates=40) for _ in range(REPEATS)]
            cells = [
                spread(s["env_steps"] / sum(s[key] for key in keys) for s in spells)
                for keys in (["time"], ["serving"], ["serving", "training"])
            ]
            print(f"| {count} | {' | '.join(cells)} |", flush=True)


def restart() -> None:
    print("| actors | seconds until it has updated | and every actor has sent |\n|---|---|---|")

    def has_updated(run: Run) -> bool:
        return bool(status(run.web)["algo"])

    def stepping(run: Run) -> int:
        return sum(row["steps_per_second"] > 0 for row in status(run.web)["actors"])

    for name in ("4 real", "500 synthetic"):
        with cluster() as here:
            crowd, to_update, to_all = None, [], []
            if name == "4 real":
                run = Run(here, "run.checkpoint_seconds=2")
                here.start("actor", run.listen, "--processes", 4)
            else:
                run = Run(here, "run.checkpoint_seconds=2", "algo.batch_steps=16384")
                crowd = run.add_synthetic_actors("--count", 500)
            until(lambda here=here: any((here.folder / "run" / "checkpoints").glob("[!.]*")))
            for _ in range(REPEATS):
                began = run.restart()
                until(partial(has_updated, run))
                to_update.append(time.monotonic() - began)
                if crowd:
                    crowd.stdout.readline()
                else:
                    until(lambda run=run: stepping(run) == 4)
                to_all.append(time.monotonic() - began)
            print(f"| {name} | {spread(to_update, '.1f')} | {spread(to_all, '.1f')} |", flush=True)


if __name__ == "__main__":
    cases = {"update-rate": update_rate, "shards": shards, "restart": restart}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=cases)
    what = parser.parse_args().what
    print(f"All on {describe()}. Medians and ranges of {REPEATS}.\n")
    cases[what]()
