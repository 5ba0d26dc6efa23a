"""The algorithms, by `algo.name`."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_protos.runtime.errors import suggestion
from onstage_protos.runtime.settings import SettingError
from onstage_protos.runtime.user_code import find_code, names_code

ALGORITHMS = {
    "ppo": "onstage_learner.algorithms.ppo_settings:PPOSettings",
    "snippet-ppo": "onstage_learner.algorithms.snippet_ppo.settings:SnippetPPOSettings",
    "sac": "onstage_learner.algorithms.off_policy.settings:SACSettings",
    "td3": "onstage_learner.algorithms.off_policy.settings:TD3Settings",
    "maddpg": "onstage_learner.algorithms.off_policy.settings:MADDPGSettings",
}
DEFAULT = "ppo"


def settings_class(name: Any) -> type[AlgorithmSettings]:
    if isinstance(name, str) and name in ALGORITHMS:
        return pkgutil.resolve_name(ALGORITHMS[name])
    if not (isinstance(name, str) and names_code(name)):
        hint = suggestion(str(name), ALGORITHMS) or f" There are: {', '.join(ALGORITHMS)}."
    elif not (isinstance(found := find_code(name), type) and issubclass(found, AlgorithmSettings)):
        hint = " It must name a subclass of onstage.AlgorithmSettings."
    elif inspect.isabstract(found):
        hint = f" That class must define {', '.join(sorted(found.__abstractmethods__))}."
    else:
        return found
    raise SettingError("algo.name", f"bad value {name!r} for 'algo.name'.{hint}")


def advice(suits: Callable[[AlgorithmSettings], object]) -> str:
    """A sentence to follow a refusal, which names the algorithms that would do."""
    names = [name for name in ALGORITHMS if suits(settings_class(name).parse("algo", {}))]
    return f" Use algo.name={' or '.join(names)}." if names else ""
