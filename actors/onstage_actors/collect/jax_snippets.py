"""Lays a rollout out as snippets on the device, so that they reach the host in one copy."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array


def can_lay_out(dtype: np.dtype[Any], names: list[str]) -> bool:
    """JAX has no 64-bit numbers unless it is told to."""
    kinds = [dtype[name].base for name in names]
    return all(jax.dtypes.canonicalize_dtype(kind) == kind for kind in kinds)


def lay_out(
    dtype: np.dtype[Any], version: int, first: Mapping[str, Array], steps: Mapping[str, Array]
) -> Snippets:
    """One snippet for each env. They are read-only.

    Args:
        first: by column, the [envs, ...] values from before the first step.
        steps: by column, the [time, envs, ...] values of the steps.
    """
    blank = np.zeros(1, dtype)
    blank["version"] = version
    return np.asarray(_rows(dtype, blank.view(np.uint8), first, steps)).view(dtype)[:, 0]


@partial(jax.jit, static_argnums=0)
def _rows(
    dtype: np.dtype[Any], blank: Array, first: Mapping[str, Array], steps: Mapping[str, Array]
) -> Array:
    """[envs, itemsize] bytes. What no column covers is as in `blank`."""
    columns = {name: column.swapaxes(0, 1) for name, column in steps.items()}
    for name, value in first.items():
        has_steps = name in columns
        columns[name] = jnp.concatenate([value[:, None], columns[name]], 1) if has_steps else value
    envs, parts, end = len(columns["valid"]), [], 0
    assert dtype.fields is not None
    for name, (field, offset, *_) in dtype.fields.items():
        if name in columns:
            parts.append(jnp.broadcast_to(blank[end:offset], (envs, offset - end)))
            parts.append(columns[name].astype(field.base).reshape(envs, -1).view(jnp.uint8))
            end = offset + field.itemsize
    parts.append(jnp.broadcast_to(blank[end:], (envs, dtype.itemsize - end)))
    return jnp.concatenate(parts, axis=1)
