"""Time and env steps to a score on pixels, memory, masks and plain ids, beside Stable-Baselines3.

Runs go one at a time, and every clock starts when the process does. A run has reached its score
when the mean return of its last 100 training episodes has; with run.eval_steps, when an evaluation
has. Each result is added to results/suites.jsonl, and what is there is not run again.

A peer is first tried for a moment with each number of threads and each kind of vector env, and is
then timed with the fastest. peers/run_sb3_suites.py says where its settings come from.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

from comparison.contenders import HERE, install
from comparison.curves import first_steps, steps_per_second
from machine import ONSTAGE, describe, read_curve, spread
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_learner.models.encoders.images import layout_of, usual_network
from onstage_protos.runtime.processes import available_cores, reap

RESULTS = HERE / "results" / "suites.jsonl"
TRIAL_SECONDS, START_SECONDS, POINTS = 20, 120, 60


class Case(NamedTuple):
    """With no `score`, it measures steps/s, for `seconds` after the first steps."""

    words: str
    score: float | None
    seconds: float
    peers: tuple[str, ...] = ()


CASES = {
    "lunarlander": Case("LunarLander-v3", 250, 120),
    "hopper": Case("Hopper-v5", 2500, 120),
    "swimmer": Case("Swimmer-v5", 100, 120),
    "taxi": Case("Taxi-v4", 7, 120),
    "cartpole-memory": Case("popgym", 0.95, 600, ("zoo-lstm",)),
    "repeat-previous": Case("popgym env.id=popgym-RepeatPreviousEasy-v0", 0.9, 600),
    "breakout": Case("minatar", 25, 1200, ("purejaxrl", "gymnax", "zoo-atari")),
    "freeway": Case("minatar env.id=MinAtar/Freeway-v1", 55, 1200),
    "pong-speed": Case("atari", None, 60, ("as-onstage",)),
    "pong": Case("atari", 18, 3600),
    "pong-v4": Case("atari env.id=PongNoFrameskip-v4", 18, 3600),
}

Curve = list[list]
"""Rows of seconds, env steps, and the return that counts, if there is one yet."""


def point(row: dict, began: float, evaluated: bool) -> list:
    if evaluated:
        score = row.get("eval/return_mean")
    else:
        score = row["episode_return"] if row["episodes"] >= 100 else None
    # Onstage's own `time` starts a moment after its process does.
    seconds = row["unix_time"] - began if "unix_time" in row else row["time"]
    return [round(seconds, 1), row["env_steps"], score]


def reaching(curve: Curve, case: Case) -> list | None:
    if case.score is None:
        return None
    scored = (row for row in curve if row[0] <= case.seconds and row[2] is not None)
    return next((row for row in scored if row[2] >= case.score), None)


def is_over(curve: Curve, case: Case) -> bool:
    if not (curve and curve[-1][1]):
        return False
    if case.score is None:
        return curve[-1][0] - first_steps(curve) >= case.seconds
    return curve[-1][0] >= case.seconds or bool(reaching(curve, case))


def watch(command: Callable[[Path], list], case: Case, seed: int, evaluated: bool = False) -> Curve:
    """Runs `command(folder)`, which writes metrics.jsonl there, until the case is decided."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as output:
        folder, began = Path(scratch), time.time()
        flags = ["--seed", str(seed), "--seconds", str(case.seconds + START_SECONDS)]
        process = subprocess.Popen(
            [*command(folder), *flags],
            env={**os.environ, "BENCHMARK_START": str(began)},
            stdout=output,
            stderr=output,
            process_group=0,
        )
        curve: Curve = []
        code = None
        try:
            while code is None and not is_over(curve, case):
                # Less often as the file grows, so that reading it takes little from the run.
                time.sleep(1 + len(curve) / 100)
                code = process.poll()
                curve = [
                    point(row, began, evaluated) for row in read_curve(folder / "metrics.jsonl")
                ]
        finally:
            process.send_signal(signal.SIGINT)
            reap(process, grace=10)
        if code or not any(row[1] for row in curve):
            output.seek(0)
            sys.exit(f"{command(folder)} failed:\n{output.read()[-3000:]}")
    return curve


def config_of(case: Case):
    what, *words = case.words.split()
    return resolve(what, read_words(words))


def run_onstage(case: Case, seed: int) -> Curve:
    def command(folder: Path) -> list:
        return [*ONSTAGE, "train", *case.words.split(), "--run-dir", folder]

    return watch(command, case, seed, evaluated=bool(config_of(case).run.eval_steps))


def peers_settings(case: Case, recipe: str) -> dict:
    """With `as-onstage`, ours: the network, the frames, and as many envs as two actors have."""
    if recipe != "as-onstage":
        return {"recipe": recipe}
    config = config_of(case)
    if config.algo.name != "ppo":
        sys.exit(f"the peer can copy only PPO's settings, and '{case.words}' is {config.algo.name}")
    frames = config.env.model_dump(include={"frame_size", "frame_stack", "frame_skip"})
    shape = (frames["frame_stack"], frames["frame_size"], frames["frame_size"])
    layers, width = usual_network(layout_of(shape))
    network = {"layers": layers, "width": width} | config.algo.model_kwargs
    own = {"recipe": recipe, "envs": (config.actor.processes or 2) * config.actor.envs}
    return config.algo.model_dump(mode="json") | frames | network | own


def run_peer(python: Path, case: Case, settings: dict, seed: int) -> Curve:
    def command(folder: Path) -> list:
        script = [python, HERE / "peers" / "run_sb3_suites.py", "--out", folder / "metrics.jsonl"]
        return [*script, "--task", config_of(case).env.id, "--preset", json.dumps(settings)]

    return watch(command, case, seed)


def try_set_ups(python: Path, case: Case, recipe: str) -> list[dict]:
    """The peer's steps/s with each, the fastest first."""
    trial, tried = case._replace(score=None, seconds=min(case.seconds, TRIAL_SECONDS)), []
    vectors = ("dummy", "subproc", *(["ale"] if recipe == "as-onstage" else []))
    for vector, threads in product(vectors, sorted({1, available_cores()})):
        set_up = {"vector": vector, "threads": threads}
        curve = run_peer(python, trial, peers_settings(case, recipe) | set_up, seed=0)
        tried.append(set_up | {"steps_per_second": rate(curve)})
        print(f"{recipe}: {tried[-1]}", flush=True)
    return sorted(tried, key=lambda each: -each["steps_per_second"])


def rate(curve: Curve) -> float:
    return round(steps_per_second(curve)) if len({row[1] for row in curve} - {0}) > 1 else 0


def outcome(curve: Curve, case: Case) -> dict:
    reached, scores = reaching(curve, case), [row[2] for row in curve if row[2] is not None]
    return {
        "seconds": reached and reached[0],
        "env_steps": reached and reached[1],
        "best": max(scores, default=None),
        "steps_per_second": rate(curve),
        "curve": [*curve[: -1 : 1 + len(curve) // POINTS], curve[-1]],
    }


class Results:
    """Those of one case. A result counts only for the same command, settings, score and limit."""

    def __init__(self, path: Path, name: str, case: Case) -> None:
        self._path = path
        settings = config_of(case).to_tree()
        self._about = {
            "case": name,
            "words": case.words,
            "score": case.score,
            "limit": case.seconds,
        }
        self._about["settings"] = {key: settings[key] for key in ("env", "actor", "algo")}

    def find(self, **labels: object) -> list[dict]:
        wanted = self._about | labels
        if labels.get("who") not in ("Onstage", "as-onstage"):  # Ours don't bear on a peer's own.
            del wanted["words"], wanted["settings"]
        rows = read_curve(self._path)
        return [row for row in rows if all(row.get(key) == wanted[key] for key in wanted)]

    def add(self, **result: object) -> None:
        with self._path.open("a") as file:
            row = self._about | {"machine": describe()} | result
            file.write(json.dumps(row, separators=(",", ":")) + "\n")


def measure(case: Case, who: str, seed: int, results: Results, python: Path | None) -> dict:
    if who == "Onstage":
        return outcome(run_onstage(case, seed), case)
    python = python or install("sb3_suites")
    if not results.find(who=who, kind="set-ups"):
        results.add(who=who, kind="set-ups", tried=try_set_ups(python, case, who))
    fastest = results.find(who=who, kind="set-ups")[0]["tried"][0]
    set_up = {key: fastest[key] for key in ("vector", "threads")}
    return set_up | outcome(run_peer(python, case, peers_settings(case, who) | set_up, seed), case)


def how_far(run: dict) -> str:
    best = "no score" if run["best"] is None else f"at best {run['best']:.4g}"
    return f"not in {run['curve'][-1][0]:,.0f} ({best})"


def table_rows(name: str, case: Case, results: Results) -> list[str]:
    lines, ours = [], None
    for who in ("Onstage", *case.peers):
        if not (runs := results.find(who=who, kind="run")):
            continue
        rates = [run["steps_per_second"] for run in runs]
        seconds, steps = (
            [run[key] or math.inf for run in runs] for key in ("seconds", "env_steps")
        )
        cost = statistics.median(seconds) if case.score else 1 / max(statistics.median(rates), 1e-9)
        if who == "Onstage":
            ours, lead = cost, ""
        elif ours is None or ours == math.inf:
            lead = ""
        else:
            lead = f"{cost / ours:.1f}" if cost < math.inf else "the peer did not reach it"
        cells = [name, who, f"{case.score or ''}", ", ".join(str(run["seed"]) for run in runs)]
        if case.score:
            each = [f"{run['seconds']:,.0f}" if run["seconds"] else how_far(run) for run in runs]
            cells += ["; ".join(each), spread(steps).replace("inf", "more")]
        else:
            cells += ["", ""]
        lines.append(f"| {' | '.join([*cells, spread(rates), lead])} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--who", nargs="*", help="Onstage, or peers' recipes. None: only the table")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for Onstage")
    parser.add_argument("--limit", type=float, help="seconds, in place of each case's own")
    parser.add_argument("--python", type=Path, help="that has the peers, in place of their own")
    parser.add_argument("--out", type=Path, default=RESULTS)
    args = parser.parse_args()
    lines = []
    for name in args.cases:
        words, seconds = " ".join([CASES[name].words, *args.set]), args.limit or CASES[name].seconds
        case = CASES[name]._replace(words=words, seconds=seconds)
        results = Results(args.out, name, case)
        # Contenders take turns within each seed, so a machine whose speed drifts is fair to all.
        for seed, who in product(args.seeds, ("Onstage", *case.peers)):
            is_wanted = args.who is None or who in args.who
            if is_wanted and not results.find(who=who, kind="run", seed=seed):
                result = measure(case, who, seed, results, args.python)
                results.add(who=who, kind="run", seed=seed, **result)
                print(f"{name}, {who}, seed {seed}:", result | {"curve": "..."}, flush=True)
        lines += table_rows(name, case, results)
    print(
        "\n| | | score | seeds | seconds, by seed | env steps | steps/s | Onstage's lead, times |"
    )
    print("\n".join(["|---" * 8 + "|", *lines]))


if __name__ == "__main__":
    main()
