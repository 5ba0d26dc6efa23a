"""The scores of a folder of seeds, and their spread."""

import fcntl
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from onstage.api.experiments.groups import differing_settings, how_seeds_differ
from onstage.api.experiments.history import EVALUATED_RETURN, RETURN, read_history
from onstage.api.experiments.intervals import band
from onstage.api.experiments.seed_folder import SeedFolder
from onstage.launch.console import format_score
from onstage_protos.runtime.errors import InputError

_SCORES = {RETURN: "return", EVALUATED_RETURN: "evaluated"}


def _spread(scores: Sequence[float]) -> dict[str, Any]:
    """Over seeds. With one seed there is no deviation and no interval."""
    several = len(scores) > 1
    return {
        "seeds": len(scores),
        "mean": statistics.fmean(scores),
        "std": statistics.stdev(scores) if several else None,
        "ci95": [float(end) for end in band(scores, "ci")[1:]] if several else None,
        "min": min(scores),
        "max": max(scores),
    }


def _in_words(scores: Mapping[str, Any]) -> str:
    if scores["seeds"] == 1:
        return f"{format_score(scores['mean'])}, from one seed"
    mean, std, least, most = (format_score(scores[key]) for key in ("mean", "std", "min", "max"))
    low, high = map(format_score, scores["ci95"])
    return (
        f"mean {mean} over {scores['seeds']} seeds, standard deviation {std}, from {least} to "
        f"{most}. The mean's 95% confidence interval is {low} to {high}"
    )


def is_in_use(folder: Path) -> bool:
    """Whether a command that trains has locked the folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def summarize(folder: SeedFolder) -> dict[str, Any]:
    """Each seed's state and last metrics, and each score's spread over the finished seeds."""
    rows: dict[str, dict[str, Any]] = {}
    in_use = is_in_use(folder.path)
    for seed, own in sorted(folder.read().seeds.items()):
        history = read_history(folder.run(seed))
        was_killed = own.state == "running" and not in_use
        read = history.final if own.state == "finished" else history.last
        rows[str(seed)] = {
            "state": "stopped" if was_killed else own.state,
            "error": own.error or None,
            "env_steps": history.env_steps,
            "time": history.seconds,
            **{score: read(score) for score in _SCORES},
        }
    summary: dict[str, Any] = {"seeds": rows}
    summary["differing_settings"] = differing_settings(list(folder.runs().values()))
    finished = [row for row in rows.values() if row["state"] == "finished"]
    for score in _SCORES:
        known = [row[score] for row in finished if row[score] is not None]
        summary[score] = _spread(known) if known else None
    return summary


def describe(summary: Mapping[str, Any]) -> list[str]:
    """The summary, as lines for a terminal."""
    rows = summary["seeds"]
    shown = [
        key for key in _SCORES if key == RETURN or any(r[key] is not None for r in rows.values())
    ]
    table = [["seed", "state", "env steps", "seconds", *(_SCORES[key] for key in shown)]]
    for seed, row in rows.items():
        counts = f"{row['env_steps']:,}", f"{row['time']:,.0f}"
        table.append([seed, row["state"], *counts, *(format_score(row[key]) for key in shown)])
    lines = _align(table)
    for key, title in ((RETURN, "Return in training"), (EVALUATED_RETURN, "Evaluated return")):
        if summary[key]:
            lines.append(f"{title}, of the finished seeds: {_in_words(summary[key])}.")
    return lines + _warnings(summary)


def _warnings(result: Mapping[str, Any]) -> list[str]:
    keys = result["differing_settings"]
    return [f"warning: the seeds {how_seeds_differ(keys)}"] if keys else []


def evaluate_each(folder: SeedFolder, evaluate: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """The evaluation of each seed that has a policy, and the spread of their mean returns."""
    summary = summarize(folder)
    states = summary["seeds"]
    results = {
        str(seed): {"state": states[str(seed)]["state"], **evaluate(run.path)}
        for seed, run in folder.runs().items()
        if run.has_results
    }
    if not results:
        raise InputError(f"no seed in {folder.path} has saved a policy")
    # One that was cut short would pull the mean down.
    finished = [each["return_mean"] for each in results.values() if each["state"] == "finished"]
    return {
        "seeds": results,
        "return": _spread(finished) if finished else None,
        "differing_settings": summary["differing_settings"],
    }


def describe_evaluations(result: Mapping[str, Any]) -> list[str]:
    table = [["seed", "state", "episodes", "return", "+/-"]]
    for seed, each in result["seeds"].items():
        scores = format_score(each["return_mean"]), format_score(each["return_std"])
        table.append([seed, each["state"], str(each["episodes"]), *scores])
    lines = _align(table)
    if result["return"]:
        lines.append(f"Evaluated return, of the finished seeds: {_in_words(result['return'])}.")
    return lines + _warnings(result)


def _align(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in table]
