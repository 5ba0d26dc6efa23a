"""Concatenates entries of the catalogue into an observation, adds noise, and mirrors it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onstage_envs.physics.task import Random
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.sensing.catalogue import CATALOGUE, Entry
from onstage_envs.tasks.legged.sensing.footing import MAP, SCAN, SCAN_WIDTH
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import Mirror


def _layout(entry: Entry, robot: Robot) -> tuple[Array, Array]:
    """For each of its numbers in a mirror, which number it was, and its sign."""
    if isinstance(entry.layout, tuple):
        return np.arange(len(entry.layout)), np.array(entry.layout)
    if entry.layout == "joints":
        sources, signs = robot.mirror or (range(robot.joints), [1] * robot.joints)
        return np.array(sources), np.array(signs)
    size, row = {
        "legs": (robot.legs, 2),
        "phases": (2 * robot.legs, 2),
        "scan": (len(SCAN), SCAN_WIDTH),
        "map": (len(MAP), SCAN_WIDTH),
    }[entry.layout]
    return np.arange(size).reshape(-1, row)[:, ::-1].ravel(), np.ones(size, int)


class Observer:
    """Builds one observation group from the names of its entries.

    Attributes:
        sizes: by entry.
        mirror: of the whole group. It means nothing if the robot has none.
    """

    def __init__(
        self, robot: Robot, names: Sequence[str], noise: float = 0.0, exact: Sequence[str] = ()
    ) -> None:
        """The `exact` entries follow the others, and have no noise."""
        self.names, self.sizes = (*names, *exact), []
        sources: list[int] = []
        signs: list[int] = []
        for name in self.names:
            own_sources, own_signs = _layout(CATALOGUE[name], robot)
            self.sizes.append(len(own_sources))
            sources += (len(sources) + own_sources).tolist()
            signs += own_signs.tolist()
        self.mirror = Mirror(tuple(sources), tuple(signs))
        self._sources, self._signs = np.array(sources), np.array(signs, float)
        widths = [noise * CATALOGUE[name].noise for name in names] + [0.0] * len(exact)
        self._noise = np.repeat(widths, self.sizes)

    def __call__(self, xp: Any, random: Random, values: Mapping[str, Array]) -> Array:
        obs = xp.concatenate(
            [values[name].reshape(len(values[name]), -1) for name in self.names], 1
        )
        return obs + self._noise * random.uniform(-1, 1, obs.shape) if self._noise.any() else obs

    def mirrored(self, obs: Array) -> Array:
        return obs[:, self._sources] * self._signs

    def mirror_odd_envs(self, xp: Any, obs: Array) -> Array:
        return xp.where(np.arange(len(obs))[:, None] % 2 == 1, self.mirrored(obs), obs)
