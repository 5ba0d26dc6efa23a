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
    """The latest policy of a run, or the one in a policy or checkpoint file; or one agent's.

    Args:
        limits: a device's, by their keys in `device`. They take the place of the policy's own.
    """
    return Policy(with_stated_limits(own_policy(run_dir, agent), limits or {}))
