"""The commands that look at a run, its policy, the presets or the machine."""

import contextlib
import json
import sys
from typing import Annotated

import typer
from typer import Argument, Option

import onstage
from onstage.cli.arguments import (
    AsJson,
    DeviceFile,
    Token,
    Words,
    option,
    with_device_file,
)
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import user_path

app = typer.Typer()

Source = Annotated[
    str, Argument(metavar="RUN_DIR", help="A run folder, or a policy or checkpoint file.")
]


@app.command()
def status(
    address: Annotated[
        str,
        Argument(
            metavar="HOST:PORT",
            help="A run folder, a folder of seeds, or the --listen or --metrics address.",
        ),
    ],
    as_json: AsJson = False,
    token: Token = None,
) -> None:
    """Show a run's progress, its actors and its bottleneck."""
    from onstage.cli.status.report import fetch_status, print_status
    from onstage_protos.rpc.addresses import Address
    from onstage_protos.rpc.tokens import check_token

    if address and (folder := user_path(address)).is_dir():
        from onstage.cli.status import folders

        if folders.print_seeds(folder, as_json):
            return
        address = folders.address_of_run(folder)
    bare = address.removeprefix("http://").removesuffix("/")  # As the learner prints it.
    now = fetch_status(Address.parse_remote(bare), check_token(token))
    if as_json:
        print(json.dumps(now))
    else:
        print_status(now)


@app.command("eval")
def evaluate(
    run_dir: Source,
    words: Words = None,
    episodes: Annotated[
        int | None, option("N", "Number of episodes. Default: 10 for most envs.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed for the envs.")] = 0,
    as_json: AsJson = False,
    video: Annotated[
        str | None, option("FILE", "Record the first episode as .mp4, .webm or .gif.")
    ] = None,
    picture: Annotated[
        str | None, option("FILE", "Draw the scores on the terrain course in this .png file.")
    ] = None,
    against: Annotated[
        str | None, option("RIVAL", "The opponent in a match: a run, file.py:function or random.")
    ] = None,
) -> None:
    """Evaluate a trained policy with deterministic actions."""
    from onstage.config.sources import sections
    from onstage.config.yaml_text import read_words

    overrides = sections(read_words(words or ()), allowed=("env", "device"))
    with contextlib.redirect_stdout(sys.stderr):  # What an env prints must not spoil the JSON.
        result = onstage.evaluate(
            run_dir,
            episodes=episodes,
            seed=seed,
            video=video,
            picture=picture,
            against=against,
            **overrides,
        )
    if as_json:
        print(json.dumps(result))
        return
    if "seeds" in result:
        from onstage.api.experiments.summary import describe_evaluations

        print("\n".join(describe_evaluations(result)))
        return
    mean, std, count = (result.pop(key) for key in ("return_mean", "return_std", "episodes"))
    print(f"Evaluated return: {mean:.1f} +/- {std:.1f} over {count} episodes")
    for name, value in result.items():
        # A table prints itself.
        print(f"{name}: {value:g}" if isinstance(value, int | float) else f"{name}: {value}")


@app.command()
def plot(
    runs: Annotated[
        list[str],
        Argument(metavar="RUN_DIR...", help="Runs, folders of seeds, or folders that hold those."),
    ],
    out: Annotated[str, Option(metavar="FILE", help="A .png, .svg or .pdf to write.")] = "plot.png",
    metric: Annotated[
        list[str] | None, option("KEY", "A key of metrics.jsonl. Repeat for more panels.")
    ] = None,
    by: Annotated[str, Option(metavar="steps|time", help="The horizontal axis.")] = "steps",
    interval: Annotated[
        str, Option(metavar="ci|std|range", help="The band over seeds. ci: 95% confidence.")
    ] = "ci",
    label: Annotated[
        list[str] | None, option("TEXT", "One label per RUN_DIR. Equal labels form one group.")
    ] = None,
    title: Annotated[str | None, option("TEXT", "The plot's title. Default: the env's id.")] = None,
) -> None:
    """Compare runs' learning curves, with an interval over seeds."""
    from onstage.api.experiments.history import RETURN
    from onstage.api.experiments.plots import draw
    from onstage.launch.console import logging_to_terminal

    with logging_to_terminal():
        draw([*map(user_path, runs)], label or [], out, metric or [RETURN], by, interval, title)
    print(f"Wrote {out}")


@app.command()
def export(
    run_dir: Source,
    words: Words = None,
    onnx: Annotated[str | None, option("FILE", "The ONNX file to write.")] = None,
    agent: Annotated[str | None, option("NAME", "Export only this agent's policy.")] = None,
    config: Annotated[
        str | None, option("FILE", "The YAML file to write, for a population.")
    ] = None,
) -> None:
    """Write a trained policy as ONNX, or a population's best settings as YAML."""
    if not (onnx or config):
        raise InputError("give --onnx FILE, or for a population --config FILE")
    if words and not config:
        raise InputError(f"'{words[0]}' can't be set here: an ONNX file needs only the policy")
    if onnx:
        onstage.export(run_dir, onnx, agent)
        print(f"Wrote {onnx}")
    if config:
        from onstage.api.mutations import export_config
        from onstage.config.sources import sections
        from onstage.config.yaml_text import read_words

        export_config(run_dir, config, sections(read_words(words or ()), allowed=("algo",)))
        print(f"Wrote {config}")


@app.command()
def presets(
    name: Annotated[str | None, Argument(help="A preset, an env or a YAML file.")] = None,
    words: Words = None,
) -> None:
    """List the presets, or print all the settings of a preset or env."""
    from onstage.config import sources
    from onstage.config.yaml_text import read_words

    if name:
        print(sources.resolve(name, read_words(words or ())).to_yaml(), end="")
        return
    for preset, path in sources.presets().items():
        print(f"{preset:<12} {path.read_text().splitlines()[0].removeprefix('# ')}")


@app.command()
def doctor(words: Words = None, config: DeviceFile = None) -> None:
    """Check that Onstage works on this machine. With device.* settings, test that device."""
    if overrides := with_device_file(words or [], config):
        from onstage.cli.device.commands import examine_device

        examine_device(overrides)
        return

    from onstage.cli.doctor import examine

    if not examine():
        raise typer.Exit(1)
