"""What a run shows while it goes: a bar on a terminal, and plain lines anywhere else."""

import logging
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import Any

from onstage_learner.settings import RunSettings

log = logging.getLogger("onstage")

Status = Mapping[str, Any]

_LINE_SECONDS = 5.0


def say(text: str) -> None:
    """Prints to the terminal, and not to the log file."""
    with suppress(OSError):  # A closed pipe must not end the run.
        # Looked up each time, because the progress bar puts its own stream there.
        print(text, file=sys.stderr, flush=True)


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        say(prefix + record.getMessage())


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported where it matters, not once per line of the log."""

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def _handling(handler: logging.Handler) -> Iterator[None]:
    before = log.level, log.propagate
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]
        handler.close()


def logging_to_terminal(quiet: bool = False) -> AbstractContextManager[None]:
    return _handling(_Terminal(logging.WARNING if quiet else logging.INFO))


@contextmanager
def logging_to_file() -> Iterator[Callable[[Path], None]]:
    """Yields a function that opens the log file. Lines are buffered until it is called."""
    held = MemoryHandler(capacity=1)
    with ExitStack() as stack, _handling(held):

        def open_file(path: Path) -> None:
            handler = _File(path, encoding="utf-8", errors="backslashreplace")
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            stack.callback(handler.close)
            held.setTarget(handler)

        yield open_file


def describe(status: Status) -> str:
    """The one-line summary of a run's progress."""
    trial, evaluated = status["trials"]["progress"], status.get("eval", {}).get("return_mean")
    eval_text = "" if evaluated is None else f"  evaluated {format_score(evaluated)}"
    trial_text = "" if trial is None else f"  last trial {math.floor(100 * trial)}%"
    return (
        f"{status['time']:4.0f} s  {status['env_steps']:>11,} steps  "
        f"{status['steps_per_second']:>7,.0f} steps/s  "
        f"return {format_score(status['episode_return'])}{eval_text}{trial_text}"
    )


def format_score(score: float | None) -> str:
    if score is None:
        return "-"
    return f"{score:,.1f}" if abs(score) >= 10 else f"{score:.3g}"


@contextmanager
def showing_progress(status: Callable[[], Status], run: RunSettings, quiet: bool) -> Iterator[None]:
    with ExitStack() as stack:
        show, period = lambda now: log.info("%s", describe(now)), _LINE_SECONDS
        if sys.stderr.isatty() and not quiet:
            show, period = _progress_bar(stack, run), 0.5
        over = threading.Event()

        def keep_showing() -> None:
            while not over.wait(period):
                show(status())

        thread = threading.Thread(target=keep_showing, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(over.set)
        yield


def _progress_bar(stack: ExitStack, run: RunSettings) -> Callable[[Status], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    columns = (BarColumn(bar_width=20), TaskProgressColumn(), "{task.description}")
    console = Console(stderr=True, highlight=False)
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
    task = stack.enter_context(bar).add_task("", total=1 if run.steps or run.seconds else None)

    def show(status: Status) -> None:
        limits = ((status["env_steps"], run.steps), (status["time"], run.seconds))
        done = max((value / limit for value, limit in limits if limit), default=0)
        bar.update(task, completed=done, description=describe(status), refresh=True)

    return show


def log_summary(status: Status) -> None:
    log.info("%s", describe(status))
    if not status["updates"]:
        log.warning("The run ended before its first update, so there is no policy.")
    for role in ("actor", "learner"):
        seconds = status[f"{role}_seconds"]
        if total := sum(seconds.values()):
            shares = ", ".join(f"{phase} {s / total:.0%}" for phase, s in seconds.items() if s)
            log.info("%s time: %s", role.title(), shares)
    if ticks := status["real_time"]["ticks"]:
        log.info(
            "Late ticks: %.2f%% of %s",
            100 * status["real_time"]["late_ticks"] / ticks,
            f"{ticks:,}",
        )
    if dropped := [f"{n:,} {cause}" for cause, n in status["dropped_snippets"].items() if n]:
        log.info("Snippets dropped: %s", ", ".join(dropped))
