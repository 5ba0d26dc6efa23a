"""Snippet-PPO with each part changed in turn, and a picture of where attempts die.

Results are added to results/ablation.jsonl as they come, and what is there is not run again.
Nothing here is timed, so runs may share the machine.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from dash_runs import train
from machine import ONSTAGE, read_curve, spread

HERE = Path(__file__).parent
RESULTS, PICTURE = HERE / "results" / "ablation.jsonl", HERE.parent / "docs" / "deaths.png"
LEVEL, TICKS, SEEDS = "meadow", 900_000, range(5)
GAME = (f"env.level={LEVEL}", "env.rules=1")
TICKS_AFTER_A_CLEAR = 240_000

BASE = "dash-by-heart"
PLAIN = "algo.route_steps=0"
WINDOWS = "algo.look_ahead=0 algo.snippet_length=20"
VARIANTS = {
    "`dash-by-heart`": BASE,
    "`dash-classic`": "dash-classic",
    "`dash-classic`, cloning first": "dash-classic algo.demos={demo} algo.clone_updates=50",
    "no route": f"{BASE} {PLAIN}",
    "no practice": f"{BASE} env.rewind_share=0",
    "no position": f"{BASE} env.sees_position=false",
    "no random actions": f"{BASE} algo.random_actions=0",
    "sticky actions, 0.25": f"{BASE} algo.sticky_actions=0.25",
    "no action repeat": f"{BASE} env.action_repeat=1 algo.look_ahead=108 algo.gamma=0.988",
    "windows of 60 ticks, no look-ahead": f"{BASE} {WINDOWS}",
    "the same, with bootstrap": f"{BASE} {WINDOWS} algo.bootstrap=true",
    "no death floor": f"{BASE} algo.death_floor=0",
    "no warm-up": f"{BASE} algo.warm_up_updates=0",
    "no frontier": f"{BASE} algo.frontier_share=0",
    "a frontier that does not adapt": f"{BASE} algo.adaptive_frontier=false",
    "no self-imitation": f"{BASE} algo.imitation_weight=0",
    "self-imitation at 0.5 x 3 epochs": f"{BASE} algo.imitation_weight=0.5 algo.imitation_epochs=3",
    "no strata and no recent attempts": f"{BASE} algo.best_strata=1 algo.recent_share=0",
    "no idleness": f"{BASE} algo.idle_weight=0",
    "8 envs, not 96": f"{BASE} actor.envs=8",
    "cloning first": f"{BASE} algo.demos={{demo}} algo.clone_updates=10",
    "DAgger first": f"{BASE} algo.dagger=true algo.clone_updates=10",
}
PICTURED = ("`dash-classic`", "no route", "`dash-by-heart`")


def measure(name: str, seed: int, demo: Path) -> None:
    words = VARIANTS[name].format(demo=demo).split()
    repeat = 1 if words[0] == "dash-classic" or "env.action_repeat=1" in words else 3
    pictured, cleared_at = name in PICTURED and seed == SEEDS[0], []

    def enough(status: dict) -> bool:
        if pictured or not status["trials"]["cleared"]:
            return False
        cleared_at.append(status["env_steps"])
        return (cleared_at[-1] - cleared_at[0]) * repeat >= TICKS_AFTER_A_CLEAR

    run = train([*words, *GAME, "--seed", seed, "--steps", TICKS // repeat], enough)
    first, last = run.first_clear, run.rows[-1]
    result = {
        "name": name,
        "seed": seed,
        "ticks": first and first["env_steps"] * run.repeat,
        "later_trials": last["trials/cleared"] + last["trials/relapses"] - bool(first),
        "relapses": last["trials/relapses"],
        "progress": run.evaluation["progress_mean"],
    }
    if pictured:
        result["deaths"] = [(steps * run.repeat, deaths) for steps, deaths in run.deaths]
    with RESULTS.open("a") as file:
        file.write(json.dumps(result, separators=(",", ":")) + "\n")


def tabulate(results: list[dict]) -> None:
    print("| | cleared | thousand ticks to a clear | later trials that fail | final progress |")
    print("|---|---|---|---|---|")
    for name in VARIANTS:
        runs = [result for result in results if result["name"] == name]
        ticks = [run["ticks"] / 1000 for run in runs if run["ticks"] is not None]
        later, relapses = (sum(run[key] for run in runs) for key in ("later_trials", "relapses"))
        cells = [
            f"{len(ticks)} of {len(runs)}",
            spread(ticks) if ticks else "",
            f"{relapses} of {later}" if later else "",
            spread((run["progress"] for run in runs), ".0%") if runs else "",
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def draw(results: list[dict]) -> None:
    figure, axes = plt.subplots(
        1, len(PICTURED), figsize=(10, 3.4), sharey=True, layout="constrained"
    )
    edges = np.linspace(0, TICKS, 13)
    for name, ax in zip(PICTURED, axes, strict=True):
        series = next(r["deaths"] for r in results if r["name"] == name and "deaths" in r)
        ticks, totals = map(np.array, zip(*series, strict=True))
        so_far = np.array([np.interp(edges, ticks, column, left=0) for column in totals.T])
        deaths = np.diff(so_far, axis=1).reshape(50, 2, -1).sum(axis=1)
        ax.set_facecolor("0.94")
        mesh = ax.pcolormesh(
            edges / 1000,
            np.linspace(0, 100, 51),
            np.ma.masked_less(deaths, 0.3),
            cmap="inferno_r",
            norm=plt.matplotlib.colors.LogNorm(0.3, 200),
        )
        ax.set(title=name.strip("`"), xlabel="thousand ticks of training")
    axes[0].set_ylabel(f"% of the way along {LEVEL}")
    figure.colorbar(mesh, ax=axes, label="deaths of attempts from the start")
    figure.savefig(PICTURE, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    jobs, done = parser.parse_args().jobs, {(r["name"], r["seed"]) for r in read_curve(RESULTS)}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        demo = Path(scratch, "demo.npz")
        record = ["dash", "record", demo, *GAME]
        subprocess.run([*ONSTAGE, *record], check=True, capture_output=True)
        todo = [(name, seed) for seed in SEEDS for name in VARIANTS if (name, seed) not in done]
        list(pool.map(lambda job: measure(*job, demo), todo))
    tabulate(read_curve(RESULTS))
    draw(read_curve(RESULTS))


if __name__ == "__main__":
    main()
