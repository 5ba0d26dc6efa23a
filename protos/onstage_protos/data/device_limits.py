"""A device's limits as data: a user states them, a run records them, and its policy keeps them."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat

from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import ActionMap, Array, Space
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import SettingError, Settings, as_list

USUAL_HZ = 50.0
"""The control rate of a driver, or of a policy, that names none."""

Numbers = Annotated[tuple[float, ...], BeforeValidator(as_list)]
Rates = Annotated[tuple[PositiveFloat, ...], BeforeValidator(as_list)]
Ranges = dict[NonNegativeInt, tuple[float | None, float | None]]


class DeviceLimits(Settings):
    """None means that a limit is not set here. An empty value removes the limit."""

    action_low: Numbers | None = Field(
        default=None,
        description="The lowest action allowed, in the device's units: one number, or one for "
        "each element. `null` keeps the policy's saved limit, and `[]` removes it. A new run has "
        "only the action space's bound.",
    )
    action_high: Numbers | None = Field(
        default=None,
        description="The highest action allowed, in the device's units: one number, or one for "
        "each element. `null` keeps the policy's saved limit, and `[]` removes it. A new run has "
        "only the action space's bound.",
    )
    slew: Rates | None = Field(
        default=None,
        description="The most that an action may change per second: one number, or one for each "
        "element. `null` keeps the policy's saved limit, and `[]` removes it. A new run has no "
        "limit unless you set one.",
    )
    state_limits: Ranges | None = Field(
        default=None,
        description="Maps an index of the flattened observation to its allowed `[low, high]`. The "
        "device is stopped outside that range. `null` keeps the policy's saved limits, and "
        "`[null, null]` removes one. A new run has none.",
    )

    @classmethod
    def of_controller(cls, controller: Mapping[str, Any]) -> Self:
        """The limits that a policy keeps in its `controller`."""
        try:
            return cls.parse("limits", controller.get("limits", {}))
        except SettingError as error:
            raise InputError(f"the policy's limits can't be used: {error}") from None

    def stated(self) -> dict[str, Any]:
        """As JSON has them."""
        return self.model_dump(mode="json", include=set(LIMIT_KEYS), exclude_none=True)

    def in_force(self) -> dict[str, Any]:
        """`stated`, less the limits that are lifted."""
        return {key: limit for key, limit in self.stated().items() if limit}

    def without_lifts(self) -> "DeviceLimits":
        """Only the limits that hold something back."""
        limits = self.in_force()
        places = limits.pop("state_limits", {})
        if kept := {place: ends for place, ends in places.items() if ends != [None, None]}:
            limits["state_limits"] = kept
        return DeviceLimits.parse("device", limits)

    def over(self, others: "DeviceLimits") -> "DeviceLimits":
        """These limits where they are stated, and elsewhere the others. Each place is a limit."""
        own, theirs = self.stated(), others.stated()
        if "state_limits" in own:
            own["state_limits"] = theirs.get("state_limits", {}) | own["state_limits"]
        return DeviceLimits.parse("device", theirs | own)

    def saved_in(self, policy: PolicyData) -> PolicyData:
        """The policy, with these limits in place of its own."""
        controller = {key: value for key, value in policy.controller.items() if key != "limits"}
        if limits := self.in_force():
            controller["limits"] = limits
        return dataclasses.replace(policy, controller=controller)

    def require_fit(self, observation: Space, action: Space) -> None:
        """Raises InputError if they make no sense for these spaces."""
        self.action_range(action)
        self.slew_rates(action)
        self.state_range(observation)

    def action_range(self, space: Space) -> tuple[Array, Array]:
        """The least and the greatest of each element, within the space's own bounds."""
        if space.nested:
            raise InputError(
                f"a device and its limits can't take a Dict or Tuple of actions: {space}"
            )
        to_env = ActionMap(space)
        is_whole = space.kind != "box" or to_env.rounds
        if is_whole and (self.action_low or self.action_high or self.slew):
            raise InputError(
                "device.action_low, device.action_high and device.slew need actions that are a "
                f"Box of floats, not {space}"
            )
        if space.kind != "box":
            low = np.resize(to_env.starts, space.elements)
            return low, low + space.choices - 1
        low = np.maximum(to_env.low, self._for_each("action_low", space, -math.inf))
        high = np.minimum(to_env.high, self._for_each("action_high", space, math.inf))
        if (low > high).any():
            raise no_range(low, high)
        return low, high

    def slew_rates(self, space: Space) -> Array:
        """The most that each element may change in a second."""
        return self._for_each("slew", space, math.inf)

    def state_range(self, observation: Space) -> tuple[Array, Array]:
        """The least and the greatest of each place in the flat observation."""
        lows, highs = np.full(observation.size, -math.inf), np.full(observation.size, math.inf)
        for place, (low, high) in (self.state_limits or {}).items():
            if place >= observation.size:
                raise InputError(
                    f"device.state_limits names place {place}, but the last index of the flattened "
                    f"observation is {observation.size - 1}"
                )
            lows[place] = -math.inf if low is None else low
            highs[place] = math.inf if high is None else high
            if lows[place] >= highs[place]:
                raise InputError(
                    f"device.state_limits has {[low, high]}, which is no range: low must be "
                    "less than high"
                )
        return lows, highs

    def _for_each(self, key: str, space: Space, otherwise: float) -> Array:
        given = getattr(self, key) or (otherwise,)
        if len(given) not in (1, space.elements):
            raise InputError(
                f"device.{key} has {len(given)} numbers, but an action has {space.elements}. Give "
                "one number, or one for each element"
            )
        return np.resize(given, space.elements)


LIMIT_KEYS = tuple(DeviceLimits.model_fields)


def no_range(low: Array, high: Array) -> InputError:
    return InputError(
        f"with device.action_low and device.action_high, actions go from {low} to {high}. "
        "Each must have a range with two finite ends, and low must not be above high"
    )


def tightest(several: Iterable[DeviceLimits]) -> DeviceLimits:
    """The limits that keep within all of these. A limit that none of them states is not stated."""
    merged: dict[str, Any] = {}
    for limits in several:
        for key, limit in limits.stated().items():
            if merged.get(key) and limit:
                merged[key] = _TIGHTER[key](merged[key], limit)
            else:
                merged[key] = merged.get(key) or limit
    return DeviceLimits.parse("device", merged)


def _elementwise(choose: np.ufunc, first: list[float], second: list[float]) -> list[float]:
    if len({len(first), len(second)} - {1}) > 1:
        raise InputError(f"the limits {first} and {second} are for actions of different sizes")
    return choose(first, second).tolist()


def _overlap(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    ranges = first | second
    for place in first.keys() & second.keys():
        lows, highs = zip(first[place], second[place], strict=True)
        ranges[place] = (
            max((low for low in lows if low is not None), default=None),
            min((high for high in highs if high is not None), default=None),
        )
    return ranges


_TIGHTER: dict[str, Any] = {
    "action_low": functools.partial(_elementwise, np.maximum),
    "action_high": functools.partial(_elementwise, np.minimum),
    "slew": functools.partial(_elementwise, np.minimum),
    "state_limits": _overlap,
}
