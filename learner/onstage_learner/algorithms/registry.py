"""The built-in algorithms, by `algo.name`. Each is imported only when it is used."""

from typing import NamedTuple

_HERE = "onstage_learner.algorithms"
_OFF_POLICY = f"{_HERE}.off_policy.building:build"


class BuiltIn(NamedTuple):
    """The settings class and what builds the algorithm, as `module:name`.

    Only the second needs torch.
    """

    settings: str
    algorithm: str


ALGORITHMS = {
    "ppo": BuiltIn(f"{_HERE}.ppo.settings:PPOSettings", f"{_HERE}.ppo.multi_agent.algorithm:build"),
    "snippet-ppo": BuiltIn(
        f"{_HERE}.snippet_ppo.settings:SnippetPPOSettings",
        f"{_HERE}.snippet_ppo.algorithm:SnippetPPO",
    ),
    "dqn": BuiltIn(
        f"{_HERE}.q_learning.settings:DQNSettings", f"{_HERE}.q_learning.fast_dqn:build"
    ),
    "pqn": BuiltIn(f"{_HERE}.q_learning.settings:PQNSettings", f"{_HERE}.q_learning.pqn:PQN"),
    "sac": BuiltIn(f"{_HERE}.off_policy.settings:SACSettings", _OFF_POLICY),
    "frugal-sac": BuiltIn(
        f"{_HERE}.off_policy.settings:FrugalSACSettings", f"{_HERE}.off_policy.frugal_sac:FrugalSAC"
    ),
    "td3": BuiltIn(f"{_HERE}.off_policy.settings:TD3Settings", _OFF_POLICY),
    "maddpg": BuiltIn(f"{_HERE}.off_policy.settings:MADDPGSettings", _OFF_POLICY),
}
DEFAULT = "ppo"


class StatusEntry(NamedTuple):
    description: str
    default: dict[str, float | None]
    """What runs of the other algorithms report."""


STATUS_ENTRIES = {
    "trials": StatusEntry(
        "Attempts played with a policy's deterministic actions.",
        {"played": 0, "cleared": 0, "relapses": 0, "progress": None},
    ),
}
"""What built-in algorithms add to the status. Every run has these keys."""
