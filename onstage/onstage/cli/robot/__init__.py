"""The arguments of `onstage robot`. The work is in commands.py, which loads when it is needed."""

from typing import Annotated

import typer
from typer import Argument

from onstage.cli.arguments import AsJson, Words, option

app = typer.Typer()


@app.command()
def robot(
    what: Annotated[
        str,
        Argument(
            metavar="ROBOT",
            help="An MJCF or URDF file, a robot's name such as go2, or a YAML file of settings.",
        ),
    ],
    words: Words = None,
    picture: Annotated[
        str | None, option("FILE", "Save a picture of the standing robot, as .png or .jpg.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how Onstage reads a legged robot: its legs, pose, gains and command ranges."""
    from onstage.cli.robot.commands import show_robot

    show_robot(what, words or [], picture, as_json)
