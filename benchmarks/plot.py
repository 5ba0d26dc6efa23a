"""Draws docs/halfcheetah.png from what compare.py stored."""

import argparse
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from comparison.contenders import HERE, OURS
from comparison.results import MEASURE, RESULTS, Results
from comparison.tasks import MUJOCO_PEERS, TASKS
from onstage.api.experiments.history import Curve
from onstage.api.experiments.plots import draw_seeds

COLOURS = ("#d1495b", "#00798c", "#66a182", "#2e4057", "#edae49", "#8d6a9f", "#8d96a3")
TASK = TASKS["HalfCheetah"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--out", type=Path, default=HERE.parent / "docs" / "halfcheetah.png")
    args = parser.parse_args()
    results = Results(args.results)
    if not (ours := results.of(MEASURE, TASK, OURS)):
        sys.exit(f"error: {args.results} has no runs of {TASK.name}. Run compare.py first")
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for name, colour in zip((OURS, *MUJOCO_PEERS), COLOURS, strict=True):
        seeds = []
        for run in results.of(MEASURE, TASK, name):
            if scored := [(p.seconds, p.score) for p in run.curve if p.score is not None]:
                seeds.append(Curve(*np.transpose(scored)))
        if seeds:
            draw_seeds(axes, seeds, "range", {"color": colour})
            axes.plot([], [], color=colour, linewidth=2, label=name)
    axes.axhline(TASK.score, color="black", linewidth=0.6, linestyle=":")
    axes.set(
        title=f"HalfCheetah PPO on {ours[0].machine}: each seed, and the median",
        xlabel="seconds since the command started",
        ylabel="return, last 100 training episodes",
        xlim=(0, None),
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=4)
    figure.savefig(args.out, dpi=120)


if __name__ == "__main__":
    main()
