"""What `onstage dash solve`, `play` and `record` do."""

import contextlib
import itertools
import logging
import secrets
from functools import partial
from pathlib import Path

import numpy as np

from onstage.api.results import policy_and_env
from onstage.config.sources import Tree, sections
from onstage.config.yaml_text import read_words
from onstage.launch import console
from onstage.launch.signals import stop_on_signals
from onstage_actors.evaluation.play import require_fit
from onstage_actors.policy.trained_policy import Policy
from onstage_envs.env import EnvSettings
from onstage_envs.registry import parse_env
from onstage_envs.tasks.dash.game.objects import TICKS_PER_SECOND
from onstage_envs.tasks.dash.settings import DashSettings, segment_name
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError, require_extra
from onstage_protos.runtime.folders import user_path

log = logging.getLogger("onstage")


def _changes(words: list[str]) -> Tree:
    return {"id": "dash", **sections(read_words(words), allowed=("env",)).get("env", {})}


def _as_dash(settings: EnvSettings) -> DashSettings:
    if not isinstance(settings, DashSettings):
        raise InputError(f"`onstage dash` is for the env 'dash', not '{settings.id}'")
    settings.check()
    return settings


def _new_file(name: str) -> Path:
    path = user_path(name)
    if path.exists():
        raise InputError(f"{path} already exists, and is left as it is. Choose another name")
    path.touch()  # So that a path that can't be written is found out before there is work to lose.
    path.unlink()
    return path


def solve_level(words: list[str], ticks: int, save: str | None) -> None:
    level = _as_dash(parse_env(_changes(words))).fixed_level()
    if level is None:
        raise InputError(
            "the solver needs one level. Set env.level to a file, a built-in level's name "
            "or generated:N"
        )
    from onstage_envs.tasks.dash.search.solver import solve

    print(f"{level.length:,.0f} units long, with {len(level.in_play):,} objects in play.")
    if save:
        write_atomically(_new_file(save), level.to_text().encode())
    held = solve(level, ticks)
    presses = np.count_nonzero(np.diff(held, prepend=False) & held)
    print(
        f"Passable with a decision every {ticks} ticks: {presses} presses in "
        f"{len(held) / TICKS_PER_SECOND:.1f} s."
    )


def run_instance(words: list[str], name: str, window: bool) -> None:
    settings, name = _as_dash(parse_env(_changes(words))), segment_name(name)
    if window:
        require_extra("video", "--window", "pygame", "PIL")
    from onstage_envs.tasks.dash.live.instance import Game, Instance

    seed = secrets.randbits(62)
    game = Game(settings.levels(settings.level_numbers(seed, 0, 1)), settings.conditions(), seed)
    with contextlib.ExitStack() as stack:
        stack.enter_context(console.logging_to_terminal())
        stop = stack.enter_context(stop_on_signals())
        instance = stack.enter_context(contextlib.closing(Instance(game, name)))
        run = partial(instance.run, settings.game_speed, stop)
        if window:
            from onstage_envs.tasks.dash.live.window import Window

            run = partial(
                run, stack.enter_context(contextlib.closing(Window(instance, stop))).attend
            )
        log.info("Publishing on %s. An actor attaches with env.attach=%s", name, name)
        run()


def record_attempts(
    file: str, words: list[str], run_dir: str | None, live: str | None, episodes: int | None
) -> None:
    if run_dir and live:
        raise InputError("give --policy or --live, not both")
    if episodes is not None and episodes < 1:
        raise InputError(f"--episodes must be at least 1, not {episodes}")
    if not file.endswith(".npz"):
        raise InputError(f"can't write {file}: a recording's name must end in .npz")
    path, changes = _new_file(file), _changes(words)
    data, env, _ = policy_and_env(run_dir, changes) if run_dir else (None, parse_env(changes), 1)
    settings = _as_dash(env)
    from onstage_envs.tasks.dash.live.segment import SLOT
    from onstage_envs.tasks.dash.recording import recorder
    from onstage_envs.tasks.dash.recording.files import MAX_TICKS, write_recording

    with console.logging_to_terminal(), stop_on_signals() as stop:
        if live:
            source, ticks = "live", recorder.by_watching(segment_name(live), stop)
            ticks = recorder.first_attempts(ticks, episodes, settings) if episodes else ticks
        else:
            source, play = "solver", partial(recorder.by_solver, settings=settings)
            if data:
                require_fit(data, settings.spec())
                source = "policy"
                play = partial(recorder.by_policy, settings=settings, policy=Policy(data))
            # Not the levels that evaluation holds out.
            numbers = _as_dash(parse_env({"id": "dash"})).level_numbers(0, 0, 1)
            levels = itertools.islice(settings.levels(numbers), episodes or 1)
            levels_left = itertools.takewhile(lambda _: not stop.is_set(), levels)
            ticks = itertools.chain.from_iterable(map(play, levels_left))
        slots = np.fromiter(itertools.islice(ticks, MAX_TICKS), SLOT)
        if not len(slots):
            raise InputError("no frames were recorded, so no file was written")
        if len(slots) == MAX_TICKS:
            log.warning(
                "The recording has stopped, because it has the most frames that a file may hold."
            )
        write_recording(path, slots, source)
    print(f"Wrote {path}: {len(slots):,} ticks, from the {source.replace('live', 'live game')}.")
