"""Every process's memory over a long run that is scraped, and that actors join and leave."""

import argparse
import itertools
import statistics
import time
from collections import defaultdict

import psutil

from cluster_parts import cluster, fetch, free_address, status, until
from machine import spread

WARM_UP_SECONDS, EVERY_SECONDS, LIMIT = 120, 5, 0.05
WINDOW_SECONDS = 120
"""Memory swings with what is in flight, so the first and last spells this long are compared."""


def megabytes(process: psutil.Process) -> float:
    """Less the pages of files: the kernel takes those back, which would hide a leak."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def main(what: list[str], minutes: float, sharded: bool, run_dir: str | None) -> bool:
    with cluster() as here:
        listen, web, shard = (free_address() for _ in range(3))
        words = [
            "run.steps=null",
            "--run-dir",
            run_dir or here.folder / "run",
            "--listen",
            listen,
            *here.tls,
        ]
        words += ["--metrics", web, *(["--replay", shard] if sharded else [])]
        watched = {"learner": here.start("learner", *what, *words)}
        if sharded:
            watched["shard"] = here.start("replay", "--listen", shard, *here.tls)
        watched["supervisor"] = here.start("actor", listen)
        until(lambda: status(web)["updates"])
        (watched["actor"],) = watched["supervisor"].children()
        (watched["Reverb"],) = watched["shard" if sharded else "learner"].children()

        sizes, began = defaultdict(list), time.monotonic()
        for turn in itertools.count():
            if (spent := time.monotonic() - began - WARM_UP_SECONDS) > 60 * minutes:
                break
            if turn % 12 == 0:
                guest = here.start("actor", listen)
            elif turn % 12 == 3:
                guest.kill() if turn % 24 == 3 else guest.terminate()
            for route in ("/metrics", "/api/curves"):
                fetch(web, route)
            for name, process in watched.items() if spent >= 0 else ():
                sizes[name].append(megabytes(process))
            time.sleep(EVERY_SECONDS)
        now = status(web)

    print(f"{now['env_steps']:,} steps, {now['updates']:,} updates, in {now['time']:.0f} s")
    growths, window = [], WINDOW_SECONDS // EVERY_SECONDS
    for name, series in sizes.items():
        first, last = series[:window], series[-window:]
        growths.append(statistics.median(last) / statistics.median(first) - 1)
        print(f"{name}, MB: {spread(first, '.1f')} to {spread(last, '.1f')}, {growths[-1]:+.1%}")
    return max(growths) < LIMIT


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="after the warm-up")
    parser.add_argument("what", nargs="*", default=["halfcheetah"], help="a preset, and settings")
    parser.add_argument("--run-dir", help="to keep the run")
    parser.add_argument("--shard", action="store_true")
    options = parser.parse_args()
    raise SystemExit(not main(options.what, options.minutes, options.shard, options.run_dir))
