"""What a training script has changed for its env, which other processes would miss.

A script may set a global, patch a class or register an id before it trains. Actors and later
commands import the env afresh, so this compares the env here with the env that they would get.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from onstage.api.env_names import can_be_imported, portable_id
from onstage.config.sources import Tree, env_id
from onstage_envs.adapters.factories import (
    AGREED_STATES,
    IN_THIS_PROCESS,
    Factory,
    FactorySettings,
    find_factory,
    name_differences,
)
from onstage_envs.adapters.global_generators import seeded_globals
from onstage_envs.adapters.jax.names import is_named_factory
from onstage_envs.env import EnvSettings
from onstage_envs.registry import BUILT_IN
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import merge
from onstage_protos.runtime.user_code import from_any_folder, names_code

WHY_NOT_ELSEWHERE: dict[str, str] = {}
"""For an env that only this process has, what sets it apart from a fresh import."""

_OWN_CHANGES: dict[tuple[str, str], str] = {}
"""Globals that an env changed by running here, such as a cache: (name, new checksum) -> old one."""


def with_script_state(what: str, overrides: Tree) -> Tree:
    """For `onstage.train`: adds `env.script_state`, and decides where the actors can run."""
    given = env_id(portable_id(what), overrides)
    if not isinstance(given, str) or not given or given in BUILT_IN:
        return overrides
    if (earlier := from_any_folder(given)) in WHY_NOT_ELSEWHERE:
        IN_THIS_PROCESS.pop(earlier, None)  # Its module may have been reloaded since.
    name = from_any_folder(portable_id(given)) or given
    try:
        factory = find_factory(name)
    except InputError:
        return overrides  # Reading the settings reports it.
    if is_named_factory(factory):
        return overrides  # Each actor loads it from its suite.
    state = _compare_with_fresh_processes(name, factory)
    AGREED_STATES.add((name, *state))
    return merge(overrides, {"env": {"script_state": state}})


def _compare_with_fresh_processes(name: str, factory: Factory) -> list[str]:
    import gymnasium

    from onstage.api.fresh_import import fresh_fingerprint

    if not (can_be_imported(name) if names_code(name) else name in gymnasium.registry):
        IN_THIS_PROCESS[name] = factory
        return []
    here = _fingerprint_of_script(factory)
    as_a_command = sys.argv[:1], _environment_at_start()
    as_an_actor = sys.argv, dict(os.environ)
    for_commands = for_actors = fresh_fingerprint(name, *as_a_command)
    if for_commands is None or _differing(here, for_commands):
        for_actors = fresh_fingerprint(name, *as_an_actor)

    missed = _differing(here, for_actors)
    WHY_NOT_ELSEWHERE[name] = name_differences(missed, for_actors or {})
    if for_actors is None or missed:
        IN_THIS_PROCESS[name] = factory
    else:
        IN_THIS_PROCESS.pop(name, None)
    changed = _differing(here, for_commands)
    if changed and for_commands:
        # What is drawn anew at each import is not the script's change, and can't be matched.
        drawn_anew = _differing(for_commands, fresh_fingerprint(name, *as_a_command))
        changed = [key for key in changed if key not in drawn_anew]
    return [f"{key}={here[key]}" for key in changed]


def _differing(here: dict[str, str], there: dict[str, str] | None) -> list[str]:
    """The names whose checksums differ. Empty if the other process could not find the env."""
    return [] if there is None else sorted(key for key in here if here[key] != there.get(key))


def _fingerprint_of_script(factory: Factory) -> dict[str, str]:
    from onstage_envs.adapters.fingerprint import fingerprint

    now = fingerprint(factory, load=False)
    before = {key: _OWN_CHANGES.get((key, checksum), checksum) for key, checksum in now.items()}
    return {key: checksum for key, checksum in before.items() if checksum}


def _environment_at_start() -> dict[str, str]:
    """The environment variables from before the script changed any, if /proc has them."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name}


@contextlib.contextmanager
def running_here(settings: EnvSettings, seed: int | Sequence[int]) -> Iterator[None]:
    """Wraps the building and running of an env in this process.

    The env gets its own seeded global generators. Globals that it changes do not count as changes
    by the script.
    """
    if not isinstance(settings, FactorySettings):
        yield
        return
    from onstage_envs.adapters.fingerprint import fingerprint

    with seeded_globals(seed):
        factory = find_factory(settings.id)
        before = _fingerprint_of_script(factory)
        try:
            yield
        finally:
            for key, checksum in fingerprint(factory, load=False).items():
                _OWN_CHANGES[key, checksum] = before.get(key, "")
