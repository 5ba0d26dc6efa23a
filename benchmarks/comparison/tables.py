"""The results as Markdown tables. A cell with no runs is empty."""

import statistics
from collections.abc import Sequence

from comparison.contenders import OURS
from comparison.curves import Outcome, learning, median_outcome, outcome, speed_while_learning
from comparison.results import MEASURE, SEARCH, Results, Run
from comparison.tasks import GROUPS, UNTUNED, Task
from machine import spread


def tables(results: Results) -> str:
    parts = []
    for group in GROUPS:
        names = [OURS, *dict.fromkeys(peer for task in group for peer in task.peers)]
        measured = [name for name in names if any(results.of(MEASURE, t, name) for t in group)]
        if measured:
            parts += [times(results, group, measured), speeds(results, group, measured)]
        parts.append(trials(results, group))
    return "\n\n".join(filter(None, parts))


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if rows else ""


def seconds_text(end: Outcome) -> str:
    return f"{end.seconds:.1f}" if end.reached else f"over {end.seconds:.0f}"


def time_cell(runs: list[Run], task: Task) -> str:
    """Such as `11.2 (10.9 to over 55); 446,080`."""
    if not runs:
        return ""
    ends = sorted(outcome(run.curve, task) for run in runs)
    reached, cut = [e for e in ends if e.reached], [e for e in ends if not e.reached]
    median = median_outcome(ends)
    text = seconds_text(median)
    if reached and len(ends) > 1:
        text += f" ({seconds_text(reached[0])} to {seconds_text((cut or reached)[-1])})"
    return f"{text}; {'' if median.reached else 'over '}{median.env_steps:,.0f}"


def share_of_time(ours: Outcome | None, peers: dict[str, Outcome]) -> str:
    """Onstage's time over the soonest peer's. A peer that was cut counts with its time then."""
    if not (ours and ours.reached and peers):
        return ""
    name = min(peers, key=lambda name: peers[name].seconds)
    share = f"{ours.seconds / peers[name].seconds:.2f}"
    if not peers[name].reached:
        return f"under {share}"
    return f"{share} ({name})" if len(peers) > 1 else share


def times(results: Results, group: Sequence[Task], names: list[str]) -> str:
    head = ["seconds; env steps", *names, "Onstage's time over the best tuned peer's"]
    head += ["over the untuned peer's"] if UNTUNED in names else []
    starts = [
        [
            points[0].seconds
            for task in group
            for run in results.of(MEASURE, task, name)
            if (points := learning(run.curve))
        ]
        for name in names
    ]
    rows = [["the first update", *(spread(own, ".1f") if own else "" for own in starts), "", ""]]
    for task in group:
        runs = {name: results.of(MEASURE, task, name) for name in names}
        medians = {
            name: median_outcome([outcome(run.curve, task) for run in own])
            for name, own in runs.items()
            if own
        }
        if not medians:
            continue
        counts = sorted({len(runs[name]) for name in medians})
        title = f"{task.score:,} on {task.name}, seeds: {' or '.join(map(str, counts))}"
        ours = medians.pop(OURS, None)
        untuned = {UNTUNED: medians.pop(UNTUNED)} if UNTUNED in medians else {}
        cells = [time_cell(own, task) for own in runs.values()]
        rows.append([title, *cells, share_of_time(ours, medians), share_of_time(ours, untuned)])
    return table(head, [row[: len(head)] for row in rows])


def lead(speed_of: dict[str, float]) -> str:
    peers = {name: speed for name, speed in speed_of.items() if name != OURS}
    if OURS not in speed_of or not peers:
        return ""
    fastest = max(peers, key=peers.get)
    return f"{speed_of[OURS] / peers[fastest]:.2f} ({fastest})"


def speeds(results: Results, group: Sequence[Task], names: list[str]) -> str:
    rows, medians = [], []
    for task in group:
        rates = {}
        for name in names:
            own = [speed_while_learning(run.curve) for run in results.of(MEASURE, task, name)]
            rates[name] = [rate for rate in own if rate]
        if any(rates.values()):
            medians.append({name: statistics.median(own) for name, own in rates.items() if own})
            cells = [spread(own) if own else "" for own in rates.values()]
            rows.append([task.name, *cells, lead(medians[-1])])
    if len(rows) > 1:
        means = {
            name: statistics.geometric_mean(row[name] for row in medians)
            for name in names
            if all(name in row for row in medians)
        }
        cells = [f"{means[name]:,.0f}" if name in means else "" for name in names]
        rows.append(["geometric mean", *cells, lead(means)])
    return table(["env steps/s", *names, "Onstage's over the fastest peer's"], rows)


def trial_text(run: Run, task: Task, is_best: bool) -> str:
    end = outcome(run.curve, task)
    text = f"{run.candidate}: {seconds_text(end)} s, {end.env_steps:,.0f} steps"
    if not end.reached and run.curve[-1].score is not None:
        text += f", score {run.curve[-1].score:.4g}"
    return f"**{text}**" if is_best else text


def trials(results: Results, group: Sequence[Task]) -> str:
    rows = []
    for task in group:
        for name in task.peers:
            if best := results.best_trial(task, name):
                runs = results.of(SEARCH, task, name)
                cells = [trial_text(run, task, run is best) for run in runs]
                rows.append([task.name, name, "; ".join(cells)])
    return table(["search", "peer", "candidates, with the best in bold"], rows)
