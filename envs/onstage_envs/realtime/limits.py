"""Enforces a device's limits on actions, on their rate of change, and on state."""

from typing import Self

import numpy as np

from onstage_protos.data.device_limits import USUAL_HZ, DeviceLimits, no_range
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import ActionMap, Array, Space
from onstage_protos.runtime.errors import InputError, OnstageError


class Limits:
    """Actions are flat, and in the device's own units. `nearest` and `outside` take batches too.

    Attributes:
        rest: the allowed action that is nearest to zero.
    """

    def __init__(self, limits: DeviceLimits, observation: Space, action: Space, hz: float) -> None:
        self._observation, self._action, self._hz = observation, action, hz
        self._integer_actions = action.kind != "box" or ActionMap(action).rounds
        self.change_to(limits)

    @classmethod
    def of_policy(cls, policy: PolicyData) -> Self | None:
        """The limits stored with a policy, at its control rate. None if it has no limits."""
        limits = DeviceLimits.of_controller(policy.controller)
        if not limits.in_force():
            return None
        if policy.agents:
            raise InputError("device limits support only one agent, but the policy has several")
        hz = policy.controller.get("control_hz", USUAL_HZ)
        return cls(limits, policy.observation, policy.action, hz)

    def change_to(self, limits: DeviceLimits) -> None:
        """Replaces the limits. Call only while the device is stopped."""
        self.low, self.high = limits.action_range(self._action)
        self.rest = np.zeros(self._action.elements).clip(self.low, self.high)
        self._step = limits.slew_rates(self._action) / self._hz
        self._state_low, self._state_high = limits.state_range(self._observation)
        self._last, self._last_at = self.rest, -np.inf

    def require_bounded(self) -> None:
        if not np.isfinite(self.high - self.low).all():
            raise no_range(self.low, self.high)

    def flat(self, action: Array, whose: str) -> Array:
        action = np.asarray(action, np.float64).ravel()
        if action.size != self.rest.size or not np.isfinite(action).all():
            raise OnstageError(
                f"{whose} action is {action!s:.200}, but it must be {self.rest.size} finite numbers"
            )
        return action

    def start_from(self, action: Array) -> None:
        """Records the action that is in force. The slew limit is measured from it."""
        self._last = action

    def allow(self, action: Array, now: float) -> Array:
        """Returns the nearest action that is allowed now, and records it as applied."""
        ticks = min(1.0, (now - self._last_at) * self._hz)
        self._last, self._last_at = self.nearest(action, self._last, ticks), now
        return self._last

    def nearest(self, action: Array, last: Array, ticks: float = 1.0) -> Array:
        """The allowed action that is nearest to `action`, that many ticks after `last`."""
        step = self._step * ticks
        action = np.minimum(np.maximum(action, last - step), last + step)
        action = np.minimum(np.maximum(action, self.low), self.high)
        return action.round() if self._integer_actions else action

    def outside(self, obs: Array) -> Array:
        """Which numbers of a flat observation are past their limits."""
        return (obs < self._state_low) | (obs > self._state_high)

    def breach(self, obs: Array) -> str:
        """What is past its limit, if anything is."""
        if not (outside := self.outside(obs)).any():
            return ""
        i, low, high = outside.argmax(), self._state_low, self._state_high
        return f"observation {i} is {obs[i]:g}, outside its limits of {low[i]:g} to {high[i]:g}"
