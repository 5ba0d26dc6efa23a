"""The arguments of `onstage robot`. The work is in commands.py, which loads when it is needed."""

from typing import Annotated

import typer
from typer import Argument

from onstage.cli.arguments import AsJson, Words, option

app = typer.Typer()


@app.command()
def robot(
    what: Annotated[
        str, Argument(metavar="ROBOT", help="An MJCF or URDF file, a name, or a YAML of settings.")
    ],
    words: Words = None,
    picture: Annotated[str | None, option("FILE", "Draw it standing, in a .png or .jpg.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what Onstage makes of a legged robot: its parts, pose, gains and ranges."""
    from onstage.cli.robot.commands import show_robot

    show_robot(what, words or [], picture, as_json)
