"""Finding a user's env: a Gymnasium id, `module:factory`, `file.py:factory` or a given name."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from pydantic import Field, JsonValue

from onstage_envs.env import Env, EnvSettings
from onstage_envs.registry import BUILT_IN
from onstage_protos.errors import InputError, suggestion

Factory = Callable[..., Any]

IN_THIS_PROCESS: dict[str, Factory] = {}
"""Factories that no other process could import, such as a notebook's, by name."""

_loading_script = False


class _ScriptWouldTrain(BaseException):
    pass


class FactorySettings(EnvSettings):
    backend: Literal["auto", "cpu"] = Field(
        "auto", description="Only built-in tasks have another back end than cpu."
    )
    kwargs: dict[str, JsonValue] = Field(
        {}, description="Passed to gymnasium.make, or to the factory."
    )

    def check(self) -> None:
        find_factory(self.id)

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        from onstage_envs.from_gymnasium import GymnasiumBatch

        return GymnasiumBatch(self, find_factory(self.id), count, render)


def stop_if_loading_script() -> None:
    """Ends the loading of a script at the point where it would start training.

    That lets actors take a factory from a script that has no `__main__` guard.
    """
    if _loading_script:
        raise _ScriptWouldTrain


def known_names() -> list[str]:
    """Every id that names an env without naming code."""
    import gymnasium

    return [*BUILT_IN, *IN_THIS_PROCESS, *gymnasium.registry]


def find_factory(env_id: str) -> Factory:
    if env_id in IN_THIS_PROCESS:
        return IN_THIS_PROCESS[env_id]
    import gymnasium

    source, _, name = env_id.rpartition(":")
    known = known_names()
    if source:
        module = _import(source, env_id)
        factory: Any = module
        for part in name.split("."):
            factory = getattr(factory, part, None)
        if callable(factory):
            return factory
        known = [*dir(module), *gymnasium.registry]
    if name not in gymnasium.registry:
        raise InputError(f"unknown env '{env_id}'.{suggestion(name, known)}")
    return partial(gymnasium.make, name, disable_env_checker=True)


def _import(source: str, env_id: str) -> ModuleType:
    if source.endswith(".py"):
        return _load_script(Path(source).expanduser().absolute(), env_id)
    if not all(part.isidentifier() for part in source.split(".")):
        raise InputError(f"bad env '{env_id}': '{source}' is not a module's name")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        raise InputError(f"can't import the env '{env_id}': {error}") from None


def _load_script(path: Path, env_id: str) -> ModuleType:
    global _loading_script
    name = f"onstage_script_{path.stem}"
    for loaded in (sys.modules.get("__main__"), sys.modules.get(name)):
        if loaded and Path(getattr(loaded, "__file__", None) or "").absolute() == path:
            return loaded
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"can't load the env '{env_id}': there is no file {path}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    _loading_script = True
    try:
        spec.loader.exec_module(module)
    except _ScriptWouldTrain:
        pass
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        _loading_script = False
    return module
