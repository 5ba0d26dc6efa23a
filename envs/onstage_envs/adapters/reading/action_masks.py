"""Finds where a user's env gives its action mask, and copies masks into one layout."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import numpy as np
from gymnasium import spaces

from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.adapters.gymnasium_spaces import has_groups
from onstage_protos.data.nested_actions import flat_mask
from onstage_protos.data.spaces import Array, Path, pick
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.runtime.errors import InputError

MASKS_METHOD = "action_masks"
"""The method that sb3-contrib's MaskablePPO calls."""


class MaskSource(Enum):
    METHOD = "action_masks()"
    OBSERVATION = "the observation's 'action_mask'"
    INFO = "info['action_mask']"


class ActionMasks:
    """The masks of `count` envs, with a place for each value of each element of the action.

    An `info` shows only after a reset, and the spec is needed before the first. A trial reset would
    use up an episode of a recorder, or move a robot. So an env counts as having masks in its `info`
    if its code has that key. Where that is wrong, either every action is allowed, or
    `refuse_unforeseen` stops the run.

    Args:
        observation_space: the env's own, with nothing left out.
        has_method: says whether the env has `action_masks()`.
        has_key: says whether the env's code has the string "action_mask".

    Attributes:
        source: None for an env with no masks.
        is_wary: whether to call `refuse_unforeseen` if an `info` has a mask all the same.
    """

    def __init__(
        self,
        settings: FactorySettings,
        spec: EnvSpec,
        observation_space: Any,
        count: int,
        has_method: Callable[[], bool],
        has_key: Callable[[], bool],
    ) -> None:
        self._id, self._action = settings.id, spec.action
        self._path = _path_in(observation_space)
        self._is_for_agents = bool(spec.agents)
        if settings.action_mask and (spec.agents or not spec.action.choices):
            raise InputError("env.action_mask is for one agent with discrete actions")
        self.source: MaskSource | None = None
        self.is_wary = False
        if not spec.action.choices or settings.action_mask is False:
            return
        if spec.agents:
            self.is_wary = True
            if any(name.endswith(f".{ACTION_MASK}") for name in spec.parts("policy")):
                self.refuse_unforeseen()
            return
        if has_method():
            self.source = MaskSource.METHOD
        elif self._path:
            self.source = MaskSource.OBSERVATION
        elif settings.action_mask or has_key():
            self.source = MaskSource.INFO
        else:
            self.is_wary = True
            return
        self._choices = np.array(spec.action.choices)
        self._starts = np.cumsum(self._choices) - self._choices
        self._received = np.ones((count, self._choices.sum()), np.float32)

    def in_observation(self, obs: Any) -> Any:
        return pick(obs, self._path)

    def receive(self, index: int, mask: Any) -> None:
        """None allows every action."""
        if mask is None:
            self._received[index] = 1
            return
        try:
            (values,) = flat_mask(self._action, mask)
        except (ValueError, TypeError, LookupError):
            raise self._misfit(f"{mask!r:.100}") from None
        if len(values) != self._received.shape[1]:
            raise self._misfit(f"{len(values)} values")
        self._received[index] = values

    def receive_all(self, masks: Any) -> None:
        """Takes every env's, as an array or a list."""
        is_numbers = isinstance(masks, np.ndarray) and masks.dtype.kind in "biuf"
        if is_numbers and masks.size == self._received.size:
            self._received[:] = masks.reshape(self._received.shape)
            return
        if len(masks) != len(self._received):
            raise self._misfit(f"{len(masks)} masks for {len(self._received)} envs")
        for index, mask in enumerate(masks):
            self.receive(index, mask)

    def take(self) -> Array:
        """[count, values] bool. An element with no allowed value, as at an end, may take any."""
        if self._received.min() < 0:  # Such as a mask of 0 and -inf, to be added to logits.
            raise self._misfit("a negative number")
        allowed = self._received != 0
        has_none = ~np.logical_or.reduceat(allowed, self._starts, axis=1)
        if has_none.any():
            allowed |= np.repeat(has_none, self._choices, axis=1)
        return allowed

    def _misfit(self, given: str) -> InputError:
        assert self.source is not None
        return InputError(
            f"the env '{self._id}' gave {given} in {self.source.value}. A mask for {self._action} "
            f"has {self._received.shape[1]}: for each discrete element of the action in turn, "
            "whether each of its values is allowed. env.action_mask=false ignores masks"
        )

    def refuse_unforeseen(self) -> None:
        if self._is_for_agents:
            raise InputError(
                f"the agents of '{self._id}' have action masks, which are honoured only for one "
                "agent. With env.action_mask=false they may take any action"
            )
        raise InputError(
            f"the env '{self._id}' gives {MaskSource.INFO.value}, which could not be told from its "
            "code before the run began. Give env.action_mask=true to honour it, or "
            "env.action_mask=false to ignore it"
        )


def mask_in_info(info: Any) -> Any:
    return info.get(ACTION_MASK) if isinstance(info, Mapping) else None


def _path_in(observation_space: Any) -> Path:
    """The keys that lead to a Dict observation's mask. Empty if it has none."""
    group: Path = ("policy",) if has_groups(observation_space) else ()
    space = pick(observation_space, group)
    has_mask = isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces
    return (*group, ACTION_MASK) if has_mask else ()
