"""Finds where a user's env gives its action mask, and copies masks into one layout."""

from collections.abc import Callable, Mapping, Set
from enum import Enum, auto
from typing import Any

import numpy as np

from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.adapters.observation_buffers import keeps_order
from onstage_envs.adapters.reading.mask_attributes import (
    ACTION_MASKS,
    MASK_NAMES,
    MaskReader,
    mask_path,
)
from onstage_protos.data.nested_actions import allow_any_where_none, flat_mask
from onstage_protos.data.spaces import ActionMap, Array, pick
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.runtime.errors import InputError


class MaskSource(Enum):
    READER = auto()
    OBSERVATION = auto()
    INFO = auto()
    AGENTS = auto()


def mask_size(settings: FactorySettings, spec: EnvSpec) -> int:
    """How many values a mask would have, or 0 if none would be honoured."""
    return 0 if spec.agents or settings.action_mask is False else sum(spec.action.choices)


class ActionMasks:
    """The masks of `count` envs, with a place for each value of each element of the action.

    An `info` shows only after a reset, and the spec is needed before the first. A trial reset would
    use up an episode of a recorder, or move a robot. So an env counts as having masks in its `info`
    if its code has that key. Where that is wrong, either every action is allowed, or
    `refuse_unforeseen` stops the run.

    Args:
        observation_space: the env's own, with nothing left out.
        find_reader: finds the method or attribute of a given name.
        strings: gives the strings in the env's code.

    Attributes:
        source: None for an env with no masks.
        reader: what to ask, if that is the source.
        is_wary: whether to call `refuse_unforeseen` if an `info` has a mask all the same.
    """

    reader: MaskReader

    def __init__(
        self,
        settings: FactorySettings,
        spec: EnvSpec,
        observation_space: Any,
        count: int,
        find_reader: Callable[[str], MaskReader | None],
        strings: Callable[[], Set[str]],
    ) -> None:
        self._id, self._action, self._find_reader = settings.id, spec.action, find_reader
        self._path = mask_path(observation_space)
        self._agents = spec.agents
        if settings.action_mask and not spec.action.choices:
            raise InputError("env.action_mask is for discrete actions")
        self.source: MaskSource | None = None
        self.is_wary = self._has_come = self._is_settled = False
        if not spec.action.choices or settings.action_mask is False:
            return
        if spec.agents:
            self._is_settled = True
            is_seen = any(name.endswith(f".{ACTION_MASK}") for name in spec.parts("policy"))
            is_likely = spec.takes_turns and strings() & set(MASK_NAMES)
            self.is_wary = not (is_seen or is_likely or settings.action_mask)
            if self.is_wary and (reader := find_reader(ACTION_MASKS)):
                raise InputError(
                    f"the env '{settings.id}' has several agents, so Onstage can't read masks from "
                    f"{reader.origin}. Put each agent's '{ACTION_MASK}' in its observation or its "
                    "info, or give env.action_mask=false to ignore the masks"
                )
            if self.is_wary:
                return
            self.source = MaskSource.AGENTS
        elif reader := find_reader(ACTION_MASKS):
            self.source, self.reader = MaskSource.READER, reader
        elif self._path:
            self.source = MaskSource.OBSERVATION
        elif settings.action_mask or find_reader(ACTION_MASK) or strings() & set(MASK_NAMES):
            self.source = MaskSource.INFO
        else:
            self.is_wary = True
            return
        self._to_env = ActionMap(spec.action)
        self._received = np.ones((count, sum(spec.action.choices)), np.float32)

    def settle(self, info_has_mask: bool) -> None:
        """Call it after a reset. If the first gave no mask, it looks for an attribute again."""
        is_open = self.is_wary or self.source is MaskSource.INFO
        was_settled, self._is_settled = self._is_settled, True
        if was_settled or info_has_mask or not is_open:
            return
        if reader := self._find_reader(ACTION_MASKS) or self._find_reader(ACTION_MASK):
            if self.is_wary:
                self.refuse_unforeseen(reader.origin)
            self.source, self.reader = MaskSource.READER, reader

    @property
    def origin(self) -> str | None:
        """Where the masks come from, for people. None until one has come."""
        return self._place() if self._has_come else None

    def _place(self) -> str:
        if self.source is MaskSource.READER:
            return self.reader.origin
        if self.source is MaskSource.AGENTS:
            return "its agents' observations or infos"
        return "info" if self.source is MaskSource.INFO else f"the observation's '{ACTION_MASK}'"

    def in_observation(self, obs: Any) -> Any:
        return pick(obs, self._path)

    def receive(self, index: int, mask: Any) -> None:
        """None allows every action. With several agents it takes a list, with one for each."""
        if mask is None or (self._agents and all(each is None for each in mask)):
            self._received[index] = 1
            return
        try:
            if self._agents:
                values = np.concatenate([*map(flat_mask, self._agents, mask)], axis=1)[0]
            else:
                (values,) = flat_mask(self._action, mask)
        except KeyError as error:
            raise self._misfit(f"no key {error}") from None
        except (ValueError, TypeError, LookupError):
            raise self._misfit(f"{mask!r:.100}") from None
        if len(values) != self._received.shape[1]:
            raise self._misfit(f"{len(values)} values")
        self._received[index], self._has_come = values, True

    def receive_all(self, masks: Any) -> None:
        """Takes every env's, as an array or a list."""
        is_numbers = isinstance(masks, np.ndarray) and masks.dtype.kind in "biuf"
        if is_numbers and keeps_order(masks.shape, self._received.shape):
            self._received[:], self._has_come = masks.reshape(self._received.shape), True
            return
        if len(masks) != len(self._received):
            raise self._misfit(f"{len(masks)} masks for {len(self._received)} envs")
        for index, mask in enumerate(masks):
            self.receive(index, mask)

    def allows(self, index: int, action: Any) -> bool:
        """Whether the mask that was received last for that env allows one of its own actions."""
        allowed = allow_any_where_none(self._received[index, None] != 0, self._action.choices)[0]
        return self._to_env.is_allowed(action, allowed)

    def take(self) -> Array:
        """[count, values] bool."""
        if self._received.min() < 0:  # Such as a mask of 0 and -inf, to be added to logits.
            raise self._misfit("a negative number")
        return allow_any_where_none(self._received != 0, self._action.choices)

    def _misfit(self, given: str) -> InputError:
        return InputError(
            f"the env '{self._id}' gave {given} in {self._place()}. A mask for {self._action} has "
            f"{self._received.shape[1]} entries: one for each value of each discrete element of "
            "the action, in order. An entry is 1 if the value is allowed, and 0 if not. Set "
            "env.action_mask=false to ignore masks"
        )

    def refuse_unforeseen(self, place: str = "info") -> None:
        raise InputError(
            f"the env '{self._id}' gives an action mask in {place}, but Onstage did not detect "
            "masks before the run began. Give env.action_mask=true to use the mask, or "
            "env.action_mask=false to ignore it"
        )


def mask_in_info(info: Any) -> Any:
    if type(info) is not dict and not isinstance(info, Mapping):  # The first test is quicker.
        return None
    mask = info.get(ACTION_MASK)
    return info.get(ACTION_MASKS) if mask is None else mask
