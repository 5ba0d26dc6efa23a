"""`onstage slurm`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from onstage.cli.arguments import option
from onstage.cli.running import RunDir
from onstage_protos.rpc.addresses import Address
from onstage_protos.runtime.errors import InputError

if TYPE_CHECKING:
    from onstage.config.sources import Config

app = typer.Typer()

_REFUSED = {
    "token": "--token: a job's script is no secret. Set ONSTAGE_TOKEN, or let the run make one",
    "seeds": "--seeds: submit one run for each seed",
    "population": "--population: each member would need its own actor jobs",
    "actors": "--actors: each actor job runs one actor per core. Use --actor-jobs and --actor-cpus",
}


def _count(text: str, least: int) -> Any:
    return Option(metavar="N", min=least, help=text)


@app.command(context_settings={"ignore_unknown_options": True})
def slurm(
    context: typer.Context,
    words: Annotated[
        list[str],
        Argument(
            metavar="WHAT [...]",
            help="What to train, with any settings and options of `onstage train`.",
        ),
    ],
    run_dir: RunDir = None,
    cpus: Annotated[int, _count("CPU cores for the learner's job.", 1)] = 4,
    gpus: Annotated[
        int, _count("GPUs for the learner's job. Each GPU gets a training process.", 0)
    ] = 0,
    actor_jobs: Annotated[
        int, _count("Number of actor jobs. With 0, the actors run in the learner's job.", 0)
    ] = 4,
    actor_cpus: Annotated[int, _count("CPU cores for each actor job.", 1)] = 4,
    actor_gpus: Annotated[int, _count("GPUs for each actor job.", 0)] = 0,
    sbatch: Annotated[
        list[str] | None, option("--NAME=VALUE", "An sbatch option for all jobs. Can be repeated.")
    ] = None,
    learner_sbatch: Annotated[
        list[str] | None,
        option("--NAME=VALUE", "An sbatch option for the learner's job. Overrides --sbatch."),
    ] = None,
    actor_sbatch: Annotated[
        list[str] | None,
        option("--NAME=VALUE", "An sbatch option for the actor jobs. Overrides --sbatch."),
    ] = None,
    only_print: Annotated[
        bool, Option("--print", help="Print the batch script instead of submitting it.")
    ] = False,
) -> None:
    """Submit a run to Slurm, as one learner job and an array of actor jobs."""
    from onstage.api.training import new_run_dir
    from onstage.launch.slurm import Job, check_actors_job, make_script, submit
    from onstage_envs.registry import named_code
    from onstage_protos.runtime.folders import user_path

    if any("\n" in word for word in (*words, run_dir or "")):
        raise InputError("an argument has a line break in it, which a Slurm script can't hold")
    if not actor_jobs and (actor_gpus or actor_sbatch):
        raise InputError("--actor-gpus and --actor-sbatch need --actor-jobs of at least 1")
    flags = _read_as_train(context, words, actor_jobs)
    folder = Path.cwd() / (user_path(run_dir) if run_dir else new_run_dir(flags["what"]))
    config = _check_settings(flags, folder)
    ranks = config.run.learners
    if gpus > 1 and ranks is None:
        words = [*words, "--learners", str(gpus)]
    elif gpus and ranks and ranks > gpus and config.run.device != "cpu":
        raise InputError(f"{ranks} ranks need a GPU each, and --gpus is {gpus}")
    # The learner sizes the run, and only a back end tells it that the actors have GPUs.
    if actor_gpus and config.env.backend == "auto" and (backend := config.env.gpu_backend()):
        config.env.model_copy(update={"backend": backend}).check()
        words = [*words, f"env.backend={backend}"]
    actor_words = [f"env.{key}={code}" for key, code in named_code(config.env.model_dump()).items()]
    learner = Job(cpus, gpus, [*(sbatch or ()), *(learner_sbatch or ())])
    actor = Job(actor_cpus, actor_gpus, [*(sbatch or ()), *(actor_sbatch or ())])
    script = make_script(words, actor_words, folder, learner, actor, actor_jobs)
    if only_print:
        print(script, end="")
        return
    if actor_jobs:
        check_actors_job(actor, actor_jobs)
    job = submit(script)
    print(f"Submitted job {job}. `scancel {job}` saves the run, and ends its actors too.")
    print(f"Run folder: {shlex.quote(str(folder))}")


def _read_as_train(context: typer.Context, words: list[str], actor_jobs: int) -> dict[str, Any]:
    commands: Any = context.find_root().command
    train = commands.get_command(context, "train")
    flags: dict[str, Any] = train.make_context("onstage slurm", list(words)).params
    for name, reason in _REFUSED.items():
        if flags[name] is not None and (actor_jobs or name != "actors"):
            raise InputError(f"onstage slurm takes no {reason}")
    if any("@" in shard for shard in (*(flags["replay"] or ()), *(flags["peer"] or ()))):
        raise InputError(f"onstage slurm takes no {_REFUSED['token']}")
    if actor_jobs and flags["listen"] and Address.parse(flags["listen"]).is_loopback:
        raise InputError(f"actors on other nodes can't reach --listen {flags['listen']}")
    return flags


def _check_settings(flags: dict[str, Any], folder: Path) -> "Config":
    """Checks the settings now, so that a mistake is not found only after the wait in the queue."""
    from onstage.api.env_names import with_portable_id
    from onstage.api.training import with_flags
    from onstage.config.resuming import find_start
    from onstage.config.yaml_text import read_value, read_words
    from onstage.launch.shards import is_setting
    from onstage_learner.checkpoint.run_folder import RunFolder

    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"can't use {folder} as a run folder: it is a file, or is inside one")
    words = [word for word in flags["words"] or () if is_setting(word) or not flags["replay"]]
    names = ("actors", "learners", "steps", "seconds", "seed", "population")
    values = [None if flags[name] is None else read_value(flags[name]) for name in names]
    what, overrides = with_portable_id(flags["what"], with_flags(read_words(words), *values))
    config = find_start(what, overrides, RunFolder(folder)).config
    if config.pbt.enabled:
        raise InputError(f"onstage slurm takes no {_REFUSED['population']}")
    config.algo.check_model()
    return config
