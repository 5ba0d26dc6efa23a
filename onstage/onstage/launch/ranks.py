"""Which processes train: the command's own, one child, several, or those that torchrun starts."""

import threading

from onstage.config.sizing import count_members, count_ranks
from onstage.config.sources import Config, Tree, by_dotted_key, given_settings
from onstage_learner.ranks.torchrun import place_under_torchrun
from onstage_protos.runtime.errors import InputError, require_extra
from onstage_protos.runtime.processes import available_cores
from onstage_protos.runtime.user_code import from_any_folder, names_code


def follow_if_not_first(what: str, overrides: Tree, stop: threading.Event) -> None:
    """Under torchrun, every copy of the command but the first only trains, and then exits."""
    place = place_under_torchrun()
    if place is None or not place.index_in_all:
        return
    require_extra("learner", "Training", "torch")
    from onstage_learner.ranks.processes import follow

    model = by_dotted_key(given_settings(what, overrides)).get("algo.model")
    raise SystemExit(follow(place, from_any_folder(model), stop))


def count_training_processes(config: Config, is_given: bool, from_a_script: bool) -> int:
    """The ranks apart from the command's own process. With 0, that process trains.

    Args:
        is_given: whether this command has set `run.learners`.
    """
    asked, ranks, algo = config.run.learners, count_ranks(config), config.algo
    if place_under_torchrun() and is_given and asked not in (None, ranks):
        raise InputError(f"torchrun has started {ranks} ranks, so leave out --learners {asked}")
    if ranks > 1:
        _require_shareable(config, ranks)
        return ranks
    if asked == 0 or _only_here(algo.model) or _only_here(algo.name):
        return 0
    # A script may have changed its own classes, and another process would import them afresh.
    has_scripts_code = from_a_script and (names_code(algo.name) or names_code(algo.model))
    is_crowded = count_members(config) > available_cores()
    return 0 if asked is None and (has_scripts_code or is_crowded) else 1


def _only_here(code: str) -> bool:
    return code.startswith("__main__:")


def _require_shareable(config: Config, ranks: int) -> None:
    algo = config.algo
    if names_code(algo.name):
        raise InputError(f"{ranks} ranks can train only the built-in algorithms, not {algo.name}")
    if config.pbt.enabled:
        raise InputError(
            f"a population can't use {ranks} ranks: each member has one rank. Train without "
            "--learners or torchrun"
        )
    if _only_here(algo.model):
        raise InputError(
            f"{ranks} ranks must each import algo.model, and only this process has {algo.model}. "
            "Define it at the top of a module, and name it as module:Class"
        )
