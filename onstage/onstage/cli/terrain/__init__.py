"""The arguments of `onstage terrain`. The work is in commands.py, which loads when it is needed."""

from typing import Annotated

import typer
from typer import Argument, Option

from onstage.cli.arguments import Words

app = typer.Typer(
    help="Check or export the legged robots' terrain: the course, or with env.id=arena the arena."
)


@app.command()
def write(
    file: Annotated[str, Argument(metavar="FILE", help="The .xml file to write.")],
    words: Words = None,
    tiles: Annotated[
        int | None,
        Option(metavar="N", min=1, max=256, help="Number of tiles, with env.id=arena. Default: 4."),
    ] = None,
    seed: Annotated[
        int | None,
        Option(
            metavar="N", min=0, help="Seed of the random levels, with env.id=arena. Default: 0."
        ),
    ] = None,
) -> None:
    """Export the terrain as an MJCF file and a .hfield file of heights. Overwrites nothing."""
    from onstage.cli.terrain.commands import write_ground

    write_ground(file, words or [], tiles, seed)


@app.command()
def check(words: Words = None) -> None:
    """Check that a robot stands on the terrain on each back end. Exits with 1 if it does not."""
    from onstage.cli.terrain.commands import check_ground

    check_ground(words or [])
