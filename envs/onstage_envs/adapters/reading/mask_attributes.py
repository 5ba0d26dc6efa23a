"""Finds an action mask that has to be asked for: a method, a property, or a hidden observation."""

import copy
import inspect
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces

from onstage_envs.adapters.gymnasium_spaces import has_groups
from onstage_envs.adapters.single.wrapper_chain import AnyEnv, wrappers_of
from onstage_protos.data.spaces import Path, pick
from onstage_protos.data.specs import ACTION_MASK

ACTION_MASKS = "action_masks"
"""The method that sb3-contrib's MaskablePPO calls."""

MASK_NAMES = (ACTION_MASKS, ACTION_MASK)


class MaskReader(NamedTuple):
    name: str
    origin: str
    """Where the mask is, for people."""
    read: Callable[[], Any]


def find_reader(layers: list[Any], name: str) -> MaskReader | None:
    """From the outermost layer that has a mask by that name. It runs none of the env's code.

    A method that needs arguments is no mask, and neither is a flag.
    """
    for layer in layers:
        found = inspect.getattr_static(layer, name, None)
        is_array = bool(getattr(found, "shape", ()))
        if is_array or isinstance(found, property | cached_property | list | tuple | dict):
            return MaskReader(name, f"the attribute {name}", partial(getattr, layer, name))
        if found is None and name == ACTION_MASKS:  # It may come from a `__getattr__`.
            found = getattr(layer, name, None)
        method = None if found is None else getattr(layer, name, None)
        if callable(method) and _takes_no_arguments(method):
            is_hidden = isinstance(layer, _HiddenMask)
            origin = f"an inner observation's '{ACTION_MASK}'" if is_hidden else f"{name}()"
            return MaskReader(name, origin, method)
    return None


def _takes_no_arguments(method: Any) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    except ValueError:  # Compiled code may have no signature.
        pass
    return True


def mask_path(observation_space: Any) -> Path:
    """The keys that lead to a Dict observation's mask. Empty if it has none."""
    group: Path = ("policy",) if has_groups(observation_space) else ()
    space = pick(observation_space, group)
    has_mask = isinstance(space, spaces.Dict) and ACTION_MASK in space.spaces
    return (*group, ACTION_MASK) if has_mask else ()


def shows_mask(observation_space: Any, values: int) -> bool:
    """Whether its observations have a mask of that many values, and not, say, a stack of masks."""
    if not (path := mask_path(observation_space)):
        return False
    shape = pick(observation_space, path).shape
    return shape is None or math.prod(shape) == values


def uncover_mask(env: AnyEnv, values: int) -> AnyEnv:
    """Gives the env an `action_masks()`, if the observation of any of its layers has a mask.

    It is for a mask that a wrapper hides, as FlattenObservation does. Returns the outermost layer.
    """
    if shows_mask(getattr(env, "observation_space", None), values):
        return _HiddenMask(env)
    for wrapper in wrappers_of(env):
        if shows_mask(getattr(wrapper.env, "observation_space", None), values):
            wrapper.env = _HiddenMask(wrapper.env)
            break
    return env


class _HiddenMask(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: AnyEnv) -> None:
        super().__init__(env)
        self._path, self._mask = mask_path(env.observation_space), None

    def action_masks(self) -> Any:
        return self._mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._note(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._note(self.env.step(action))

    def _note(self, result: Any) -> Any:
        self._mask = copy.copy(pick(result[0], self._path))
        return result
