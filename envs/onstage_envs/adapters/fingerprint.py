"""Checksums of what an env's code reads: globals, class attributes and Gymnasium's registry.

Two processes with the same fingerprint make the same env. The search starts at the factory, follows
the user's own code, and stops at libraries.
"""

import argparse
import array
import contextlib
import datetime
import decimal
import dis
import enum
import fractions
import functools
import importlib
import importlib.util
import inspect
import os
import re
import sys
import time
import types
import uuid
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import gymnasium
import numpy as np

_MAX_DEPTH = 12
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_ONSTAGE = ("onstage", "onstage_envs", "onstage_protos", "onstage_actors", "onstage_learner")
_GYMNASIUMS_OWN = ("gymnasium.core", "gymnasium.vector", "gymnasium.wrappers")
_READS_ARGUMENTS = {"argv", "parse_args", "parse_known_args"}
_PLAIN = (
    *(type(None), int, float, complex, str, bytes, range, PurePath, enum.Enum, np.generic),
    *(bytearray, array.array, decimal.Decimal, fractions.Fraction, re.Pattern, uuid.UUID),
    *(datetime.date, datetime.time, datetime.timedelta),
)
"""Types whose `repr` fully describes a value."""
_DAY_SECONDS = 86_400


def fingerprint(factory: Any, load: bool = True) -> dict[str, str]:
    """A checksum of each thing that is read, by its name, such as `train.CONFIG`.

    Args:
        load: whether to import the modules that the env will import later. A script can't have
            changed a module that is not imported yet.
    """
    reader = _Reader(getattr(factory, "__module__", None) or "", load)
    reader.note_factory(factory)
    reader.finish()
    return {name: f"{sum(each):08x}" for name, each in reader.checksums.items()}


def strings_in_code(factory: Any, layers: Sequence[Any]) -> set[str]:
    """The strings that an env's code holds or reads.

    Args:
        layers: the env and its wrappers, whose classes are followed even if they are a library's.
    """
    reader = _StringReader(getattr(factory, "__module__", None) or "")
    for layer in layers:
        reader.note_class(type(layer))
    reader.note_factory(factory)
    reader.finish()
    return reader.strings


def _short_name(namespace: Mapping[str, Any]) -> str:
    """A module's name, chosen so that it is the same whether a script is run or imported."""
    file = Path(namespace.get("__file__") or "__main__")
    return file.parent.name if file.stem == "__init__" else file.stem


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


class _Reader:
    def __init__(self, env_module: str, load: bool) -> None:
        self.checksums: dict[str, set[int]] = {}
        self._load = load
        self._env_modules = {"__main__", env_module}
        """The modules that define the env, which are followed even if they are a library's."""
        self._to_follow: deque[tuple[types.CodeType, Mapping[str, Any]]] = deque()
        self._modules: dict[types.ModuleType, None] = {}
        self._words: set[str] = set()
        """Every name and string in the code that has been followed."""
        self._read: dict[int, tuple[Any, int]] = {}
        """Checksums by id. Each object is kept, so that its id is not used again."""
        self._depth = 0

    def note(self, name: str, value: Any) -> None:
        """Records a value's checksum. Values that share a name are combined into one checksum."""
        self.checksums.setdefault(name, set()).add(self._checksum(value))

    def note_factory(self, factory: Any) -> None:
        if getattr(factory, "func", None) is gymnasium.make:
            self.note_registration(factory.args[0])
        else:
            self.note("its factory", factory)

    def note_registration(self, env_id: str) -> None:
        spec = gymnasium.registry[env_id]
        self.note(f"the registration of {env_id}", spec)
        module, _, name = str(spec.entry_point).partition(":")
        if isinstance(spec.entry_point, str):
            with contextlib.suppress(Exception):  # Making the env will report it.
                creator = getattr(self._import(module), name)
                self._env_modules.add(creator.__module__)
                self.note(spec.entry_point, creator)

    def finish(self) -> None:
        known = -1
        while known < len(self.checksums) or self._to_follow:
            known = len(self.checksums)
            while self._to_follow:
                self._follow_code(*self._to_follow.popleft())
            # A module may be passed around, so any word in the code may name one of its globals.
            for module in list(self._modules):
                for word in sorted(self._words & vars(module).keys()):
                    if not word.startswith("__"):
                        self.note(f"{_short_name(vars(module))}.{word}", vars(module)[word])
            for env_id in sorted(self._words & gymnasium.registry.keys()):
                self.note_registration(env_id)
        if self._words & _READS_ARGUMENTS:
            self.note("sys.argv", sys.argv[1:])
        if self._words & {"environ", "getenv"}:
            for word in self._words & os.environ.keys():
                self.note(f"${word}", os.environ[word])

    def _is_users_module(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if not package or package in _ONSTAGE or package in sys.stdlib_module_names:
            return False
        if module in self._env_modules:
            return True
        loaded = sys.modules.get(package)
        spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(package)
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        paths = [Path(place) for place in places if place]
        return bool(paths) and not _LIBRARY_FOLDERS & set(paths[0].parts)

    def _checksum(self, value: Any) -> int:
        if _is_recent_timestamp(value):
            return 1
        if isinstance(value, _PLAIN):
            if isinstance(value, str) and value in gymnasium.registry:
                self._words.add(value)
            return zlib.crc32(repr(value).encode(errors="replace"))
        if id(value) not in self._read and self._depth < _MAX_DEPTH:
            self._read[id(value)] = value, 0
            self._depth += 1
            with contextlib.suppress(Exception):  # An object may refuse to be read.
                self._read[id(value)] = value, zlib.crc32(repr(self._summary(value)).encode())
            self._depth -= 1
        return self._read.get(id(value), (value, 0))[1]

    def _summary(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            if self._is_users_module(value.__name__):
                self._modules[value] = None
            return _short_name(vars(value))
        if isinstance(value, type):
            self._follow_class(value)
            return value.__qualname__
        if isinstance(value, types.FunctionType):
            return self._follow_function(value)
        if isinstance(value, set | frozenset):
            return sorted(map(self._checksum, value))
        if isinstance(value, Mapping):
            return sorted(map(self._checksum, value.items()))
        if isinstance(value, list | tuple | deque):
            return list(map(self._checksum, value))
        if isinstance(value, gymnasium.Space):
            return repr(value)
        if hasattr(type(value), "__array__"):
            is_a_tensor = hasattr(type(value), "detach")
            items = np.asarray(value.detach().cpu().double() if is_a_tensor else value)
            is_objects = items.dtype.hasobject
            return self._checksum(items.tolist()) if is_objects else zlib.crc32(items.tobytes())
        return self._checksum(type(value)), self._checksum(_contents(value))

    def _follow_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if self._is_users_module(base.__module__):
                for name, value in list(vars(base).items()):
                    is_bookkeeping = name.startswith(("__", "_abc_"))
                    if inspect.isfunction(value) or not is_bookkeeping:
                        self.note(f"{base.__qualname__}.{name}", value)

    def _follow_function(self, function: types.FunctionType) -> Any:
        namespace = function.__globals__
        if not self._is_users_module(namespace.get("__name__")):
            return function.__qualname__, self._checksum(getattr(function, "__wrapped__", None))
        codes = list(_with_nested(function.__code__))
        self._to_follow.extend((code, namespace) for code in codes)
        cells = inspect.getclosurevars(function).nonlocals
        constants = [c for code in codes for c in code.co_consts if isinstance(c, _PLAIN)]
        names = [code.co_names for code in codes]
        parts = (function.__defaults__, function.__kwdefaults__, cells, constants, names)
        return function.__qualname__, self._checksum(parts)

    def _follow_code(self, code: types.CodeType, namespace: Mapping[str, Any]) -> None:
        self._words.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname == "LOAD_GLOBAL" and name in namespace:
                if not name.startswith("__"):
                    self.note(f"{_short_name(namespace)}.{name}", namespace[name])
            elif instruction.opname == "IMPORT_NAME" and self._is_users_module(name):
                with contextlib.suppress(ImportError):  # It is relative, or optional.
                    self._modules[self._import(name)] = None

    def _import(self, module: str) -> types.ModuleType:
        if not self._load and module not in sys.modules:
            raise ImportError(module)
        return importlib.import_module(module)


class _StringReader(_Reader):
    """Collects the strings on its way. It reads no arrays, and imports only registered envs."""

    def __init__(self, env_module: str) -> None:
        super().__init__(env_module, load=False)
        self.strings: set[str] = set()

    def note_registration(self, env_id: str) -> None:
        self._load = True  # A vector env may have made its copies in other processes alone.
        super().note_registration(env_id)
        self._load = False

    def note_class(self, kind: type) -> None:
        modules = {base.__module__ for base in kind.__mro__}
        self._env_modules |= {name for name in modules if not name.startswith(_GYMNASIUMS_OWN)}
        self.note(kind.__qualname__, kind)

    def _checksum(self, value: Any) -> int:
        if isinstance(value, str):
            self.strings.add(value)
        return 0 if hasattr(type(value), "__array__") else super()._checksum(value)

    def _follow_code(self, code: types.CodeType, namespace: Mapping[str, Any]) -> None:
        self._checksum(code.co_consts)  # The keys of a literal dict are a tuple among them.
        super()._follow_code(code, namespace)


def _is_recent_timestamp(value: Any) -> bool:
    """A value such as the time of the import differs in every process, so it is ignored."""
    if isinstance(value, datetime.datetime) and value.year >= 2000:
        value = value.timestamp()
    return isinstance(value, float) and 0 <= time.time() - value < _DAY_SECONDS


def _contents(value: Any) -> Any:
    """The state that distinguishes an instance from others. None for a logger or a lock."""
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return value.func
    if hasattr(value, "__wrapped__"):  # A static method, a class method, or a cached function.
        return value.__wrapped__
    is_record = isinstance(value, argparse.Namespace | types.SimpleNamespace)
    if type(value).__module__.partition(".")[0] in sys.stdlib_module_names and not is_record:
        return None
    is_a_generator = type(value).__module__.startswith("numpy.random")
    if not (hasattr(value, "__dict__") or hasattr(value, "__slots__") or is_a_generator):
        return value.__getstate__()  # A compiled class, such as MuJoCo's MjModel.
    slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
    return slots | getattr(value, "__dict__", {})
