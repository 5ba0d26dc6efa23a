"""`onstage plot`: learning curves by env steps or by time, with an interval over seeds."""

import io
import itertools
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onstage.api.experiments.groups import (
    Group,
    differing_settings,
    env_of,
    find_groups,
    how_seeds_differ,
)
from onstage.api.experiments.history import EVALUATED_RETURN, RETURN, Curve, History, read_history
from onstage.api.experiments.intervals import INTERVALS, band
from onstage.api.experiments.seed_folder import SeedFolder
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError, require_extra, suggestion
from onstage_protos.runtime.folders import PathLike, require_writable, user_path
from onstage_protos.runtime.settings import as_list
from onstage_protos.runtime.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

log = logging.getLogger("onstage.plot")

_AXES = {"steps": "env steps", "time": "seconds of training, with start-up"}
_MEANINGS = {RETURN: "return, last 100 training episodes", EVALUATED_RETURN: "evaluated return"}
_ELSEWHERE = {
    "eval_return": EVALUATED_RETURN,
    "eval/mean_reward": EVALUATED_RETURN,
    "eval/mean_ep_length": "eval/length_mean",
    "rollout/ep_rew_mean": RETURN,
    "rollout/ep_len_mean": "episode_length",
    "rollout/success_rate": "figures/success_rate",
    "time/fps": "steps_per_second",
    "time/total_timesteps": "env_steps",
    "train/approx_kl": "algo/kl",
}
"""The names that `Run` and Stable-Baselines3 have for metrics."""
_MOST_POINTS = 1000
_MOST_GROUPS, _MOST_METRICS = 28, 12
# Okabe and Ito's, which people with the common kinds of colour blindness can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {"text.usetex": False, "svg.fonttype": "none"}

Runs = PathLike | Sequence[PathLike]
_Series = list[Curve]
"""A group's curves of one metric: one for each of its seeds that has any values."""


def plot(
    runs: Runs | Mapping[str, Runs],
    out: PathLike | None = None,
    *,
    metric: str | Sequence[str] = RETURN,
    by: str = "steps",
    interval: str = "ci",
    title: str | None = None,
) -> "Figure":
    """Plots learning curves with an interval over seeds, like `onstage plot`.

    It needs the `plot` extra, but no display. It imports no code that a run's settings name.

    Args:
        runs: A folder, a list of folders, or a mapping from labels to either. Each folder is a run
            folder, a folder of seeds, or a folder that holds those. A plot has up to 28 groups.
        out: A `.png`, `.svg` or `.pdf` file to write or overwrite. With `None`, no file is written.
        metric: A key of `metrics.jsonl`, or a list of up to 12 keys. Each key gets a panel.
        by: The x axis: `"steps"` for env steps, or `"time"` for seconds summed over all resumes.
        interval: The line and band for a group of seeds. `"ci"` is the mean with its 95% confidence
            interval, `"std"` is the mean with one standard deviation, and `"range"` is the median
            with the lowest and highest seed.
        title: The title, as plain text. The default is the env's id, if all runs share it.

    Returns:
        The Matplotlib figure.

    Raises:
        InputError: If a folder holds no run, no run has the metric, or `out` can't be written.
    """
    if not isinstance(runs, Mapping):
        return draw(_paths(runs), [], out, as_list(metric), by, interval, title)
    pairs = [(str(label), path) for label, own in runs.items() for path in _paths(own)]
    paths, labels = [path for _, path in pairs], [label for label, _ in pairs]
    return draw(paths, labels, out, as_list(metric), by, interval, title)


def _paths(runs: Runs) -> list[Path]:
    return [user_path(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]


def draw(
    paths: Sequence[Path],
    labels: Sequence[str],
    out: PathLike | None,
    metrics: Sequence[str],
    by: str,
    interval: str,
    title: str | None,
) -> "Figure":
    """As `plot`. There is a label for each path, or none."""
    require_extra("plot", "Plotting", "matplotlib")
    _check(paths, metrics, by, interval)
    file = out and require_writable(user_path(out), "a plot", [".png", ".svg", ".pdf"])
    groups, unlabelled = find_groups(paths, labels)
    if len(groups) > _MOST_GROUPS:
        raise InputError(
            f"the runs form {len(groups)} groups, but a plot can show at most {_MOST_GROUPS}. "
            "Plot fewer folders, or combine some by giving them the same label"
        )
    panels = _read(groups, metrics, by == "time")
    if unlabelled:
        log.warning("The groups also differ in %s.", printable(", ".join(unlabelled)))
    for group in groups:
        _warn_of_unlike_seeds(group)

    import matplotlib

    with matplotlib.rc_context(_STYLE):
        figure = _figure(groups, panels, by, interval, env_of(groups) if title is None else title)
        if file:
            _save(figure, Path(file))
    return figure


def _warn_of_unlike_seeds(group: Group) -> None:
    """Runs that only a label has put together may differ as their user likes."""
    for folder in dict.fromkeys(run.path.parent for run in group.runs):
        seeds = [run for run in group.runs if run.path.parent == folder]
        if SeedFolder(folder).exists and (keys := differing_settings(seeds)):
            log.warning("The seeds in %s %s", printable(str(folder)), how_seeds_differ(keys))


def _check(paths: Sequence[Path], metrics: Sequence[str], by: str, interval: str) -> None:
    if not paths:
        raise InputError("give a run folder to plot")
    if not 1 <= len(metrics) <= _MOST_METRICS:
        raise InputError(f"give from 1 to {_MOST_METRICS} metrics")
    for name, given, valid in (("--by", by, _AXES), ("--interval", interval, INTERVALS)):
        if given not in valid:
            raise InputError(f"{name} takes {' or '.join(valid)}, not '{given}'")


def _read(
    groups: Sequence[Group], metrics: Sequence[str], by_time: bool
) -> dict[str, list[_Series]]:
    """For each metric, a series for each group."""
    histories = {run.path: read_history(run, metrics) for group in groups for run in group.runs}
    panels: dict[str, list[_Series]] = {}
    for metric in metrics:
        _require_metric(metric, list(histories.values()))
        panels[metric] = [[] for _ in groups]
        for group, series in zip(groups, panels[metric], strict=True):
            for run in group.runs:
                curve = histories[run.path].curve(metric, by_time)
                if len(curve.x):
                    series.append(curve)
                else:
                    name = printable(str(run.path))
                    log.warning("%s has no %s yet, and is left out.", name, metric)
    return panels


def _require_metric(metric: str, histories: Sequence[History]) -> None:
    names = sorted(set().union(*(history.names for history in histories)))
    if metric in names:
        return
    if not names:
        raise InputError("no run has written a line of metrics yet")
    if metric == RETURN:
        raise InputError(f"no run has finished an episode yet, so there is no {RETURN}")
    if ours := _ELSEWHERE.get(metric):
        raise InputError(f"no run has '{metric}'. Did you mean '{ours}'?")
    if metric.startswith("eval/") and EVALUATED_RETURN not in names:
        raise InputError(f"no run has '{metric}'. Set run.eval_steps to evaluate during training")
    endings = [name for name in names if name.endswith(f"/{metric}")]
    hint = f" Did you mean '{endings[0]}'?" if endings else suggestion(metric, names)
    raise InputError(
        printable(f"no run has '{metric}'.{hint or ' The runs have ' + ', '.join(names)}")
    )


def _figure(
    groups: Sequence[Group],
    panels: Mapping[str, Sequence[_Series]],
    by: str,
    interval: str,
    title: str,
) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    styles: list[dict[str, Any]] = [
        {"color": colour, "linestyle": dash}
        for dash, colour in itertools.product(_DASHES, _COLOURS)
    ]
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    size = 2.5 + 4.5 * columns, 0.9 + 3.1 * rows + 0.22 * len(groups)
    figure = Figure(figsize=size, dpi=120, layout="constrained")
    for place, (metric, each_group) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        for series, style in zip(each_group, styles, strict=False):
            draw_seeds(axes, series, interval, style)
        _lay_out(axes, by, metric)

    counts = [[len(panel[i]) for panel in panels.values()] for i in range(len(groups))]
    caption = f"Lines and bands: {INTERVALS[interval]}.\nThin lines: each seed."
    legend = figure.legend(
        [Line2D([], [], linewidth=2, **style) for style in styles[: len(groups)]],
        ["..."] * len(groups),
        title=caption if max(map(max, counts)) > 1 else None,
        title_fontsize="small",
        alignment="left",
        loc="outside lower left",
        frameon=False,
    )
    # Set afterwards, since Matplotlib hides a label that starts with an underscore.
    for text, group, seeds in zip(legend.get_texts(), groups, counts, strict=True):
        text.set(text=f"{printable(group.label)} ({_count_seeds(seeds)})", parse_math=False)
    if title:
        figure.suptitle(printable(title), parse_math=False)
    return figure


def _count_seeds(in_each_panel: Sequence[int]) -> str:
    if len(set(in_each_panel)) > 1:
        return f"{', '.join(map(str, in_each_panel))} seeds, by panel"
    return "1 seed" if in_each_panel[0] == 1 else f"{in_each_panel[0]} seeds"


def _shared_span(curves: Sequence[Curve]) -> NDArray[np.float64]:
    """Where every seed has values. Past that, a mean would jump as seeds drop out of it."""
    first, last = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[(first <= x) & (x <= last)]
    return x if len(x) <= _MOST_POINTS else np.linspace(first, last, _MOST_POINTS)


def draw_seeds(
    axes: "Axes", curves: Sequence[Curve], interval: str, style: Mapping[str, Any]
) -> None:
    """A thin line for each seed, and over them their middle and its band."""
    alone = len(curves) == 1
    weight: dict[str, Any] = {"linewidth": 2} if alone else {"linewidth": 0.7, "alpha": 0.5}
    for curve in curves:
        axes.plot(*curve, marker="o" if len(curve.x) == 1 else "", markersize=3, **weight, **style)
    if len(curves) < 2 or not len(x := _shared_span(curves)):
        return
    middle, low, high = band([np.interp(x, *curve) for curve in curves], interval)
    if len(x) == 1:
        axes.errorbar(x, middle, [middle - low, high - middle], marker="o", color=style["color"])
        return
    axes.plot(x, middle, linewidth=2, zorder=3, **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _lay_out(axes: "Axes", by: str, metric: str) -> None:
    from matplotlib.ticker import EngFormatter

    axes.set_xlabel(_AXES[by])
    axes.set_ylabel(_MEANINGS.get(metric, printable(metric)), parse_math=False)
    axes.set_xlim(left=0)
    if by == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)


def _save(figure: "Figure", file: Path) -> None:
    picture, kind = io.BytesIO(), file.suffix.lower().removeprefix(".")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # A long label widens the picture, and is not cut off.
        figure.savefig(picture, format=kind, bbox_inches="tight")
    if kind != "svg" and any("missing from font" in str(each.message) for each in caught):
        log.warning("Matplotlib's font lacks some of the labels' characters. An .svg keeps them.")
    try:
        write_atomically(file, picture.getvalue())
    except OSError as error:
        raise InputError(f"can't write {file}: {error.strerror}") from None
