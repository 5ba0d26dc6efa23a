"""The algorithms, and finding the one that `algo.name` names."""

import pkgutil
from collections.abc import Callable
from typing import Any

from onstage_learner.algorithms.registry import ALGORITHMS, DEFAULT
from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_protos.runtime.errors import suggestion
from onstage_protos.runtime.settings import SettingError
from onstage_protos.runtime.user_code import find_code, names_code

__all__ = ["ALGORITHMS", "DEFAULT", "advice", "settings_class"]


def settings_class(name: Any) -> type[AlgorithmSettings]:
    if isinstance(name, str) and name in ALGORITHMS:
        return pkgutil.resolve_name(ALGORITHMS[name].settings)
    if not (isinstance(name, str) and names_code(name)):
        hint = (
            suggestion(str(name), ALGORITHMS)
            or f" The built-in algorithms are {', '.join(ALGORITHMS)}."
        )
    elif not (isinstance(found := find_code(name), type) and issubclass(found, AlgorithmSettings)):
        hint = " It must name a subclass of onstage.AlgorithmSettings."
    elif missing := _missing_methods(found):
        hint = f" That class must define {', '.join(missing)}."
    else:
        return found
    raise SettingError("algo.name", f"bad value {name!r} for 'algo.name'.{hint}")


def _missing_methods(own: type[AlgorithmSettings]) -> list[str]:
    missing = set(own.__abstractmethods__)
    if own.build is AlgorithmSettings.build:
        missing.add("build")
    return sorted(missing)


def advice(suits: Callable[[AlgorithmSettings], object], refused: str = "") -> str:
    """A sentence to follow a refusal, which names the algorithms that would do.

    It is empty if the `refused` one would do with its defaults, since a setting is then at fault.
    """
    names = [name for name in ALGORITHMS if suits(settings_class(name).parse("algo", {}))]
    return f" Use algo.name={' or '.join(names)}." if names and refused not in names else ""
