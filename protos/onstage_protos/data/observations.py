"""Observations keep the env's own structure, shapes and dtypes, as a flat dict of named parts.

A part's name is its group, and then the keys that lead to it: `policy` for a plain Box,
`policy.arm.0` for a Tuple within a Dict.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onstage_protos.data.spaces import Array, Space

Observations = dict[str, Array]
"""By part, each [..., *shape]."""

Parts = Mapping[str, Space]

_LARGEST = np.finfo(np.float32).max


def parts_of(space: Space, group: str = "policy") -> dict[str, Space]:
    """Each array in the space, by its name, in the space's order."""
    return {".".join(map(str, (group, *path))): leaf for path, leaf in space.leaves()}


def nest(space: Space, obs: Observations, name: str = "policy") -> Any:
    """One group of one env's observation, in the dicts and tuples of its space."""
    if space.kind not in ("dict", "tuple"):
        return obs[name][()] if space.kind == "discrete" else obs[name]
    own = zip(space.keys, space.parts, strict=True)
    parts = {key: nest(part, obs, f"{name}.{key}") for key, part in own}
    return parts if space.kind == "dict" else tuple(parts.values())


def is_usable(values: Array) -> Array:
    """Which floats are finite, and would be as float32 too."""
    return np.abs(values) <= _LARGEST


def as_dtype(values: Array, dtype: DTypeLike) -> Array:
    """Raises ValueError if that would change them by more than a float's rounding."""
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore", invalid="ignore"):  # Callers look for infinities anyway.
        converted = values.astype(dtype)
    if converted.dtype.kind != "f" and (changed := converted != values).any():
        raise ValueError(f"{converted.dtype} can't hold the observed value {values[changed][0]}")
    return converted


def require_in_range(part: Space, values: Array) -> None:
    """Raises ValueError if a Discrete part has a value that it should not."""
    if part.kind == "discrete":
        index = values.reshape(-1, part.elements).astype(np.int64) - part.starts
        if ((index < 0) | (index >= part.counts)).any():
            raise ValueError(f"an observation lies outside its space, {part}")


def one_hot_table(part: Space) -> tuple[Array, Array]:
    """For each place in a Discrete part's one-hot form: its element, and the value that sets it."""
    element = np.repeat(np.arange(part.elements), part.counts)
    ranges = zip(part.starts, part.counts, strict=True)
    return element, np.concatenate([start + np.arange(count) for start, count in ranges])


def flat_dtype(parts: Parts) -> str:
    return "float64" if any(part.is_wide for part in parts.values()) else "float32"


def flatten(parts: Parts, obs: Observations) -> Array:
    """The parts side by side, [..., size], with Discrete ones one-hot."""
    pieces = []
    for name, part in parts.items():
        values = np.asarray(obs[name])
        values = values.reshape(*values.shape[: values.ndim - len(part.shape)], part.elements)
        if part.kind == "discrete":
            element, value = one_hot_table(part)
            values = values[..., element] == value
        pieces.append(values)
    return np.concatenate(pieces, axis=-1, dtype=flat_dtype(parts))


def unflatten(parts: Parts, flat: Array) -> Observations:
    """Undoes `flatten`."""
    ends = np.cumsum([part.size for part in parts.values()])
    obs = {}
    for (name, part), values in zip(parts.items(), np.split(flat, ends[:-1], axis=-1), strict=True):
        if part.kind == "discrete":
            each = np.split(values, np.cumsum(part.counts)[:-1], axis=-1)
            values = np.stack([hot.argmax(axis=-1) for hot in each], axis=-1) + part.starts
        obs[name] = values.reshape(*flat.shape[:-1], *part.shape).astype(part.dtype)
    return obs


def can_hold(own: Space, given: Space) -> bool:
    """Whether observations of `given` can be taken as those of `own`, losing only precision."""
    if str(own) != str(given):
        return False
    pairs = zip(parts_of(own).values(), parts_of(given).values(), strict=True)
    return all(ours.kind != "box" or can_cast(theirs.dtype, ours.dtype) for ours, theirs in pairs)


def can_cast(given: DTypeLike, own: DTypeLike) -> bool:
    return np.dtype(own).kind == "f" or np.can_cast(given, own)


def describe(space: Space) -> str:
    """The space with its dtypes, for people."""
    dtypes = [part.dtype for part in parts_of(space).values() if part.kind == "box"]
    return f"{space} of {', '.join(dtypes)}" if set(dtypes) - {"float32"} else str(space)
