"""Training several seeds of one run's settings, each in a run folder of its own."""

import contextlib
import dataclasses
import json
import os
import shlex
import threading
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onstage.api.callbacks import Callback, check_callbacks
from onstage.api.env_names import with_portable_id
from onstage.api.experiments import seed_plan
from onstage.api.experiments.history import RETURN, read_history
from onstage.api.experiments.seed_folder import SeedFolder, SeedsRecord, SeedState
from onstage.api.experiments.seed_process import SeedProcess, Stopped
from onstage.api.experiments.summary import describe, summarize
from onstage.api.models import with_model_named
from onstage.api.script_state import with_script_state
from onstage.api.training import Options, Run, launch, new_run_dir, with_flags
from onstage.config.named_code import find_named_code
from onstage.config.resuming import NO_EFFECT_ON_RESULT, changed_values, shorten
from onstage.config.sources import (
    Config,
    Tree,
    by_dotted_key,
    given_settings,
    read_for_acting,
    resolve,
)
from onstage.config.yaml_text import read_keywords
from onstage.launch import console
from onstage.launch.evaluation import with_eval_episodes
from onstage.launch.signals import stop_on_signals
from onstage.launch.tracking.trackers import check_trackers
from onstage_envs.adapters.factories import IN_THIS_PROCESS
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.folders import PathLike, user_path
from onstage_protos.runtime.settings import as_list, merge
from onstage_protos.runtime.user_code import refuse_while_importing

if TYPE_CHECKING:
    from onstage_learner.checkpoint.checkpoints import Checkpoint

_LIMITS = ("steps", "seconds", "stop_at_return")
_LENGTHS = {"run.steps", "run.seconds"}
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Seeds:
    """The result of `train_seeds`: one finished run for each seed.

    You can pass it wherever a folder of seeds is expected, such as to `evaluate` or `plot`.

    Attributes:
        run_dir: The folder of seeds. It holds a run folder for each seed, such as `seed-0`.
        runs: The `Run` of each seed, keyed by the seed.
    """

    run_dir: Path
    runs: Mapping[int, Run]

    def __fspath__(self) -> str:
        return str(self.run_dir)


def train_seeds(
    what: PathLike,
    seeds: Sequence[int],
    *,
    jobs: int | None = None,
    run_dir: PathLike | None = None,
    actors: int | None = None,
    learners: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    checkpoint: PathLike | None = None,
    population: int | None = None,
    quiet: bool = False,
    callbacks: Callback | Sequence[Callback] = (),
    track: str | Sequence[str] = (),
    **overrides: Any,
) -> Seeds:
    """Trains one run for each seed, like `onstage train --seeds`.

    Each seed normally trains in its own process. Seeds train one after another in the calling
    process if they use callbacks, your own network or algorithm, a population, or an env that
    can't be imported.

    Args:
        what: A preset, an env, a task or a YAML file, as for `train`.
        seeds: From 1 to 1,000 different seeds, such as `range(3)`.
        jobs: The number of seeds to train at once. By default, it is the largest number at which
            each seed still has the cores that it would use alone.
        run_dir: The folder of seeds. The default is a new folder under `runs/`. In an existing
            folder, unfinished seeds resume.
        actors: The number of actor processes for each seed.
        learners: The number of ranks for each seed.
        steps: The limit on each seed's env steps.
        seconds: The limit on each seed's wall time, counted over all resumes.
        checkpoint: A run folder or checkpoint file whose weights every seed starts from.
        population: Trains each seed as a population with this many members.
        quiet: Prints only warnings.
        callbacks: One or more `Callback` instances, which all seeds share. An event's `run_dir`
            tells which seed it came from.
        track: `"wandb"`, `"mlflow"`, or a list of both.
        **overrides: Settings, by section as in `algo={"lr": 1e-3}`, or by dotted key as in
            `**{"algo.lr": 1e-3}`.

    Returns:
        The folder of seeds, and each seed's `Run`.

    Raises:
        InputError: If an argument or setting is invalid, or if the seeds already in `run_dir` were
            trained with other settings.
        OnstageError: If a seed fails. The other seeds finish first.
    """
    refuse_while_importing()
    if not isinstance(what, str | os.PathLike):
        raise InputError(
            f"train_seeds takes a name, not {what!r}. Name your env with onstage.register_env"
        )
    what, seeds = os.fspath(what), seed_plan.check_seeds(seeds)
    refused = {key: overrides.pop(key) for key in seed_plan.NOT_WITH_SEEDS if key in overrides}
    options = Options(
        started_at=time.monotonic(),
        run_dir=run_dir,
        checkpoint=checkpoint,
        from_a_script=True,
        quiet=quiet,
        callbacks=as_list(callbacks),
        track=as_list(track),
        **refused,
    )
    seed = overrides.pop("seed", None)
    tree = with_flags(read_keywords(overrides), actors, learners, steps, seconds, seed, population)
    tree = with_script_state(what, with_model_named(tree))
    with stop_on_signals(pass_on=True) as stop:
        folder = launch_seeds(what, tree, options, seeds, jobs, stop)
    return Seeds(folder.path, {seed: _result(folder.run(seed)) for seed in seeds})


def _result(run: RunFolder) -> Run:
    history, settings = read_history(run), read_for_acting(run.config).run
    has_a_score = settings.eval_steps or settings.stop_at_return is not None
    saved = _saved_in(run) if has_a_score else None
    return Run(
        run_dir=run.path,
        env_steps=history.env_steps,
        episode_return=history.final(RETURN),
        eval_return=saved.score(by_evaluation=True) if saved else None,
        reached=saved is not None and saved.reaches_goal_of(settings),
    )


def _saved_in(run: RunFolder) -> "Checkpoint | None":
    from onstage_learner.checkpoint.checkpoints import read_checkpoint

    try:
        return read_checkpoint(run.path)
    except InputError:  # A start of that seed says what is wrong.
        return None


def launch_seeds(
    what: str,
    overrides: Tree,
    options: Options,
    seeds: Sequence[int],
    jobs: int | None,
    stop: threading.Event,
) -> SeedFolder:
    """Trains those of `seeds` that are unfinished, and prints the folder's summary."""
    what, overrides = with_portable_id(what, overrides)
    config = resolve(what, overrides)
    seed_plan.refuse_what_is_for_one_run(config, overrides, options)
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise InputError(f"--jobs must be 1 or more, not {jobs!r}")
    here = options.from_a_script and _needs_this_process(config, options)
    if here and jobs not in (None, 1):
        raise InputError(
            f"jobs={jobs} needs a process for each seed, but only this one has the script's "
            f"{here}. Leave out jobs to train the seeds in this process"
        )
    check_callbacks(options.callbacks, evaluates=True)  # The folder may supply run.eval_steps.
    check_trackers(options.track)
    config.algo.check_model()
    config.env.check()

    folder = SeedFolder(Path.cwd() / user_path(options.run_dir or new_run_dir(what)))
    with _claimed(folder):
        batch = _Batch(what, overrides, options, folder)
        waiting = batch.enlist(seeds)
        jobs = min(len(waiting), 1 if here else jobs or seed_plan.count_side_by_side(config))
        batch.say(f"Folder of seeds: {folder.path}")
        if waiting:
            batch.say(f"Training seeds {', '.join(map(str, waiting))}: {jobs} at a time.")
        if here:
            batch.train_here(waiting, stop)
        else:
            batch.train_in_processes(waiting, jobs, stop)
        batch.conclude(seeds)
    return folder


def _needs_this_process(config: Config, options: Options) -> str:
    """What a script has given that a fresh process would lack, or get otherwise. Or nothing."""
    if options.callbacks:
        return "callbacks"
    if config.env.id in IN_THIS_PROCESS or config.env.model_dump().get("script_state"):
        return "env"
    if config.pbt.enabled:
        return "mutations"
    # The learner imports these, and the script may have changed what they read.
    learners_code = [code.key for code in find_named_code({"algo": config.to_tree()["algo"]})]
    return learners_code[0] if learners_code else ""


@contextlib.contextmanager
def _claimed(folder: SeedFolder) -> Iterator[None]:
    lock = RunFolder(folder.path)
    try:
        lock.claim()
        if lock.holds_a_run:
            raise InputError(f"{folder.path} holds a single run. Choose another --run-dir")
        yield
    finally:
        lock.release()


class _Batch:
    """One command's work in a folder of seeds, which it has locked."""

    def __init__(self, what: str, overrides: Tree, options: Options, folder: SeedFolder) -> None:
        self._what, self._options, self._folder = what, options, folder
        self._failures: dict[int, Exception] = {}
        self._record = folder.read()
        self._keep_settings(seed_plan.settings_that_matter(what, overrides, options))

        self._overrides = merge(overrides, self._inherit(given_settings(what, overrides)))
        self._run = with_eval_episodes(resolve(what, self._overrides))
        self._limits = {key: getattr(self._run, key) for key in _LIMITS}

    def _has_results(self) -> bool:
        return any(self._folder.run(seed).has_something_to_lose for seed in self._record.seeds)

    def _keep_settings(self, settings: dict[str, Any]) -> None:
        """Seeds with different settings would give a summary that means nothing."""
        old, new = self._record.settings, json.loads(json.dumps(settings))
        changed = sorted(key for key in old | new if old.get(key) != new.get(key))
        if changed and self._has_results():
            key, value = next(changed_values(new, old), (changed[0], None))
            had = f"no {key}" if value is None else f"{key}={shorten(json.dumps(value))}"
            raise InputError(
                f"the seeds in {self._folder.path} were given {had}. Give them the same settings, "
                "or choose another --run-dir"
            )
        if changed:
            for (
                seed
            ) in self._record.seeds:  # Or it would resume with the settings of its first try.
                self._folder.run(seed).config.unlink(missing_ok=True)
            self._record = SeedsRecord(settings=new)

    def _inherit(self, given: Tree) -> Tree:
        """A seed that is added later runs as the others did, unless the command says otherwise."""
        before, now = self._record.inherited, by_dotted_key(given)
        if now.keys() & _LENGTHS:  # Either replaces both, as for a single run.
            before = {key: value for key, value in before.items() if key not in _LENGTHS}
        kept = {key: value for key, value in (before | now).items() if key in NO_EFFECT_ON_RESULT}
        self._record.inherited = kept
        return read_keywords(kept)

    def say(self, text: str) -> None:
        if not self._options.quiet:
            console.say(text)

    def _note(self, seed: int, state: SeedState) -> None:
        self._record.seeds[seed] = state
        try:
            self._folder.write(self._record)
        except OSError as error:  # The seeds that are running may yet find room to save.
            console.say(f"warning: can't write {self._folder.record}: {error.strerror}")

    def enlist(self, seeds: Sequence[int]) -> list[int]:
        """Records the seeds, and returns those that have further to go."""
        finished = SeedState(state="finished", limits=self._limits)
        waiting = []
        for seed in seeds:
            left = self._seconds_left(seed)
            is_done = self._record.seeds.get(seed) == finished or (left is not None and left <= 0)
            if is_done and self._folder.run(seed).has_results and not self._lacks_evaluation(seed):
                self._record.seeds[seed] = finished
            else:
                self._record.seeds[seed] = SeedState()
                waiting.append(seed)
        self._folder.write(self._record)
        return waiting

    def _lacks_evaluation(self, seed: int) -> bool:
        """Whether its last policy has yet to be scored as the other seeds' are."""
        if not self._run.eval_steps:
            return False
        saved = _saved_in(self._folder.run(seed))
        return not (saved and saved.is_evaluated_for(self._run))

    def _seconds_left(self, seed: int) -> float | None:
        """Each seed has `run.seconds` over all its starts, so that their scores compare."""
        run, seconds = self._folder.run(seed), self._limits["seconds"]
        return seconds - read_history(run).seconds if seconds and run.has_results else seconds

    def _begin(self, seed: int) -> tuple[Tree, Options]:
        self._note(seed, SeedState(state="running"))
        run: Tree = {"seed": seed}
        left = self._seconds_left(seed)
        if left is not None and left <= 0:  # It trains no more, and is only evaluated.
            run |= {"steps": 1, "seconds": None}
        elif left is not None:
            run |= {"steps": self._limits["steps"], "seconds": left}
        own = dataclasses.replace(
            self._options, started_at=time.monotonic(), run_dir=self._folder.run(seed).path
        )
        return merge(self._overrides, {"run": run}), own

    def _end(self, seed: int, error: Exception | None) -> None:
        if error is None and not self._folder.run(seed).has_results:
            error = OnstageError("it ended before its first update")
        if error is None:
            self._note(seed, SeedState(state="finished", limits=self._limits))
        elif isinstance(error, Stopped):
            self._note(seed, SeedState(state="stopped"))
        else:
            self._failures[seed] = error
            self._note(seed, SeedState(state="failed", error=str(error)))
            console.say(f"warning: seed {seed} has failed: {error}")

    def train_here(self, seeds: Sequence[int], stop: threading.Event) -> None:
        for seed in seeds:
            if stop.is_set():
                return
            self.say(f"Seed {seed}:")
            try:
                launch(self._what, *self._begin(seed), stop)
            except Exception as error:
                if not isinstance(error, OnstageError):
                    console.say(traceback.format_exc())
                self._end(seed, error)
            else:
                self._end(seed, Stopped() if stop.is_set() else None)

    def train_in_processes(self, seeds: Sequence[int], jobs: int, stop: threading.Event) -> None:
        waiting, running = list(seeds), dict[int, SeedProcess]()
        try:
            while (waiting or running) and not stop.is_set():
                if waiting and len(running) < jobs:
                    seed = waiting.pop(0)
                    running[seed] = SeedProcess(f"seed {seed}", self._what, *self._begin(seed))
                time.sleep(_POLL_SECONDS)
                for seed in [seed for seed, process in running.items() if process.has_ended]:
                    self._end(seed, running.pop(seed).finish())
        finally:
            for process in running.values():
                process.ask_to_stop()
            for seed, process in running.items():
                self._end(seed, process.finish())

    def conclude(self, seeds: Sequence[int]) -> None:
        """Prints the summary, and raises if a seed has failed."""
        errors = list(self._failures.values())
        were_refused = len(errors) == len(seeds) and all(isinstance(e, InputError) for e in errors)
        if were_refused and not self._has_results():
            self._folder.record.unlink()
            raise errors[0]
        for line in describe(summarize(self._folder)):
            self.say(line)
        if any(self._record.seeds[seed].state != "finished" for seed in seeds):
            where = shlex.join(["--run-dir", str(self._folder.path)])
            self.say(f"The same command, with {where}, resumes the unfinished seeds.")
        if errors:
            causes = "; ".join(f"seed {seed}: {error}" for seed, error in self._failures.items())
            kind = InputError if were_refused else OnstageError
            raise kind(f"{len(errors)} of {len(seeds)} seeds failed. {causes}") from errors[0]
