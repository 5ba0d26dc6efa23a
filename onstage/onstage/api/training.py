"""A run from start to end: the learner in this process, and its ranks, Reverb and actors."""

import contextlib
import logging
import os
import re
import secrets
import shlex
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onstage.api.callbacks import Callback, Dispatcher, check_callbacks
from onstage.api.demos import load_demos
from onstage.api.env_names import with_portable_id
from onstage.api.experiments.seed_folder import SeedFolder
from onstage.api.models import with_model_named
from onstage.api.policy_limits import folders_limits
from onstage.api.script_state import with_script_state
from onstage.config.batch_sizing import fit_to_envs, share_envs
from onstage.config.gpu_sizing import fit_to_gpu
from onstage.config.named_code import remember
from onstage.config.resuming import find_start
from onstage.config.sizing import count_actors, count_members, count_threads, make_orders
from onstage.config.sources import Config, Tree, by_dotted_key, given_settings, preset_name
from onstage.config.yaml_text import read_keywords
from onstage.launch import console
from onstage.launch.evaluation import check_evaluation, evaluating_beside, with_eval_episodes
from onstage.launch.local_actors import running_beside
from onstage.launch.ranks import count_training_processes, follow_if_not_first
from onstage.launch.shards import REPLAY_MODULES, read_shards
from onstage.launch.signals import stop_on_signals
from onstage.launch.tracking.trackers import check_trackers, tracking
from onstage_envs.registry import named_code
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.population.settings import PbtSettings
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Certificate, Identity
from onstage_protos.rpc.ports import from_afar, from_here
from onstage_protos.rpc.tokens import check_token
from onstage_protos.runtime.errors import InputError, require_extra
from onstage_protos.runtime.folders import PathLike, user_path
from onstage_protos.runtime.settings import as_list, merge
from onstage_protos.runtime.user_code import refuse_while_importing
from onstage_replay.reverb.environment import uses_embedded_tables

if TYPE_CHECKING:
    from onstage_learner.learner import Learner
    from onstage_learner.plan import Plan

log = logging.getLogger("onstage")

_LEARNER_MODULES = ("torch", "psutil", "prometheus_client", "tensorboard", *REPLAY_MODULES)


@dataclass(frozen=True)
class Run:
    """The result of `train`.

    You can pass a `Run` to any function that accepts a run folder, such as `evaluate`.
    """

    run_dir: Path
    """The run folder."""
    env_steps: int
    """The run's total env steps, including those from before a resume."""
    episode_return: float | None
    """The mean return of the last 100 training episodes, or None if no episode has ended."""
    eval_return: float | None = None
    """The saved policy's mean return. None without `run.eval_steps`, or if evaluation failed."""
    reached: bool = False
    """Whether the run reached `run.stop_at_return`."""

    def __fspath__(self) -> str:
        return str(self.run_dir)


@dataclass(frozen=True)
class Options:
    """A command's flags that are not settings. None of them is stored with the run."""

    started_at: float
    run_dir: PathLike | None = None
    checkpoint: PathLike | None = None
    listen: str | None = None
    metrics: str | None = None
    token: str | None = field(default=None, repr=False)
    tls_cert: PathLike | None = None
    tls_key: PathLike | None = None
    replay: Sequence[str] = field(default=(), repr=False)
    peers: Sequence[str] = field(default=(), repr=False)
    local_actors: bool = True
    from_a_script: bool = False
    quiet: bool = False
    callbacks: Sequence[Callback] = ()
    track: Sequence[str] = ()


def train(
    what: PathLike,
    *,
    run_dir: PathLike | None = None,
    actors: int | None = None,
    learners: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    checkpoint: PathLike | None = None,
    listen: str | None = None,
    metrics: str | None = None,
    token: str | None = None,
    tls_cert: PathLike | None = None,
    tls_key: PathLike | None = None,
    replay: Sequence[str] = (),
    population: int | None = None,
    peers: Sequence[str] = (),
    quiet: bool = False,
    callbacks: Callback | Sequence[Callback] = (),
    track: str | Sequence[str] = (),
    **overrides: Any,
) -> Run:
    """Trains a policy, like `onstage train`, and returns when the run ends.

    The learner runs in the calling process. Gradients are computed in a separate process by
    default, but in the calling process if you give your own network or algorithm.

    ```python
    run = onstage.train("cartpole", steps=100_000, algo={"lr": 1e-3})
    ```

    Args:
        what: A preset, a Gymnasium id, a task, `module:factory`, a name from `register_env`, or a
            YAML file of settings.
        run_dir: The run folder. If it holds a run, that run resumes. The default is a new folder
            under `runs/`.
        actors: The number of actor processes. The default depends on the number of cores.
        learners: The number of ranks that train the policy together. With 0, the calling process
            computes the gradients.
        steps: Stop after the update that passes this many env steps. Steps from before a resume
            count too.
        seconds: Stop this many seconds after the call began.
        seed: The seed for the initial weights and the envs.
        checkpoint: A run folder or checkpoint file to start a new run from.
        listen: The `HOST:PORT` that actors connect to. The default is on loopback.
        metrics: The `HOST:PORT` of the live page and `/metrics`. The default is on loopback.
        token: The secret that actors need to connect. The default comes from `ONSTAGE_TOKEN` or
            `ONSTAGE_TOKEN_FILE`.
        tls_cert: A file with your own TLS certificate and its chain.
        tls_key: The certificate's private key, if the key is in a separate file.
        replay: The addresses of replay shards, each as `HOST:PORT` or `TOKEN@HOST:PORT`.
        population: Train a population with this many members.
        peers: The addresses of the population's other members, if they run separately.
        quiet: Print only warnings and errors.
        callbacks: One `Callback` or several. They receive metrics, evaluations and checkpoints,
            and can stop the run.
        track: Also log the run to `"wandb"`, `"mlflow"`, or a list of both.
        **overrides: Settings, either by section, as in `algo={"lr": 1e-3}`, or with dotted keys,
            as in `**{"algo.lr": 1e-3}`.

    Returns:
        The finished run.

    Raises:
        InputError: An argument, a setting or the env is invalid.
        OnstageError: The run failed for another reason.
        KeyboardInterrupt: You pressed Ctrl-C. The run is saved first.
    """
    refuse_while_importing()
    if not isinstance(what, str | os.PathLike):
        raise InputError(
            f"train takes a name, not {what!r}. To name an env, call onstage.register_env first"
        )
    options = Options(
        started_at=time.monotonic(),
        run_dir=run_dir,
        checkpoint=checkpoint,
        listen=listen,
        metrics=metrics,
        token=token,
        tls_cert=tls_cert,
        tls_key=tls_key,
        replay=as_list(replay),
        peers=as_list(peers),
        from_a_script=True,
        quiet=quiet,
        callbacks=as_list(callbacks),
        track=as_list(track),
    )
    tree = with_flags(read_keywords(overrides), actors, learners, steps, seconds, seed, population)
    tree = with_script_state(os.fspath(what), with_model_named(tree))
    # Ctrl-C saves, and then raises KeyboardInterrupt as usual, so that it also ends a loop of runs.
    with stop_on_signals(pass_on=True) as stop:
        return launch(os.fspath(what), tree, options, stop)


def with_flags(
    tree: Tree, actors: Any, learners: Any, steps: Any, seconds: Any, seed: Any, population: Any
) -> Tree:
    """Lays the flags that stand for settings over `tree`."""
    flags = {
        "actor.processes": actors,
        "run.learners": learners,
        "run.steps": steps,
        "run.seconds": seconds,
        "run.seed": seed,
        "pbt.num_policies": population,
        "pbt.enabled": None if population is None else True,
    }
    return merge(tree, read_keywords({k: v for k, v in flags.items() if v is not None}))


def launch(what: str, overrides: Tree, options: Options, stop: threading.Event) -> Run:
    """Resolves, checks and sizes the settings, all before any process starts. Then it trains."""
    follow_if_not_first(what, overrides, stop)
    here = Path.cwd()  # An env in this process may go to another folder.
    folder = RunFolder(here / user_path(options.run_dir)) if options.run_dir else None
    start_from = here / user_path(options.checkpoint) if options.checkpoint else None
    for path in filter(None, (folder.path if folder else None, start_from)):
        SeedFolder(path).refuse_as_one_run()
    what, overrides = with_portable_id(what, overrides)
    start = find_start(what, overrides, folder)
    config, given, preset = start.config, given_settings(what, overrides), preset_name(what)
    given_keys = set(by_dotted_key(given))
    remember(config.to_tree())
    listen = Address.parse(options.listen) if options.listen else None
    metrics = Address.parse(options.metrics) if options.metrics else None
    token = check_token(options.token)
    embedded = uses_embedded_tables(config.run.replay)
    require_extra("learner", "Training", *_LEARNER_MODULES)
    check_callbacks(options.callbacks, evaluates=bool(config.run.eval_steps))
    check_trackers(options.track)
    identity = Identity(token, Certificate.given(options.tls_cert, options.tls_key))
    shards = read_shards(options.replay, token, listen)
    peers = read_shards(options.peers, token, None, "--peer")
    if config.pbt.enabled or config.pbt.policy_idx is not None or peers:
        _check_population(config.pbt, bool(peers), bool(shards))
    if shards and config.run.lockstep:
        raise InputError("run.lockstep can't be used with --replay: a shard may lose a snippet")
    if "device" in overrides and not options.local_actors:
        raise InputError(
            "device.* settings apply only to the device's actor. Give them to `onstage actor`"
        )
    ranks = count_training_processes(config, "run.learners" in given_keys, options.from_a_script)
    config.algo.check_model()
    # A learner on its own may lack the env's code, and the back end that its actors use.
    if options.local_actors:
        config.env.check()
        if config.device.named:
            from onstage_envs.realtime.opening import find_driver

            find_driver(config.device)
    elif not named_code(config.env.model_dump()):
        config.env.model_copy(update={"backend": "cpu"}).check()
    check_evaluation(config)
    if start.before is None:  # A resumed run keeps its sizes.
        config = fit_to_gpu(config, given_keys, options.local_actors)
    actors = count_actors(config, options.local_actors)
    if start.before is None and options.local_actors:
        config = share_envs(config, actors)
    if start.before is None or start.before.actor != config.actor:
        config = fit_to_envs(config, actors if options.local_actors else 1, given_keys)
    if start_from and not start_from.exists():
        raise InputError(f"there is no checkpoint or run folder at {start_from}")

    orders = make_orders(config, actors)
    demos = load_demos(config, orders)

    from onstage.api.mutations import make_hyperparameters
    from onstage_learner.plan import Plan

    local = actors if options.local_actors else 0
    plan = Plan(
        run=with_eval_episodes(config),
        algo=config.algo,
        orders=orders,
        local_env_keys=config.env.LOCAL,
        config_text=config.to_yaml(),
        threads=count_threads(config, local),
        started_at=options.started_at,
        curriculum=config.curriculum,
        listen=listen,
        metrics=metrics,
        identity=identity,
        shards=shards,
        start_from=start_from,
        start_from_limits=(
            folders_limits(RunFolder.around(start_from)) if start_from else DeviceLimits()
        ),
        device_limits=config.device,
        demos=demos,
        env_defaults=config.env.defaults(),
        pbt=config.pbt,
        hyperparameters=make_hyperparameters(config) if config.pbt.enabled else None,
        peers=peers,
        local_envs=local * config.actor.envs,
        learners_here=count_members(config),
        ranks=ranks,
        embedded_tables=embedded,
        preset=preset,
        changes=start.changes(),
        interim_config_text=start.interim_config(),
    )
    return _run(config, plan, folder or RunFolder(here / new_run_dir(what)), local, options, stop)


def _check_population(pbt: PbtSettings, peers: bool, shards: bool) -> None:
    one_member = pbt.policy_idx is not None
    if not pbt.enabled:
        raise InputError("pbt.policy_idx and --peer need --population N, or pbt.enabled=true")
    if peers and not one_member:
        raise InputError("--peer needs pbt.policy_idx, to say which member this command runs")
    if one_member and not (peers or pbt.directory or pbt.num_policies == 1):
        raise InputError(
            "with pbt.policy_idx, give pbt.directory or --peer too, to reach the other members"
        )
    if shards:
        raise InputError(
            "a population can't use --replay: a member must empty its replay when it copies "
            "another member, and it can't empty shards"
        )


def _run(
    config: Config,
    plan: "Plan",
    folder: RunFolder,
    actors: int,
    options: Options,
    stop: threading.Event,
) -> Run:
    from onstage.launch import population
    from onstage_learner.learner import Learner

    pbt, limits = config.pbt, config.run
    with contextlib.ExitStack() as stack:
        stack.enter_context(console.logging_to_terminal(options.quiet))
        open_log = stack.enter_context(console.logging_to_file())
        callbacks = Dispatcher(options.callbacks)
        stack.enter_context(callbacks.running(stop.is_set))
        trackers = stack.enter_context(contextlib.ExitStack())  # Awaited once the rest has ended.
        if whole := pbt.enabled and pbt.policy_idx is None:
            members = stack.enter_context(population.members_of(plan, folder))
            limits = limits.model_copy(
                update={"steps": limits.steps and limits.steps * len(members)}
            )
        else:
            members = [
                (population.as_member(plan, pbt.policy_idx or 0) if pbt.enabled else plan, folder)
            ]
        learners = [stack.enter_context(Learner(*each, stop, callbacks)) for each in members]
        callbacks.stoppers += [learner.end for learner in learners]
        open_log(folder.logs / "learner.log")
        with_device = options.local_actors and config.device.named
        jobs = []
        for i, learner in enumerate(learners):
            own = stack.enter_context(contextlib.ExitStack())
            beside = running_beside(learner, config, actors, with_device and not i, stop)
            watch = own.enter_context(beside)
            scorer = own.enter_context(evaluating_beside(config, learner.folder.logs, stop.is_set))
            jobs.append(population.Job(partial(learner.run, watch, scorer), own))
        if options.track:
            trackers.enter_context(tracking(options.track, folder, config.to_tree(), stop.is_set))
        log.info("Run folder: %s", folder.path)
        log.info("Live page: http://%s/", from_here(learners[0].web_address))
        if "SLURM_JOB_ID" in os.environ and not whole:  # Others may read a job's output.
            command = _attach_command(str(folder.path), config, None)
            log.info("Add an actor with: %s", command)
        elif not options.quiet:
            _say_how_to_attach(learners, config, whole, own_token=bool(plan.identity.token))
        status = partial(population.overall_status, learners) if whole else learners[0].status
        with console.showing_progress(status, limits, options.quiet):
            if whole:
                shares_cores = bool(actors) and not (with_device or plan.listen)
                evaluation = population.run_all(learners, jobs, folder, stop, shares_cores)
            else:
                jobs[0].run()
                evaluation = status()["eval"]
        console.log_summary(last := status())
    return Run(
        run_dir=folder.path,
        env_steps=last["env_steps"],
        episode_return=last["episode_return"],
        eval_return=evaluation.get("return_mean"),
        reached=any(learner.goal.is_reached for learner in learners),
    )


def _say_how_to_attach(
    learners: Sequence["Learner"], config: Config, whole: bool, own_token: bool
) -> None:
    for i, learner in enumerate(learners):
        token = learner.identity.token
        shown = token.reveal() if token else None
        if own_token:  # A token that the user gave is never printed.
            shown = "TOKEN"
        command = _attach_command(str(from_afar(learner.address)), config, shown)
        to_member = f"to member {i} " if whole else ""
        # Not logged, since it may hold the token.
        console.say(f"Add an actor {to_member}with: {command}")


def _attach_command(where: str, config: Config, token: str | None) -> str:
    words = ["onstage", "actor", where]
    words += [f"env.{key}={code}" for key, code in named_code(config.env.model_dump()).items()]
    return shlex.join(words + (["--token", token] if token else []))


def new_run_dir(what: str) -> Path:
    name = re.sub(r"[^\w-]+", "-", Path(what.rpartition(":")[2]).stem)[:60].strip("-")
    # The random part tells apart runs that start in the same second.
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
