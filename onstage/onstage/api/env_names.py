"""Registers a user's envs by name, and gives Onstage's envs as Gymnasium envs."""

import ast
import re
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onstage.config.named_code import require_named
from onstage.config.sources import Tree, env_id, presets, read_for_acting
from onstage_envs.adapters.factories import IN_THIS_PROCESS, Factory
from onstage_envs.registry import BUILT_IN, overlay_env, parse_env
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.data.policy import PolicyData
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import PathLike, user_path
from onstage_protos.runtime.settings import merge
from onstage_protos.runtime.user_code import find_module, names_code

if TYPE_CHECKING:
    import gymnasium

_REGISTERED: dict[str, Factory | str] = {}


def register_env(name: str, factory: Factory | str) -> None:
    """Lets `name` stand for an env in this process.

    Args:
        factory: makes a Gymnasium env; or `module:factory`. Actor processes import it: from its
            module, or from the top level of a script that trains under a `__main__` guard. Where
            they can't (a lambda, a notebook, a script with no guard), or would miss what the script
            has set, one actor runs on a thread of this process instead, which is slower.
    """
    if not name or names_code(name) or name in (*BUILT_IN, *presets()):
        raise InputError(f"'{name}' can't name an env: it is taken, empty, or holds a colon")
    if not (callable(factory) or (isinstance(factory, str) and names_code(factory))):
        raise InputError(f"{factory!r} is neither callable nor of the form 'module:factory'")
    _REGISTERED[name] = factory


def portable_id(name: str) -> str:
    """The id under which actors, and later commands, can find the env called `name` here."""
    factory = _REGISTERED.get(name)
    if factory is None:
        return name
    path = factory if isinstance(factory, str) else import_path(factory)
    if callable(factory) and not path:
        IN_THIS_PROCESS[name] = factory
    return path or name


def with_portable_id(what: str, overrides: Tree) -> tuple[str, Tree]:
    """A command's WHAT and settings, with a `portable_id` wherever they name the env."""
    what = portable_id(what)
    if isinstance(named := env_id(what, overrides), str) and portable_id(named) != named:
        overrides = merge(overrides, {"env": {"id": portable_id(named)}})
    return what, overrides


def can_be_imported(code: str) -> bool:
    """Whether another process may import a `module:name`: not if it is a script with no guard."""
    module = find_module(code)
    return module.__name__ != "__main__" or _is_under_guard(Path(getattr(module, "__file__", "")))


def import_path(factory: Factory) -> str | None:
    """The `module:name` by which another process could import it, if there is one."""
    module = sys.modules.get(getattr(factory, "__module__", ""))
    name = getattr(factory, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if module is None or not file or getattr(module, name, None) is not factory:
        return None
    if module.__name__ != "__main__":
        return f"{module.__name__}:{name}"
    source = module.__spec__.name if module.__spec__ else file  # It has a name under `python -m`.
    found_there = _is_under_guard(Path(file)) and _defines_outside_guard(Path(file), name)
    return f"{source}:{name}" if found_there else None


def _is_under_guard(script: Path) -> bool:
    """Whether the running script is now inside its `__main__` guard.

    Importing a script with no guard would repeat all that it does, deleting old runs included.
    """
    if script.suffix != ".py" or not script.is_file():
        return False
    statements = ast.parse(script.read_bytes()).body
    lines = [f.lineno or 0 for f in traceback.extract_stack() if f.filename == str(script)]
    return any(
        isinstance(statement, ast.If)
        and ast.unparse(statement.test) == "__name__ == '__main__'"
        and any(statement.lineno <= line <= (statement.end_lineno or 0) for line in lines)
        for statement in statements
    )


def _defines_outside_guard(script: Path, name: str) -> bool:
    statements = ast.parse(script.read_bytes()).body
    return any(getattr(statement, "name", None) == name for statement in statements)


def gymnasium_env(
    name: PathLike, render_mode: str | None = None, **settings: Any
) -> "gymnasium.Env[Any, Any]":
    """An env as a Gymnasium env, with the observations that a policy trained on it takes.

    Args:
        name: a built-in task, any other `env.id`, or a run folder. The last two give the env as
            `onstage eval` plays it: an Atari game is preprocessed, whole, and pays raw points.
            A factory that makes a vector env of several copies is refused.
        settings: `env.*` keys, such as `backend` or `frame_size`.
    """
    from onstage_envs.adapters.to_gymnasium import to_gymnasium

    if name in BUILT_IN:
        return to_gymnasium(parse_env({"id": name, **settings}), render_mode)
    base = {"id": str(name)}
    if (folder := RunFolder(user_path(name))).config.exists():
        several = bool(PolicyData.read(folder.policy).agents) if folder.policy.exists() else True
        base = read_for_acting(folder.config).env.for_agents(several).model_dump()
        require_named({"env": base}, {"env": settings}, folder.config)
    base["id"] = portable_id(base["id"])
    env = overlay_env(base, settings).for_evaluation(list(settings))
    try:
        return to_gymnasium(env, render_mode)
    except InputError as error:  # The advice is written for the command line.
        error.args = (re.sub(r"'env\.leave_out=\[(.*)\]'", r'leave_out=["\1"]', str(error)),)
        raise
