"""Decides whether to import the code that a run's config.yaml names: the file may be a stranger's.

The code is imported if the command names it too, or if this user has named it before on this
machine, with the same arguments. The record of that is in the user's state folder.
"""

import contextlib
import hashlib
import json
import shlex
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import state_folder
from onstage_protos.runtime.user_code import from_any_folder, names_code

_SETTINGS = ("env.id", "env.mapper", "algo.name", "algo.model", "device.driver", "pbt.mutation")
_ARGUMENTS = {"env.id": "kwargs", "device.driver": "kwargs", "algo.model": "model_kwargs"}
"""The settings that hold what the code is called with."""


class NamedCode(NamedTuple):
    key: str
    name: str
    arguments: Any = None


def find_named_code(tree: Mapping[str, Any]) -> Iterator[NamedCode]:
    """The code that a tree of settings names. The tree need not be valid."""
    for key in _SETTINGS:
        section_name, _, setting = key.partition(".")
        section = tree.get(section_name)
        if not isinstance(section, Mapping):
            continue
        value = section.get(setting)
        arguments = section.get(_ARGUMENTS[key]) if key in _ARGUMENTS else None
        for name in _texts(value):
            if names_code(name):
                yield NamedCode(key, from_any_folder(name) or name, arguments or None)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for inner in value.values():
            yield from _texts(inner)


def remember(tree: Mapping[str, Any]) -> None:
    """Records that the user has named the code in these settings."""
    for code in find_named_code(tree):
        _remember(code)


def require_named(stored: Mapping[str, Any], given: Mapping[str, Any], source: Path) -> None:
    """Refuses code in the `stored` settings that would be imported, and that the user never named.

    Args:
        given: the command's own settings. What they replace is never imported.
    """
    given_now = {(code.key, code.name) for code in find_named_code(given)}
    words = []
    for code in find_named_code(stored):
        if (code.key, code.name) in given_now:
            _remember(code)
        elif not (_is_replaced(code, given) or _record_of(code).exists()):
            words.append(_word_for(code, stored))
    if words:
        raise InputError(
            f"{source} names code that you have not named on this machine, so it is not imported. "
            "If you trust the file, add this to your command once: "
            f"{shlex.join(dict.fromkeys(words))}"
        )


def _is_replaced(code: NamedCode, given: Mapping[str, Any]) -> bool:
    """Mutations are merged one by one, so giving some leaves the others in force."""
    section, _, setting = code.key.partition(".")
    return code.key != "pbt.mutation" and setting in (given.get(section) or {})


def _word_for(code: NamedCode, stored: Mapping[str, Any]) -> str:
    if code.key == "pbt.mutation":
        return f"pbt.mutation={json.dumps(stored['pbt']['mutation'])}"
    return f"{code.key}={code.name}"


def _remember(code: NamedCode) -> None:
    record = _record_of(code)
    with contextlib.suppress(OSError):  # With no record, the user is asked to name it again.
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(f"{code.key}={code.name}\n", "utf-8")


def _record_of(code: NamedCode) -> Path:
    identity = json.dumps([*code, _place_of_module(code.name)], sort_keys=True, default=str)
    return state_folder() / "named-code" / hashlib.sha256(identity.encode()).hexdigest()


def _place_of_module(name: str) -> list[str]:
    """Where a module would be imported from. In another folder its name may mean other code."""
    source = name.rpartition(":")[0]
    if source.endswith(".py"):
        return []
    spec = PathFinder.find_spec(source.partition(".")[0], [*sys.path, str(Path.cwd())])
    if spec is None:
        return []
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    return sorted({str(Path(place).resolve()) for place in places})
