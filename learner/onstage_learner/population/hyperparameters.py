"""The settings in which members differ: their values, and the sections that those make."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.population.selection import Mutation
from onstage_protos.data.spaces import pick
from onstage_protos.runtime.errors import InputError

Values = Mapping[str, float]
"""By dotted key."""


def laid_over(section: str, tree: Mapping[str, Any], values: Values) -> dict[str, Any]:
    tree = copy.deepcopy(dict(tree))
    for key, value in values.items():
        first, *path, last = key.split(".")
        if first == section:
            pick(tree, tuple(path))[last] = value
    return tree


@dataclass(frozen=True)
class Hyperparameters:
    """`check_env` raises InputError for a bad `env` section, which a learner can't judge."""

    algo: AlgorithmSettings
    env: Mapping[str, Any]
    mutations: Mapping[str, Mutation]
    check_env: Callable[[Mapping[str, Any]], object]

    def given(self) -> dict[str, float]:
        """The learning rate is always among them, since members start with different ones."""
        tree = {"algo": self.algo.model_dump(), "env": self.env}
        return {key: pick(tree, tuple(key.split("."))) for key in ("algo.lr", *self.mutations)}

    def algo_with(self, values: Values) -> AlgorithmSettings:
        return type(self.algo).parse("algo", laid_over("algo", self.algo.model_dump(), values))

    def valid(self, values: Values) -> bool:
        try:
            self.algo_with(values)
            if any(key.startswith("env.") for key in values):
                self.check_env(laid_over("env", self.env, values))
        except InputError:
            return False
        return True
