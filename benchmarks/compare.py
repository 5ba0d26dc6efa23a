"""Onstage beside its peers: the time to a score, and env steps a second. One run at a time.

search: tries four candidates for each peer and task, on seed 100. They are the settings of
  Onstage's preset, Onstage's settings for Adam, the peer's published settings, and a last try that
  depends on the peer: the best so far with torch.compile or with two threads, or another learning
  rate. Where the first two would be the same, one has twice the learning rate. The best is the
  soonest to the score, or else has the best score when it is cut.
measure: runs Onstage, and then each peer with its best candidate, for one seed after another.
tables: prints the results again.

A peer's run is cut at five times Onstage's time to the score. Every clock starts when the process
does. Whatever compiles code (C++, XLA or torch.compile) first gets an untimed run to cache it.
Results are saved after each run, and runs that are already saved are not made again.
Each peer is installed in an environment of its own, and its script in peers/ gives its settings.
"""

import argparse
import sys
from pathlib import Path

from comparison.contenders import OURS, PEERS
from comparison.results import MEASURE, RESULTS, SEARCH, Results
from comparison.schedule import TUNING_SEED, Schedule
from comparison.tables import tables
from comparison.tasks import MUJOCO, TASKS

CONTENDERS = {name.lower().replace(",", "").replace(" ", "-"): name for name in (OURS, *PEERS)}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("step", nargs="?", choices=[SEARCH, MEASURE, "tables"], help="default: search and measure")
    add("--tasks", nargs="+", choices=TASKS, default=[task.name for task in MUJOCO])
    add("--peers", nargs="+", type=str.lower, choices=CONTENDERS, default=list(CONTENDERS))
    add("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4], help="to measure")
    add("--limit", type=float, help="cut the peers' runs at this many seconds instead")
    add("--again", action="store_true", help="first delete the chosen runs from the results")
    add("--out", type=Path, default=RESULTS, help="the results file")
    args = parser.parse_args()
    if TUNING_SEED in args.seeds:
        parser.error(f"the peers are tuned on seed {TUNING_SEED}, so measure with other seeds")
    return args


def main() -> None:
    args = parse()
    results, failures = Results(args.out), 0
    steps = [step for step in (SEARCH, MEASURE) if args.step in (step, None)]
    chosen = {CONTENDERS[word] for word in args.peers}
    for task in map(TASKS.get, args.tasks):
        names = [name for name in (OURS, *task.peers) if name in chosen]
        schedule = Schedule(results, task, args.limit)
        for step in steps:
            if args.again:
                runs = [run for name in names for run in results.of(step, task, name)]
                results.remove([run for run in runs if step == SEARCH or run.seed in args.seeds])
            if step == SEARCH:
                schedule.search(names)
            else:
                schedule.measure(names, args.seeds)
        failures += schedule.failures
    print(f"\n{tables(results)}")
    if failures:
        sys.exit(f"error: {failures} of the runs crashed. The same command tries them again")


if __name__ == "__main__":
    main()
