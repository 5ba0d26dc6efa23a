"""The hyperparameters in which a population's members may differ."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.population.selection import Mutation
from onstage_protos.data.spaces import pick
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError

Values = Mapping[str, float]
"""By dotted key."""


def with_values(section: str, tree: Mapping[str, Any], values: Values) -> dict[str, Any]:
    """A copy of a settings section, with those of `values` that belong to it put in."""
    tree = copy.deepcopy(dict(tree))
    for key, value in values.items():
        first, *path, last = key.split(".")
        if first == section:
            pick(tree, tuple(path))[last] = value
    return tree


@dataclass(frozen=True)
class Hyperparameters:
    """The run's own settings, and how a member's may differ from them.

    Attributes:
        check_env: raises InputError for a bad `env` section, which a learner can't judge.
        spec: the env's, once an actor has reported it.
    """

    algo: AlgorithmSettings
    env: Mapping[str, Any]
    mutations: Mapping[str, Mutation]
    check_env: Callable[[Mapping[str, Any]], object]
    spec: EnvSpec | None = None

    def given(self) -> dict[str, float]:
        """Their values in the run's settings. `algo.lr` always counts: members start apart."""
        tree = {"algo": self.algo.for_population(self.spec).model_dump(), "env": self.env}
        return {key: pick(tree, tuple(key.split("."))) for key in ("algo.lr", *self.mutations)}

    def algo_with(self, values: Values) -> AlgorithmSettings:
        return type(self.algo).parse("algo", with_values("algo", self.algo.model_dump(), values))

    def valid(self, values: Values) -> bool:
        try:
            self.algo_with(values)
            if any(key.startswith("env.") for key in values):
                self.check_env(with_values("env", self.env, values))
        except InputError:
            return False
        return True
