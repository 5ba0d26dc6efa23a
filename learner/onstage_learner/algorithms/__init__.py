"""The algorithms, by `algo.name`."""

import pkgutil
from typing import Any

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_protos.errors import suggestion
from onstage_protos.settings import SettingError

ALGORITHMS = {
    "ppo": "onstage_learner.algorithms.ppo_settings:PPOSettings",
    "snippet-ppo": "onstage_learner.algorithms.snippet_ppo.settings:SnippetPPOSettings",
    "sac": "onstage_learner.algorithms.off_policy.settings:SACSettings",
    "td3": "onstage_learner.algorithms.off_policy.settings:TD3Settings",
    "maddpg": "onstage_learner.algorithms.off_policy.settings:MADDPGSettings",
}
DEFAULT = "ppo"


def settings_class(name: Any) -> type[AlgorithmSettings]:
    if not isinstance(name, str) or name not in ALGORITHMS:
        hint = suggestion(str(name), ALGORITHMS) or f" There are: {', '.join(ALGORITHMS)}."
        raise SettingError("algo.name", f"bad value {name!r} for 'algo.name'.{hint}")
    return pkgutil.resolve_name(ALGORITHMS[name])
