"""Finding a run's policy, and loading it. This much works on Windows too."""

from collections.abc import Mapping
from typing import Any

from onstage.api.experiments.seed_folder import SeedFolder
from onstage.api.policy_limits import with_folders_limits, with_stated_limits
from onstage_actors.policy.trained_policy import Policy
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.population.entries import best_entry
from onstage_protos.data.policy import PolicyData
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import PathLike, user_path


def read_policy(run_dir: PathLike) -> tuple[PolicyData, RunFolder]:
    """Takes a run folder, a population's, or a policy or checkpoint file."""
    path = user_path(run_dir)
    SeedFolder(path).refuse_as_one_run()
    if best := best_entry(path):
        path = best[0]
    folder = RunFolder.around(path)
    if path.is_file():
        return with_folders_limits(PolicyData.read(path), folder), folder
    if not path.is_dir():
        is_a_files_name = path.suffix == folder.policy.suffix
        kind = "policy or checkpoint file" if is_a_files_name else "run folder or policy file"
        raise InputError(f"there is no {kind} at {path}")
    if not folder.policy.exists():
        raise InputError(f"{path} has no {folder.policy.name}: no run has saved a policy there")
    return with_folders_limits(PolicyData.read(folder.policy), folder), folder


def own_policy(run_dir: PathLike, agent: str | int | None) -> PolicyData:
    policy = read_policy(run_dir)[0]
    return policy if agent is None else policy.of_agent(agent)


def load_policy(
    run_dir: PathLike, agent: str | int | None = None, *, limits: Mapping[str, Any] | None = None
) -> Policy:
    """Loads a trained policy, to choose actions in your own code. It does not need torch.

    If the policy was trained on a device with limits, it enforces those limits.

    Args:
        run_dir: A run folder (for its latest policy), a policy or checkpoint file, or a
            population's folder (for its best member).
        agent: Load only this agent's policy. Give its name, or its number if the agents have no
            names.
        limits: Device limits that replace the policy's limits of the same names. The keys are
            `action_low`, `action_high`, `slew` and `state_limits`. For example,
            `{"action_high": 0.8, "slew": []}` sets one limit and removes another.

    Returns:
        The policy. Call it with an observation to get an action.

    Raises:
        InputError: There is no such policy or agent, or a limit is invalid.
    """
    return Policy(with_stated_limits(own_policy(run_dir, agent), limits or {}))
