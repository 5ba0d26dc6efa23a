"""Importing what a user names as `module:name` or `file.py:name`."""

import importlib
import importlib.util
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import user_path

_PLUMBING = re.compile(r"/(torch|onstage_learner)/|/contextlib\.py$")
"""Files whose lines would not show a user what to change."""

_importing = ""


def names_code(given: str) -> bool:
    return ":" in given


def from_any_folder(given: str | None) -> str | None:
    """Makes the path in a `file.py:name` absolute."""
    source, _, name = (given or "").rpartition(":")
    return f"{user_path(source).resolve()}:{name}" if source.endswith(".py") else given


def find_code(given: str) -> Any:
    """Imports the object that `module:name` or `file.py:name` names. None if there is none."""
    found: Any = find_module(given) if names_code(given) else None
    for part in given.rpartition(":")[2].split("."):
        found = None if found is None else getattr(found, part, None)
    return found


def find_module(given: str) -> ModuleType:
    global _importing
    source = given.rpartition(":")[0]
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"can't import '{given}': there is no file {source}")
    if not is_file and not all(part.isidentifier() for part in source.split(".")):
        raise InputError(
            f"can't import '{given}': '{source}' is not a module's name. Use "
            "module:Name or file.py:Name"
        )
    if (folder := str(Path(source).parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    _importing = given
    try:
        return _import_file(Path(source)) if is_file else importlib.import_module(source)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"can't import '{given}': {in_one_line(error)}") from error
    finally:
        _importing = ""


def _import_file(path: Path) -> ModuleType:
    name = f"onstage_file_{path.stem}"
    for loaded in (sys.modules.get("__main__"), sys.modules.get(name)):
        if loaded and Path(getattr(loaded, "__file__", None) or "").resolve() == path.resolve():
            return loaded
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def refuse_while_importing() -> None:
    """Keeps a file that is imported for what it defines from starting a run of its own."""
    if _importing:
        raise InputError(
            f"importing '{_importing}' starts training. Put that part of its file under "
            "`if __name__ == '__main__':`"
        )


def in_one_line(error: BaseException) -> str:
    """An exception from the user's code, and where it was first raised."""
    if isinstance(error, TypeError) and error.__context__:  # gymnasium.make raises these anew.
        error = error.__context__
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if not _PLUMBING.search(f.filename)), frames[-1])
    place = f" ({frame.filename}:{frame.lineno})"
    if frame.filename.startswith("<") or _PLUMBING.search(frame.filename):
        place = ""
    return f"{type(error).__name__}: {error}{place}"
