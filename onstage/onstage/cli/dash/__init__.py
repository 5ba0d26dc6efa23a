"""The arguments of `onstage dash`. The work is in commands.py, which loads when it is needed."""

from typing import Annotated

import typer
from typer import Argument, Option

from onstage.cli.arguments import option

app = typer.Typer(help="Check levels, run live games and record play, for the game `dash`.")

EnvWords = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Env settings, such as env.level=FILE."),
]


@app.command()
def solve(
    words: EnvWords = None,
    ticks: Annotated[
        int,
        Option(metavar="N", min=1, max=60, help="Ticks between the solver's decisions."),
    ] = 6,
    save: Annotated[
        str | None, option("FILE", "Also write the level to this new file, as plain text.")
    ] = None,
) -> None:
    """Search for a way through a level. Exits with status 1 if none is found."""
    from onstage.cli.dash.commands import solve_level

    solve_level(words or [], ticks, save)


@app.command()
def play(
    words: EnvWords = None,
    name: Annotated[
        str, Option(metavar="/NAME", help="Name of the game's shared memory, for env.attach.")
    ] = "/gdrl_ipc_v3",
    window: Annotated[
        bool, Option("--window", help="Show the game in a window. Space is the button.")
    ] = False,
) -> None:
    """Run a live game for an actor or a person to play, until Ctrl-C."""
    from onstage.cli.dash.commands import run_instance

    run_instance(words or [], name, window)


@app.command()
def record(
    file: Annotated[
        str, Argument(metavar="FILE", help="The .npz file to write. It must not exist yet.")
    ],
    words: EnvWords = None,
    policy: Annotated[
        str | None, option("RUN_DIR", "Record this run's policy instead of the solver.")
    ] = None,
    live: Annotated[
        str | None, option("/NAME", "Record the live game with this shared memory name.")
    ] = None,
    episodes: Annotated[
        int | None, option("N", "Attempts to record. Default: 1, or until Ctrl-C with --live.")
    ] = None,
) -> None:
    """Record the solver, a policy or a live game, as demonstrations for algo.demos."""
    from onstage.cli.dash.commands import record_attempts

    record_attempts(file, words or [], policy, live, episodes)
