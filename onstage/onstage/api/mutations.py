"""Resolves `pbt.mutation` to functions, and exports a population's best hyperparameters."""

import os
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from onstage.config.sources import Config, Tree, read_stored
from onstage_envs.registry import parse_env
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.population import selection
from onstage_learner.population.entries import best_entry
from onstage_learner.population.hyperparameters import Hyperparameters, with_values
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError, suggestion
from onstage_protos.runtime.folders import PathLike, user_path
from onstage_protos.runtime.user_code import find_code, in_one_line

_MUTATIONS: dict[str, selection.Mutation] = {
    "mutate_float": selection.mutate_float,
    "mutate_discount": selection.mutate_discount,
}


def register_mutation(name: str, mutation: selection.Mutation) -> None:
    """Registers a mutation function, so that `pbt.mutation` can refer to it by name.

    The name is known only in this process.

    Args:
        name: The name to use in `pbt.mutation`. It can't contain a colon.
        mutation: A function `(value, change_range, random)` that returns the setting's new value.
            `change_range` is `pbt.change_range`, and `random` is a `random.Random`.

    Raises:
        InputError: If the name contains a colon, if it starts with `mutate_` and is already
            registered, or if `mutation` is not callable.
    """
    if (name.startswith("mutate_") and name in _MUTATIONS) or ":" in name or not callable(mutation):
        raise InputError(
            f"can't register {mutation!r} as '{name}'. The mutation must be callable, and the "
            "name must not be taken or contain a colon"
        )
    _MUTATIONS[name] = mutation


def _numeric_keys(tree: Any, key: str) -> Iterator[str]:
    """The dotted key of every number in `tree`, whose own key is `key`."""
    if isinstance(tree, Mapping):
        for name, value in tree.items():
            if "." not in name:
                yield from _numeric_keys(value, f"{key}.{name}")
    elif isinstance(tree, int | float) and not isinstance(tree, bool):
        yield key


def make_hyperparameters(config: Config) -> Hyperparameters:
    algo, env = config.algo.for_population(None), config.env.model_dump(mode="json")
    mutable = [
        key for name in algo.MUTABLE for key in _numeric_keys(getattr(algo, name), f"algo.{name}")
    ]
    mutable += [
        key for name in config.env.MUTABLE for key in _numeric_keys(env[name], f"env.{name}")
    ]
    listed = config.pbt.mutation
    if listed is None:
        listed = {f"algo.{name}": how for name, how in algo.MUTATION.items() if getattr(algo, name)}
    mutations = {}
    for key, name in listed.items():
        if name is None:
            continue
        if key not in mutable:
            raise InputError(
                f"pbt.mutation lists '{key}', which does not exist or can't change during "
                f"training.{suggestion(key, mutable)} These settings can mutate: "
                f"{', '.join(mutable)}"
            )
        if not callable(mutation := _MUTATIONS.get(name) or find_code(name)):
            raise InputError(
                f"pbt.mutation names '{name}' for {key}, but there is no such mutation. Give "
                f"module:function, or one of {', '.join(_MUTATIONS)}"
            )
        if key.startswith("env.") and config.env.real_time:
            raise InputError(
                f"pbt.mutation lists '{key}', but a real-time env can't be rebuilt with new "
                "settings. Remove that key"
            )
        mutations[key] = mutation
    hyperparameters = Hyperparameters(config.algo, env, mutations, parse_env)
    for key, mutation in mutations.items():
        if mutation is selection.mutate_float and not hyperparameters.given()[key]:
            raise InputError(
                f"pbt.mutation lists '{key}', which is 0, so mutate_float would never change it. "
                "Give it a nonzero starting value"
            )
        try:
            float(mutation(hyperparameters.given()[key], config.pbt.change_range, Random(0)))
        except Exception as error:
            raise InputError(
                f"pbt.mutation's '{listed[key]}' must take a value, a range and a random.Random, "
                f"and return a number: {in_one_line(error)}"
            ) from error
    return hyperparameters


def export_config(run_dir: PathLike, file: PathLike, given: Tree) -> None:
    """Writes the best member's settings as a single run's YAML. `given` may name its algorithm."""
    folder, path = user_path(run_dir), user_path(file)
    if not (best := best_entry(folder)):
        raise InputError(
            f"{folder} holds no population. A single run's settings are in its config.yaml"
        )
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is not overwritten. Choose another file name")
    stored = read_stored(RunFolder(best[0].parent).config, given).to_tree()
    tree = {name: with_values(name, section, best[1].settings) for name, section in stored.items()}
    try:
        write_atomically(path, Config.parse(tree | {"pbt": {}}).to_yaml().encode())
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
