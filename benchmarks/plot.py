"""Draws docs/halfcheetah.png from what compare.py stored."""

import argparse
import sys
from pathlib import Path

import matplotlib.pyplot as plt

from comparison.contenders import HERE, OURS
from comparison.curves import median_outcome, outcome
from comparison.results import MEASURE, RESULTS, Results
from comparison.tables import seconds_text
from comparison.tasks import MUJOCO_PEERS, TASKS

TASK = TASKS["HalfCheetah"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--out", type=Path, default=HERE.parent / "docs" / "halfcheetah.png")
    args = parser.parse_args()
    results = Results(args.results)
    if not (ours := results.of(MEASURE, TASK, OURS)):
        sys.exit(f"error: {args.results} has no runs of {TASK.name}. Run compare.py first")
    ends = {
        name: [outcome(run.curve, TASK) for run in runs]
        for name in (OURS, *MUJOCO_PEERS)
        if (runs := results.of(MEASURE, TASK, name))
    }
    medians = {name: median_outcome(own) for name, own in ends.items()}
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    for name in sorted(ends, key=lambda name: -medians[name].seconds):
        label = f"{name}: {seconds_text(medians[name])} s"
        axes.barh(label, medians[name].seconds, color="#d1495b" if name == OURS else "#b8c2cc")
        for end in ends[name]:
            axes.plot(end.seconds, label, "o" if end.reached else ">", color="#2e4057", ms=4)
    axes.set(
        title=f"PPO to a return of {TASK.score:,} on {TASK.name}, on {ours[0].machine}",
        xlabel="seconds since the command started\n"
        "Bars are medians, dots are seeds, and arrows are runs that were stopped short.",
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(args.out, dpi=120)


if __name__ == "__main__":
    main()
