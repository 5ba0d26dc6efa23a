"""The built-in algorithms, by `algo.name`. Each is imported only when it is used."""

from typing import NamedTuple

_HERE = "onstage_learner.algorithms"


class BuiltIn(NamedTuple):
    """Two classes, as `module:name`. Only the second needs torch."""

    settings: str
    algorithm: str


ALGORITHMS = {
    "ppo": BuiltIn(f"{_HERE}.ppo.settings:PPOSettings", f"{_HERE}.ppo.algorithm:PPO"),
    "snippet-ppo": BuiltIn(
        f"{_HERE}.snippet_ppo.settings:SnippetPPOSettings",
        f"{_HERE}.snippet_ppo.algorithm:SnippetPPO",
    ),
    "sac": BuiltIn(f"{_HERE}.off_policy.settings:SACSettings", f"{_HERE}.off_policy.sac:SAC"),
    "td3": BuiltIn(f"{_HERE}.off_policy.settings:TD3Settings", f"{_HERE}.off_policy.td3:TD3"),
    "maddpg": BuiltIn(f"{_HERE}.off_policy.settings:MADDPGSettings", f"{_HERE}.off_policy.td3:TD3"),
}
DEFAULT = "ppo"
