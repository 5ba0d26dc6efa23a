"""A member's present hyperparameters, and which ones it tries next."""

import dataclasses
import logging
from collections.abc import Mapping
from random import Random
from typing import Any

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.population import selection
from onstage_learner.population.hyperparameters import Hyperparameters, Values, with_values
from onstage_learner.population.settings import PbtSettings
from onstage_protos.data.specs import EnvSpec

log = logging.getLogger("onstage.learner")

_CHANCE_OF_USUAL_VALUES = 0.67
"""Times `pbt.mutation_rate`. From very bad settings, small changes would take long."""


class Tuning:
    """It proposes new values for a swap. The member sets `values` once it accepts the swap.

    Args:
        saved: its `values`, from the checkpoint that the run resumes.
    """

    def __init__(
        self, hyperparameters: Hyperparameters, pbt: PbtSettings, saved: Values, random: Random
    ) -> None:
        self._hyperparameters, self._pbt = hyperparameters, pbt
        self._random = random
        self.values = dict(saved)

    def begin(self, spec: EnvSpec) -> None:
        """Completes `values`. They wait for the spec, since an `auto` may depend on the env."""
        pbt, saved = self._pbt, self.values
        assert pbt.policy_idx is not None
        mutations = dict(self._hyperparameters.mutations)
        for name in self._hyperparameters.algo.unused_with(spec):
            if mutations.pop(f"algo.{name}", None):
                log.warning("algo.%s has no effect with this env, so it is not mutated.", name)
        self._hyperparameters = dataclasses.replace(
            self._hyperparameters, mutations=mutations, spec=spec
        )
        self.values = self._hyperparameters.given()
        self.values["algo.lr"] = selection.first_lr(
            self.values["algo.lr"], pbt.lr_spread, pbt.policy_idx, pbt.num_policies
        )
        self.values = self.inherit(saved)

    @property
    def algo(self) -> AlgorithmSettings:
        return self._hyperparameters.algo_with(self.values)

    @property
    def changed_env(self) -> Mapping[str, Any] | None:
        """The `env` section, if it differs from the run's."""
        env = with_values("env", self._hyperparameters.env, self.values)
        return env if env != self._hyperparameters.env else None

    @property
    def may_try_usual_values(self) -> bool:
        """A user's own `pbt.mutation` says exactly what may change, and how."""
        return self._pbt.mutation is None and self._pbt.mutation_rate > 0

    def inherit(self, theirs: Values) -> dict[str, float]:
        """Its own values with `theirs` laid over them, unless that would be invalid."""
        values = {key: theirs.get(key, own) for key, own in self.values.items()}
        return values if self._hyperparameters.valid(values) else self.values

    def with_usual(self, values: Values) -> dict[str, float]:
        usual = self.algo.draw_usual_values(self._hyperparameters.spec, self._random)
        return {key: usual.get(key.removeprefix("algo."), own) for key, own in values.items()}

    def mutate(self, values: Values) -> dict[str, float]:
        chance = _CHANCE_OF_USUAL_VALUES * self._pbt.mutation_rate
        if self.may_try_usual_values and self._random.random() < chance:
            values = self.with_usual(values)
        return selection.mutate(
            values,
            self._hyperparameters.mutations,
            self._pbt.mutation_rate,
            self._pbt.change_range,
            self._hyperparameters.valid,
            self._random,
            away_from=self.values,
        )

    def changes_to(self, values: Values) -> dict[str, tuple[float, float]]:
        """The old and the new value of each hyperparameter that differs."""
        old = self.values
        return {key: (old[key], new) for key, new in values.items() if new != old[key]}
