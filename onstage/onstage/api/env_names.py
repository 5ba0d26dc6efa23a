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
    """Gives your env a name that `train` and `evaluate` accept in this process.

    Actor processes import the factory. Define it in a module, or at the top level of a script that
    trains under `if __name__ == "__main__":`.

    Actors can't import a lambda, or code from a notebook or from a script with no such guard. They
    also can't see globals that your script has changed. In those cases a single actor runs on a
    thread of this process, which is slower.

    Args:
        name: The env's name. It can't contain a colon, or be the name of a preset or built-in task.
        factory: A class or function that creates a Gymnasium env, or its `module:factory` string.

    Raises:
        InputError: The name or the factory is invalid.
    """
    if not name or names_code(name) or name in (*BUILT_IN, *presets()):
        raise InputError(
            f"'{name}' can't name an env: it is taken by a preset or task, is empty, or has a colon"
        )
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
    """Creates a Gymnasium env with the observations that an Onstage policy expects.

    For a run folder, or an id that is not a built-in task, you get the env that `onstage eval`
    uses. For example, an Atari env has preprocessed frames, whole games and unclipped rewards.

    Args:
        name: A built-in task, any other `env.id`, or a run folder.
        render_mode: Gymnasium's render mode, such as `"rgb_array"`.
        **settings: `env.*` settings without the prefix, as in `frame_size=84`.

    Returns:
        One copy of the env.

    Raises:
        InputError: The name or a setting is invalid, or the env's factory creates a vector env with
            several copies.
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
