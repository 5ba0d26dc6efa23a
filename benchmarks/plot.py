"""Draws docs/halfcheetah.png from what compare.py stored, and prints its tables again."""

import json

import matplotlib.pyplot as plt
import numpy as np

from compare import HERE, RESULTS, SCORES, tables
from onstage.api.experiments.history import Curve
from onstage.api.experiments.plots import draw_seeds

COLOURS = ("#d1495b", "#00798c", "#2e4057", "#edae49")


def main() -> None:
    stored = json.loads(RESULTS.read_text())
    results = stored["tasks"]["HalfCheetah"]
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for (name, curves), colour in zip(results["curves"].items(), COLOURS, strict=True):
        known = [np.array([row for row in curve if row[2] is not None]) for curve in curves]
        seeds = [Curve(rows[:, 0], rows[:, 2]) for rows in known]
        draw_seeds(axes, seeds, "range", {"color": colour})
        axes.plot([], [], color=colour, linewidth=2, label=name)
    axes.axhline(SCORES["HalfCheetah"], color="black", linewidth=0.6, linestyle=":")
    axes.set(
        title=f"HalfCheetah PPO on {results['machine']}: each seed, and the median",
        xlabel="seconds since the command started",
        ylabel="return, last 100 training episodes",
        xlim=(0, None),
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=4)
    figure.savefig(HERE.parent / "docs" / "halfcheetah.png", dpi=120)
    print(tables(stored))


if __name__ == "__main__":
    main()
