"""A population, drawn for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

_COLUMNS = 48
_BARS = "▁▂▃▄▅▆▇█"
_MARKS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz+#"

Member = Mapping[str, Any]


def draw_population(members: Sequence[Member]) -> list[str]:
    """Lines of text: each member's lineage, then each hyperparameter's history by member."""
    end = max(1, *(member["env_steps"] for member in members))
    lines = [f"Lineage up to {end:,} steps (number: copied that member, *: only mutated)."]
    for member in members:
        cells = ["─"] * (1 + _column(member["env_steps"], end))
        for swap in member["swaps"]:
            mark = "*" if swap["leader"] is None else _MARKS[swap["leader"] % len(_MARKS)]
            cells[min(_column(swap["env_steps"], end), len(cells) - 1)] = mark
        score = "no score" if member["score"] is None else f"score {member['score']:.4g}"
        lines.append(f"{member['policy_idx']:>3} {''.join(cells):<{_COLUMNS}} {score}")
    for key in sorted({key for member in members for key in member["settings"]}):
        lines += [key, *_over_time(members, key, end)]
    return lines


def _column(steps: int, end: int) -> int:
    return min(_COLUMNS - 1, steps * _COLUMNS // end)


def _over_time(members: Sequence[Member], key: str, end: int) -> list[str]:
    """One sparkline per member. A bar's height is the value's rank, which suits any scale."""
    points = [
        [(p["env_steps"], p["settings"][key]) for p in member["history"] if key in p["settings"]]
        for member in members
    ]
    ranks = sorted({value for own in points for _, value in own})
    lines = []
    for member, own in zip(members, points, strict=True):
        bars = ""
        for steps, value in own:
            bar = _BARS[ranks.index(value) * (len(_BARS) - 1) // max(1, len(ranks) - 1)]
            bars += bar * (1 + _column(steps, end) - len(bars))
        now = f"{member['settings'][key]:.4g}" if key in member["settings"] else ""
        lines.append(f"{member['policy_idx']:>3} {bars:<{_COLUMNS}} {now}")
    return lines
