"""The arguments of `onstage dash`. The work is in commands.py, which loads when it is needed."""

from typing import Annotated

import typer
from typer import Argument, Option

from onstage.cli.arguments import option

app = typer.Typer(help="The one-button runner: its levels, live instances and recordings.")

EnvWords = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as env.level=FILE.")
]


@app.command()
def solve(
    words: EnvWords = None,
    ticks: Annotated[int, Option(metavar="N", min=1, max=60, help="Between decisions.")] = 6,
    save: Annotated[str | None, option("FILE", "Write the level there, as plain text.")] = None,
) -> None:
    """Describe a level, and search for a way through it. Exits 1 if there is none."""
    from onstage.cli.dash.commands import solve_level

    solve_level(words or [], ticks, save)


@app.command()
def play(
    words: EnvWords = None,
    name: Annotated[str, Option(metavar="/NAME", help="Its shared memory.")] = "/gdrl_ipc_v3",
    window: Annotated[bool, Option("--window", help="Show it, and play with space.")] = False,
) -> None:
    """Run a live instance, for an actor or a person to play, until Ctrl-C."""
    from onstage.cli.dash.commands import run_instance

    run_instance(words or [], name, window)


@app.command()
def record(
    file: Annotated[str, Argument(metavar="FILE", help="The .npz file to write.")],
    words: EnvWords = None,
    policy: Annotated[str | None, option("RUN_DIR", "Record this run's policy.")] = None,
    live: Annotated[str | None, option("/NAME", "Record a live instance, until Ctrl-C.")] = None,
    episodes: Annotated[int | None, option("N", "Attempts to record. Default: 1.")] = None,
) -> None:
    """Record the solver, a policy or a live instance, for algo.demos."""
    from onstage.cli.dash.commands import record_attempts

    record_attempts(file, words or [], policy, live, episodes)
