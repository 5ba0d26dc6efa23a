"""A driver's readings, checked and copied."""

import math

import numpy as np

from onstage_envs.adapters.gymnasium_spaces import has_groups, to_spec
from onstage_envs.adapters.observation_buffers import MisfitError, ObservationBuffers
from onstage_envs.realtime.driver import Driver, Sample
from onstage_protos.data.observations import flatten
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError, OnstageError


class SensorReadings:
    """Holds the last reading.

    Attributes:
        obs: its observation by part, which is empty until the first.
        flat: the policy's parts side by side, which is how limits on state count their places.
    """

    def __init__(self, driver: Driver) -> None:
        for name in ("observation_space", "action_space"):
            if not hasattr(driver, name):
                raise InputError(
                    f"the driver {type(driver).__name__} has no {name}. Set it to a Gymnasium space"
                )
        self.spec = to_spec(driver.observation_space, driver.action_space)
        self.sample, self.obs = Sample(None), dict[str, Array]()
        self.parts = self.spec.parts("policy")
        self.flat: Array = np.zeros(self.spec.observations["policy"].size)
        self._buffers = ObservationBuffers(self.spec, has_groups(driver.observation_space), 1)

    def read(self, driver: Driver) -> bool:
        """Returns whether there was a new one."""
        sample = driver.read()
        if sample is None:
            return False
        if not isinstance(sample, Sample):
            raise InputError(
                f"the driver's read() returned {sample!r:.100}, but it must return an "
                "onstage.Sample or None"
            )
        try:
            self._buffers.receive(0, sample.observation)
            rows, unusable = self._buffers.take()
        except (ValueError, LookupError, TypeError) as error:
            detail = f": it is {error}" if isinstance(error, MisfitError) else ""
            raise InputError(
                f"read() returned the observation {sample.observation!r:.200}, which does not fit "
                f"the driver's observation_space, {driver.observation_space}{detail}"
            ) from None
        if unusable[0] or not math.isfinite(sample.reward):
            raise OnstageError(
                f"the device gave NaN or infinity: the observation {sample.observation!s:.200}, "
                f"and the reward {sample.reward}"
            )
        self.sample, self.obs = sample, {name: values[0, ...] for name, values in rows.items()}
        self.flat = flatten(self.parts, self.obs)
        return True
