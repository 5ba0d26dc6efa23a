"""Giving one's own envs names, and getting the built-in ones as Gymnasium envs."""

import inspect
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onstage.config import presets
from onstage_envs.factories import IN_THIS_PROCESS, Factory
from onstage_envs.registry import BUILT_IN, names_code, parse_env
from onstage_protos.errors import InputError, suggestion

if TYPE_CHECKING:
    import gymnasium

_IMPORT_PATHS: dict[str, str] = {}


def register_env(name: str, factory: Factory | str) -> None:
    """Lets `name` stand for an env in this process.

    Args:
        factory: makes a Gymnasium env; or `module:factory`. One at the top level of a module or a
            script runs in actor processes. Any other (a lambda, a notebook's) can't be reached
            from another process, so it runs on one actor thread in this one, which is slower.
    """
    if not name or names_code(name) or name in (*BUILT_IN, *presets()):
        raise InputError(f"'{name}' can't name an env: it is taken, empty, or holds a colon")
    if not (callable(factory) or (isinstance(factory, str) and names_code(factory))):
        raise InputError(f"{factory!r} is neither callable nor of the form 'module:factory'")
    _IMPORT_PATHS.pop(name, None)
    IN_THIS_PROCESS.pop(name, None)
    if isinstance(factory, str):
        _IMPORT_PATHS[name] = factory
    elif path := _import_path(factory):
        _IMPORT_PATHS[name] = path
    else:
        IN_THIS_PROCESS[name] = factory


def _import_path(factory: Factory) -> str | None:
    module = sys.modules.get(getattr(factory, "__module__", ""))
    name = getattr(factory, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if module is None or not file or getattr(module, name, None) is not factory:
        return None
    if module.__name__ != "__main__":
        return f"{module.__name__}:{name}"
    try:
        indented = inspect.getsource(factory)[0].isspace()  # Under the `__main__` guard.
    except (OSError, TypeError):
        return None
    return None if indented or not file.endswith(".py") else f"{Path(file).absolute()}:{name}"


def portable_id(name: str) -> str:
    """The id under which actors, and later commands, can find the env called `name` here."""
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium and (spec := gymnasium.registry.get(name)):
        home = getattr(spec.entry_point, "__module__", spec.entry_point)
        if not str(home).startswith("gymnasium."):  # Registered by code that only we have run.
            IN_THIS_PROCESS[name] = partial(gymnasium.make, name)
    return _IMPORT_PATHS.get(name, name)


def gymnasium_env(
    name: str, render_mode: str | None = None, **settings: Any
) -> "gymnasium.Env[Any, Any]":
    """A built-in task as a Gymnasium env. `settings` are `env.*` keys, such as `backend`."""
    from onstage_envs.to_gymnasium import SingleEnv

    if name not in BUILT_IN:
        raise InputError(f"'{name}' is not a built-in task.{suggestion(name, BUILT_IN)}")
    return SingleEnv(parse_env({"id": name, **settings}), render_mode)
