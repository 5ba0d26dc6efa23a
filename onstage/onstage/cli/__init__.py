"""The command line. Each command imports what it needs, so that all of them start quickly."""

import io
import os
import sys
from typing import Annotated

import typer
from typer import Option

import onstage
from onstage.cli import dash, device, inspecting, robot, running, slurm, terrain
from onstage.cli.hidden_tokens import hide_tokens
from onstage_protos.runtime.errors import InputError, OnstageError, refuse_on_windows
from onstage_protos.runtime.processes import thread_limits

app = typer.Typer(
    help="Train reinforcement-learning policies with many actors and one learner.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (running, slurm, inspecting, device, robot):
    app.add_typer(commands.app)
app.add_typer(dash.app, name="dash")
app.add_typer(terrain.app, name="terrain")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"onstage {onstage.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> None:
    if not {"-h", "--help", "--version"} & set(sys.argv[1:] or ["-h"]):
        try:
            refuse_on_windows("This command")
        except InputError as error:
            sys.exit(_fail(str(error), 2))
    hide_tokens()
    # Before NumPy loads. Torch and the actors are given their own counts.
    for variable, value in thread_limits(1).items():
        os.environ.setdefault(variable, value)
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # Or it logs every peer that goes away.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' text, in an ASCII locale.
    try:
        code = app(prog_name="onstage", standalone_mode=False)
    except typer.TyperException as error:
        code = _fail(error.format_message(), 2)
    except OnstageError as error:
        code = _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        if not error.filename:
            raise
        code = _fail(f"{error.filename}: {error.strerror}", 2)
    sys.exit(code)


def _fail(message: str, code: int) -> int:
    print(f"error: {message}", file=sys.stderr)
    return code
