"""Copies observations as envs give them into arrays of their spaces' shapes and dtypes."""

import math
import operator
from itertools import accumulate
from typing import Any

import numpy as np

from onstage_protos.data.observations import Observations, as_dtype, is_usable, require_in_range
from onstage_protos.data.spaces import Array, Space, pick
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.runtime.errors import OnstageError

_MAX_FAULTS_IN_A_ROW = 100
_WIDEST = np.dtype(np.float64)


class MisfitError(ValueError):
    """An observation that is not of its space."""


class ObservationBuffers:
    """A row for each of `count` envs. Each is copied on receipt, since envs may reuse their arrays.

    Args:
        grouped: whether the env's observation is a dict by group.
    """

    def __init__(self, spec: EnvSpec, grouped: bool, count: int) -> None:
        self._count, self._parts = count, spec.parts()
        self._buffers = {}
        for group, space in spec.observations.items():
            leaves = space.leaves((group,) if grouped else ())
            for name, (path, part) in zip(spec.parts(group), leaves, strict=True):
                # Floats are narrowed for the whole batch at once, which is quicker.
                dtype = _WIDEST if np.dtype(part.dtype).kind == "f" else part.dtype
                self._buffers[name] = path, part, np.zeros((count, *part.shape), dtype)

    def receive(self, index: int, obs: Any) -> None:
        for path, part, buffer in self._buffers.values():
            value = pick(obs, path) if path else obs
            # The usual case needs no checks, which take longer than some envs' steps.
            fits = type(value) is np.ndarray and value.shape == part.shape
            if not (fits and (value.dtype is buffer.dtype or buffer.dtype is _WIDEST)):
                value = _fitted(value, part, part.shape, buffer.dtype)
            buffer[index] = value

    def receive_all(self, batch: Any) -> None:
        """Takes every env's, as a vector env gives them."""
        for path, part, buffer in self._buffers.values():
            buffer[:] = _fitted(pick(batch, path), part, buffer.shape, buffer.dtype)

    def zeros(self) -> Observations:
        """With a mask, if there is one, that allows every action."""
        return {
            name: np.full((self._count, *part.shape), name == ACTION_MASK, part.dtype)
            for name, part in self._parts.items()
        }

    def take(self) -> tuple[Observations, Array]:
        """A copy of what was received, and [count], which rows have NaN or infinity."""
        obs, unusable = {}, np.zeros(self._count, bool)
        for name, (_, part, buffer) in self._buffers.items():
            require_in_range(part, buffer)
            if buffer.dtype is not _WIDEST:
                obs[name] = buffer.copy()
                continue
            with np.errstate(over="ignore"):
                obs[name] = values = buffer.astype(part.dtype)
            unusable |= ~is_usable(values).reshape(self._count, -1).all(axis=1)
        return obs, unusable


def require_few_faults(env_id: str, in_a_row: int) -> None:
    if in_a_row >= _MAX_FAULTS_IN_A_ROW:
        raise OnstageError(
            f"the env '{env_id}' gives only observations or rewards that are NaN, or infinite as "
            "float32"
        )


def keeps_order(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether a reshape would only join or split axes, and so scramble nothing.

    A flat array passes, and so do axes of length 1. [3, 6, 8] for [6, 8, 3] does not.
    """
    ours, theirs = ({1, *accumulate(shape, operator.mul)} for shape in (wanted, given))
    return math.prod(given) == math.prod(wanted) and (ours <= theirs or theirs <= ours)


def _fitted(given: Any, part: Space, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    value = np.asarray(given)
    if value.shape != shape and not keeps_order(value.shape, shape):
        what = "an observation" if shape == part.shape else f"a batch for {shape[0]} envs"
        raise MisfitError(
            f"{what} of shape {list(value.shape)} for the space {part}, whose shape is "
            f"{list(part.shape)}"
        )
    if value.dtype != dtype and dtype.kind != "f":
        try:
            value = as_dtype(value, dtype)
        except ValueError as error:
            raise MisfitError(
                f"an observation that is not of its space, {part}: {error}. Give that space the "
                "dtype float32"
            ) from None
    return value.reshape(shape)
