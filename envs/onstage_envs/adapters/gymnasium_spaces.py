"""Converts Gymnasium's spaces to Onstage's, and back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import ValidationError

from onstage_protos.data.levels import MAX_NUMBERS, LevelSpace
from onstage_protos.data.spaces import Space, flat_action
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError


def has_groups(observation_space: Any) -> bool:
    """Whether it is a Dict of just `policy` and `critic`, which gives the critic extra inputs."""
    is_dict = isinstance(observation_space, spaces.Dict)
    return is_dict and set(observation_space.spaces) == {"policy", "critic"}


def without(space: Any, names: Sequence[str]) -> Any:
    """The observation space less the parts of Dicts that those dotted names lead to."""
    for name in dict.fromkeys(names):
        if (smaller := _without(space, name)) is None:
            known = ", ".join(_part_names(space)) or "none, since it is not a Dict"
            raise InputError(
                f"env.leave_out has '{name}'. The observation's parts are {known:.500}"
            )
        space = smaller
    return space


def _without(space: Any, name: str) -> spaces.Dict | None:
    """None if there is no such part."""
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {}
    for key, part in parts.items():
        if name == key:
            return spaces.Dict([pair for pair in parts.items() if pair[0] != key])
        inner = _without(part, name.removeprefix(f"{key}.")) if name.startswith(f"{key}.") else None
        if inner is not None:
            return spaces.Dict(list((parts | {key: inner}).items()))
    return None


def _part_names(space: Any) -> Iterator[str]:
    for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else ():
        yield str(key)
        yield from (f"{key}.{name}" for name in _part_names(part))


def to_level_space(easiest: dict[Any, Any]) -> LevelSpace:
    try:
        return LevelSpace(names=tuple(easiest), easiest=tuple(easiest.values()))
    except ValidationError:
        raise InputError(
            f"the env's level_space is {easiest!r:.200}. It must be a dict with 1 to {MAX_NUMBERS} "
            "entries. Each maps a short name to its value in the easiest level: a number from 0 "
            "to 1, or None"
        ) from None


def to_spec(observation_space: Any, action_space: Any, levels: LevelSpace | None = None) -> EnvSpec:
    grouped = has_groups(observation_space)
    groups = observation_space.spaces if grouped else {"policy": observation_space}
    with _as_bad_input():
        return EnvSpec(
            observations={
                name: _convert(space, "observation", (name,) if grouped else ())
                for name, space in groups.items()
            },
            action=flat_action(_convert(action_space, "action")),
            levels=levels,
        )


def to_multi_agent_spec(
    observations: Mapping[str | int, Any], actions: Sequence[Any], turns: bool = False
) -> EnvSpec:
    """The spec of a multi-agent env. `observations` is keyed by each agent's name or index."""
    parts = tuple(_convert(space, "observation") for space in observations.values())
    named = all(isinstance(key, str) for key in observations)
    seen = Space(kind="dict" if named else "tuple", keys=tuple(observations), parts=parts)
    if not parts:
        raise InputError("the env has no agents")
    with _as_bad_input():
        return EnvSpec.of_agents(seen, [_convert(space, "action") for space in actions], turns)


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    except ValueError as error:
        raise InputError(str(error)) from None


def _convert(space: Any, role: str, keys: tuple[str, ...] | None = None) -> Space:
    """`keys` lead to the space, where `env.leave_out` could name it."""
    if isinstance(space, spaces.Dict):
        parts = tuple(
            _convert(part, role, None if keys is None else (*keys, str(key)))
            for key, part in space.spaces.items()
        )
        return Space(kind="dict", keys=tuple(space.spaces), parts=parts)
    if isinstance(space, spaces.Tuple):
        parts = tuple(_convert(part, role) for part in space.spaces)
        return Space(kind="tuple", keys=tuple(range(len(parts))), parts=parts)
    fields: dict[str, Any]
    if isinstance(space, spaces.Box):
        fields = {"kind": "box"}
        if role == "action":
            fields |= {"low": _bounds(space.low), "high": _bounds(space.high)}
        else:
            fields |= {"least": _short_bounds(space.low), "greatest": _short_bounds(space.high)}
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        fields = {"kind": "discrete", "counts": np.ravel(counts).tolist()}
        fields["starts"] = np.ravel(space.start).tolist()
    elif isinstance(space, spaces.MultiBinary):
        fields = {"kind": "binary"}
    elif keys:
        name = ".".join(keys)
        raise InputError(
            f"no network can take the observation's part '{name}', {space!r:.200}. Leave it out "
            f"with 'env.leave_out=[{name}]'"
        )
    else:
        raise InputError(
            f"the {role} space {space!r:.200} is not supported; use Box, Discrete, MultiDiscrete, "
            "MultiBinary, or a Dict or Tuple of those"
        )
    dtype = np.float64 if space.dtype == np.longdouble else space.dtype  # torch has no wider.
    return Space(shape=space.shape, dtype=np.dtype(dtype).name, **fields)


def _bounds(values: Any) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values.ravel()]


def _short_bounds(values: Any) -> list[float | None]:
    """One bound where all the elements share it, as an image's do."""
    distinct = np.unique(values)
    return _bounds(distinct if len(distinct) <= 1 else values)


def to_gymnasium_space(space: Space) -> spaces.Space[Any]:
    space = space.nested or space
    if space.kind == "dict":
        parts = zip(space.keys, space.parts, strict=True)
        return spaces.Dict([(str(key), to_gymnasium_space(part)) for key, part in parts])
    if space.kind == "tuple":
        return spaces.Tuple(map(to_gymnasium_space, space.parts))
    if space.kind == "binary":
        return spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
    if space.kind == "discrete" and not space.shape:
        return spaces.Discrete(space.counts[0], start=space.starts[0])
    if space.kind == "discrete":
        counts, starts = np.reshape([space.counts, space.starts], (2, *space.shape))
        return spaces.MultiDiscrete(counts, start=starts)
    dtype: Any = np.dtype(space.dtype)
    low = _as_array(space.low or space.least, -np.inf, space)
    high = _as_array(space.high or space.greatest, np.inf, space)
    return spaces.Box(low, high, space.shape, dtype)


def _as_array(bounds: Sequence[float | None], if_none: float, space: Space) -> Any:
    values = np.array([if_none if bound is None else bound for bound in bounds or [None]])
    if np.dtype(space.dtype).kind in "iu":
        # As Python's integers, since a float rounds the largest int64 up past it.
        limits = np.iinfo(space.dtype)
        values = np.array([int(min(max(v, limits.min), limits.max)) for v in values.tolist()])
    return np.resize(values.astype(space.dtype), space.shape)
