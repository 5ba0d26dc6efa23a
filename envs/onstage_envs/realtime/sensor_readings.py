"""A driver's readings, checked and made flat."""

import math

import numpy as np

from onstage_envs.adapters.gymnasium_spaces import has_groups, to_spec
from onstage_envs.realtime.driver import Driver, Sample
from onstage_protos.data.spaces import Array, flatten, pick
from onstage_protos.runtime.errors import InputError, OnstageError


class SensorReadings:
    """Holds the last reading: `sample`, and its `obs` by group, which is empty until the first."""

    def __init__(self, driver: Driver) -> None:
        for name in ("observation_space", "action_space"):
            if not hasattr(driver, name):
                raise InputError(f"the driver {type(driver).__name__} has no {name}")
        self.spec = to_spec(driver.observation_space, driver.action_space)
        self.sample, self.obs = Sample(None), dict[str, Array]()
        grouped = has_groups(driver.observation_space)
        self._leaves = {
            group: tuple(zip(*space.leaves((group,) if grouped else ()), strict=True))
            for group, space in self.spec.observations.items()
        }

    def read(self, driver: Driver) -> bool:
        """Returns whether there was a new one."""
        sample = driver.read()
        if sample is None:
            return False
        if not isinstance(sample, Sample):
            raise InputError(f"read gave {sample!r:.100}, and not an onstage.Sample or None")
        try:
            obs = {
                group: flatten(
                    leaves, [np.asarray(pick(sample.observation, p))[None] for p in paths]
                )[0]
                for group, (paths, leaves) in self._leaves.items()
            }
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"read gave {sample.observation!r:.200}, which does not fit the driver's "
                f"observation_space, {driver.observation_space}"
            ) from None
        if not (math.isfinite(sample.reward) and all(np.isfinite(x).all() for x in obs.values())):
            raise OnstageError(
                f"the device gave NaN or infinity: the observation {sample.observation!s:.200}, "
                f"and the reward {sample.reward}"
            )
        self.sample, self.obs = sample, obs
        return True
