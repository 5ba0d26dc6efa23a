"""The arguments of `onstage terrain`. The work is in commands.py, which loads when it is needed."""

from typing import Annotated

import typer
from typer import Argument, Option

from onstage.cli.arguments import Words

app = typer.Typer(help="The legged robots' course, or with env.id=arena its levels.")


@app.command()
def write(
    file: Annotated[str, Argument(metavar="FILE", help="The .xml file to write.")],
    words: Words = None,
    tiles: Annotated[int | None, Option(metavar="N", min=1, max=256, help="An arena's: 4.")] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="Draws its levels.")] = None,
) -> None:
    """Write the ground as MJCF, for other tools, with its heights in a file beside it."""
    from onstage.cli.terrain.commands import write_ground

    write_ground(file, words or [], tiles, seed)


@app.command()
def check(words: Words = None) -> None:
    """Drop a robot on the ground, on each back end. Exits 1 unless it rests at its height."""
    from onstage.cli.terrain.commands import check_ground

    check_ground(words or [])
