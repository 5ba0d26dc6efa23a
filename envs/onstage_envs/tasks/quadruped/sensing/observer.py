"""Concatenates entries of the catalogue into an observation, adds noise, and mirrors it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onstage_envs.physics.task import Random
from onstage_envs.tasks.quadruped.model.robot import OTHER_LEG, Robot
from onstage_envs.tasks.quadruped.sensing.catalogue import CATALOGUE
from onstage_protos.data.spaces import Array


class Observer:
    """Builds one observation group from the names of its entries."""

    def __init__(self, robot: Robot, names: Sequence[str], noise: float = 0.0) -> None:
        self.names = names
        entries = [CATALOGUE[name] for name in names]
        self._noise = noise * np.concatenate([[entry.noise] * entry.size for entry in entries])
        sources: list[int] = []
        signs: list[float] = []
        for entry in entries:
            order, sign = np.arange(entry.size), entry.mirror
            if entry.mirror == "joints":
                order, sign = robot.other_joint, robot.mirror_sign
            elif entry.mirror == "legs":
                order, sign = order.reshape(-1, 4)[:, OTHER_LEG].ravel(), (1,) * entry.size
            elif entry.mirror == "across":
                order, sign = order.reshape(-1, 5)[:, ::-1].ravel(), (1,) * entry.size
            sources += (len(sources) + order).tolist()
            signs += np.asarray(sign).tolist()
        self._sources, self._signs = np.array(sources), np.array(signs)

    def __call__(self, xp: Any, random: Random, values: Mapping[str, Array]) -> Array:
        obs = xp.concatenate(
            [values[name].reshape(len(values[name]), -1) for name in self.names], 1
        )
        return obs + self._noise * random.uniform(-1, 1, obs.shape) if self._noise.any() else obs

    def mirror(self, obs: Array) -> Array:
        return obs[:, self._sources] * self._signs

    def mirror_odd_envs(self, xp: Any, obs: Array) -> Array:
        return xp.where(np.arange(len(obs))[:, None] % 2 == 1, self.mirror(obs), obs)
