"""The commands that start a run's processes: `train`, `learner`, `replay` and `actor`."""

import contextlib
import json
import sys
from typing import Annotated, Any

import typer
from typer import Argument
from typer.core import TyperCommand

import onstage
from onstage.cli.arguments import (
    DeviceFile,
    TlsCert,
    TlsKey,
    Token,
    Words,
    option,
    with_device_file,
)
from onstage_protos.runtime.errors import InputError

app = typer.Typer()

What = Annotated[
    str, Argument(metavar="WHAT", help="A preset, a Gymnasium id, module:factory or a YAML file.")
]
RunDir = Annotated[str | None, option("DIR", "The run folder. An existing run is resumed.")]
Actors = Annotated[
    str | None, option("N", "Number of actor processes. The default depends on the cores.")
]
Learners = Annotated[
    str | None, option("N", "Number of processes that train the policy together. Default: 1.")
]
Steps = Annotated[
    str | None, option("N", "Stop at this many env steps, including those before a resume.")
]
Seconds = Annotated[str | None, option("S", "Stop this many seconds after the command began.")]
Seed = Annotated[str | None, option("N", "The seed for the initial weights and the envs.")]
Seeds = Annotated[str | None, option("LIST", "Train each of these seeds: 0,1,2 or 0-4.")]
Jobs = Annotated[
    int | None, option("N", "Number of seeds to train at once. The default depends on the cores.")
]
Listen = Annotated[
    str | None,
    option("HOST:PORT", "The address that actors connect to, with TLS. Default: loopback."),
]
Metrics = Annotated[str | None, option("HOST:PORT", "Where to serve the live page and /metrics.")]
Checkpoint = Annotated[str | None, option("PATH", "Start from another run's folder or checkpoint.")]
Replay = Annotated[
    list[str] | None, option("HOST:PORT...", "Addresses of shards from `onstage replay`.")
]
Population = Annotated[
    str | None, option("N", "Use population-based training, with this many members.")
]
Track = Annotated[list[str] | None, option("NAME", "Log to wandb or mlflow. Repeat for both.")]
Peer = Annotated[
    list[str] | None,
    option("HOST:PORT", "Another member of the population. Repeat for each member."),
]


class _WithoutActors(TyperCommand):
    def __init__(self, *, params: list[Any], **rest: Any) -> None:
        own = [param for param in params if param.name not in ("actors", "seeds", "jobs")]
        super().__init__(params=own, **rest)


@app.command(
    "learner",
    cls=_WithoutActors,
    help="Run the learner and replay without actors. Add actors with `onstage actor`.",
)
@app.command()
def train(
    context: typer.Context,
    what: What,
    words: Words = None,
    run_dir: RunDir = None,
    actors: Actors = None,
    learners: Learners = None,
    steps: Steps = None,
    seconds: Seconds = None,
    seed: Seed = None,
    seeds: Seeds = None,
    jobs: Jobs = None,
    listen: Listen = None,
    metrics: Metrics = None,
    checkpoint: Checkpoint = None,
    token: Token = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    replay: Replay = None,
    population: Population = None,
    peer: Peer = None,
    track: Track = None,
) -> None:
    """Train a policy on this machine. Ctrl-C saves and exits."""
    from onstage.api.experiments.seed_plan import read_seeds
    from onstage.api.training import Options, launch, with_flags
    from onstage.config.yaml_text import read_value, read_words
    from onstage.launch.shards import is_setting
    from onstage.launch.signals import stop_on_signals

    if seeds is None and jobs is not None:
        raise InputError("--jobs is for --seeds. --actors sets a run's number of actors")
    each_seed = [] if seeds is None else read_seeds(seeds)
    # The parser gives --replay one value, and takes any further addresses for settings.
    more_shards = [word for word in words or () if replay and not is_setting(word)]
    settings = read_words([word for word in words or () if word not in more_shards])
    flags = (actors, learners, steps, seconds, seed, population)
    values = [None if flag is None else read_value(flag) for flag in flags]
    overrides = with_flags(settings, *values)
    options = Options(
        started_at=onstage._IMPORTED_AT,
        run_dir=run_dir,
        checkpoint=checkpoint,
        listen=listen,
        metrics=metrics,
        token=token,
        tls_cert=tls_cert,
        tls_key=tls_key,
        replay=[*(replay or ()), *more_shards],
        peers=peer or [],
        track=track or [],
        local_actors=context.info_name == "train",
    )
    with stop_on_signals() as stop:
        if each_seed:
            from onstage.api.experiments.seeds import launch_seeds

            launch_seeds(what, overrides, options, each_seed, jobs, stop)
        else:
            launch(what, overrides, options, stop)


@app.command()
def replay(
    listen: Annotated[str, option("HOST:PORT", "Where the learner and its actors connect.")],
    token: Token = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Run a replay shard until Ctrl-C. Give its address to the learner with --replay."""
    from onstage.launch.shards import run_shard

    run_shard(listen, token, tls_cert, tls_key)


@app.command()
def actor(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="HOST:PORT [KEY=VALUE]...",
            help="The learner's address or run folder, followed by any settings.",
        ),
    ] = None,
    token: Token = None,
    processes: Annotated[
        int | None, option("N", "Number of actor processes. The default depends on the cores.")
    ] = None,
    config: DeviceFile = None,
    policy: Annotated[
        str | None, option("FILE", "Run this policy on the device, with no learner.")
    ] = None,
    record: Annotated[
        str | None, option("DIR", "Record the device's steps in this folder, with no learner.")
    ] = None,
    episodes: Annotated[int | None, option("N", "Stop a device after this many episodes.")] = None,
    seconds: Annotated[float | None, option("S", "Stop a device after this many seconds.")] = None,
) -> None:
    """Add actors to a run, or control a device, until Ctrl-C."""
    words = list(words or ())
    address = words.pop(0) if words and "=" not in words[0] else None
    flag = [] if processes is None else [f"actor.processes={processes}"]
    overrides = with_device_file([*words, *flag], config)
    if "device" in overrides or policy or record or not address:
        from onstage.api.devices import drive

        summary: dict[str, Any] = {}
        with (
            contextlib.suppress(KeyboardInterrupt, SystemExit),
            contextlib.redirect_stdout(sys.stderr),
        ):
            drive(None, address, token, policy, record, episodes, seconds, overrides, summary)
        print(json.dumps(summary))
    elif episodes is not None or seconds is not None:
        raise InputError("--episodes and --seconds are for a device. Other actors run until Ctrl-C")
    else:
        from onstage.launch.acting import run_actors

        run_actors(address, token, overrides)
