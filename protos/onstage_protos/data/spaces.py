"""Observation and action spaces as plain data.

A network gives an action as one vector: real numbers, where [-1, 1] spans a bounded Box, or one
index for each discrete choice. A Dict or Tuple of actions is one such vector too.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, model_validator

Array = Any
"""A NumPy or JAX array."""

Path = tuple[str | int, ...]

MAX_OBSERVATION_SIZE = 1_000_000
MAX_ACTION_SIZE = 100_000


class Space(BaseModel):
    """One of Gymnasium's spaces. `discrete` stands for MultiDiscrete too.

    `mixed` is a flat action whose first elements are discrete, and whose others are a Box's.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    kind: Literal["box", "discrete", "binary", "mixed", "dict", "tuple"]
    shape: tuple[NonNegativeInt, ...] = ()
    dtype: str = "float32"
    low: tuple[float | None, ...] = ()
    """Box actions: each element's bound, or None where it has none."""
    high: tuple[float | None, ...] = ()
    least: tuple[float | None, ...] = ()
    """Box observations: as `low`, or one bound for all the elements. Empty where there is none."""
    greatest: tuple[float | None, ...] = ()
    counts: tuple[PositiveInt, ...] = ()
    """Discrete: how many values each element takes, from its entry in `starts`."""
    starts: tuple[int, ...] = ()
    keys: tuple[str | int, ...] = ()
    """Dict and Tuple: the key or index of each part, in the order in which they are flattened."""
    parts: tuple["Space", ...] = ()
    nested: "Space | None" = None
    """The env's own Dict or Tuple, if this is the flat action that stands for it."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        each = self.elements - len(self.low) if self.kind in ("discrete", "mixed") else 0
        if (
            not len(self.counts) == len(self.starts) == each
            or (self.kind == "mixed" and not (self.nested and self.counts and self.low))
            or (self.nested and self.model_dump(exclude={"nested"}) != _flat_fields(self.nested))
            or len(self.keys) != len(self.parts)
            or len(self.low) != len(self.high)
            or not {len(self.least), len(self.greatest)} <= {0, 1, self.elements}
            or self.dtype not in np.sctypeDict
            or np.dtype(self.dtype).kind not in "biuf"
        ):
            raise ValueError(f"inconsistent {self.kind} space")
        return self

    def __str__(self) -> str:
        if self.nested:
            return str(self.nested)
        if self.kind in ("dict", "tuple"):
            parts = ", ".join(f"{k}: {part}" for k, part in zip(self.keys, self.parts, strict=True))
            return f"{self.kind.title()}({parts})"
        if self.kind == "discrete":
            starts = f", start={list(self.starts)}" if any(self.starts) else ""
            return f"Discrete({list(self.counts)}{starts})"
        if self.kind == "binary":
            return f"MultiBinary({list(self.shape)})"
        bounds = f", low={list(self.low)}, high={list(self.high)}" if self.low else ""
        return f"Box({list(self.shape)}{bounds})"

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def size(self) -> int:
        """Length of the flat observation. Discrete elements are one-hot."""
        if self.kind in ("dict", "tuple"):
            return sum(part.size for part in self.parts)
        return sum(self.counts) if self.kind == "discrete" else self.elements

    @property
    def is_image(self) -> bool:
        """By Stable-Baselines3's rule: three axes of uint8, from 0 to 255."""
        whole_range = (self.least, self.greatest) == ((0,), (255,))
        return len(self.shape) == 3 and self.dtype == "uint8" and whole_range

    @cached_property
    def is_wide(self) -> bool:
        """Whether it is a Box with numbers that float32 can't hold exactly."""
        return self.kind == "box" and not np.can_cast(self.dtype, np.float32)

    @property
    def choices(self) -> tuple[int, ...]:
        """How many values each discrete element of an action takes. Empty for a Box."""
        return (2,) * self.elements if self.kind == "binary" else self.counts

    def halves(self) -> tuple["Space", "Space"]:
        """A mixed action's discrete elements, and its Box."""
        counts, starts, low, high = self.counts, self.starts, self.low, self.high
        return (
            Space(
                kind="discrete", shape=(len(counts),), dtype="int64", counts=counts, starts=starts
            ),
            Space(kind="box", shape=(len(low),), dtype=self.dtype, low=low, high=high),
        )

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, "Space"]]:
        """Each array in the space, with the keys that lead to it."""
        if self.kind not in ("dict", "tuple"):
            yield path, self
        for key, part in zip(self.keys, self.parts, strict=True):
            yield from part.leaves((*path, key))


def pick(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def padded_rows(sizes: Sequence[int]) -> tuple[Array, Array]:
    """Lays a vector's consecutive parts out as rows, so that uneven parts need no loop.

    Returns:
        [len(sizes), max(sizes)] indices into the vector, and which of them are not padding.
    """
    counts = np.array(sizes)[:, None]
    column = np.arange(counts.max())
    return np.cumsum(counts, axis=0) - counts + np.minimum(column, counts - 1), column < counts


def join_actions(parts: Sequence[Space]) -> Space:
    """Several agents' actions as one flat one."""
    if len({part.kind == "box" for part in parts}) > 1 or any(part.parts for part in parts):
        raise ValueError(
            "the agents' actions must be all Boxes, or all Discrete, MultiDiscrete or MultiBinary, "
            f"not {', '.join(map(str, parts)):.500}. env.mapper can give them all Boxes"
        )
    shape = (sum(part.elements for part in parts),)
    if parts[0].kind == "box":
        low, high = sum((part.low for part in parts), ()), sum((part.high for part in parts), ())
        return Space(kind="box", shape=shape, low=low, high=high)
    counts = sum((part.choices for part in parts), ())
    starts = sum((part.starts or (0,) * part.elements for part in parts), ())
    return Space(kind="discrete", shape=shape, dtype="int64", counts=counts, starts=starts)


def flat_action(space: Space) -> Space:
    """A Dict or Tuple as one flat space, with its discrete elements first. Any other as it is."""
    if space.kind not in ("dict", "tuple"):
        return space
    return Space(**_flat_fields(space), nested=space)


def _flat_fields(nested: Space) -> dict[str, Any]:
    parts = [part for _, part in nested.leaves() if part.elements]
    boxes = [part for part in parts if part.kind == "box"]
    discrete = [part for part in parts if part.kind != "box"]
    if not parts:
        raise ValueError(f"the action space {nested} is empty")
    fields = join_actions(discrete or boxes).model_dump(exclude={"nested"})
    if boxes and discrete:
        box, shape = join_actions(boxes), (sum(part.elements for part in parts),)
        fields |= {"kind": "mixed", "shape": shape, "low": box.low, "high": box.high}
    if boxes:
        is_narrow = not discrete and not any(part.is_wide for part in boxes)
        fields["dtype"] = "float32" if is_narrow else "float64"
    return fields


def describe_actions(joined: Space, parts: Sequence[Space]) -> str:
    """Each agent's space, or with no `parts` the one."""
    return ", ".join(map(str, parts or [joined]))


def as_action(space: Space, elements: Array) -> Array:
    """[..., elements] cut from a joined action, to the space's [..., *shape] and dtype."""
    if elements.dtype.kind == "f" and np.dtype(space.dtype).kind != "f":
        elements = elements.round()
    return elements.astype(space.dtype).reshape(elements.shape[:-1] + space.shape)[()]


def split_actions(parts: Sequence[Space], joined: Array) -> list[Array]:
    pieces = np.split(joined, np.cumsum([part.elements for part in parts])[:-1], axis=-1)
    return [as_action(part, piece) for part, piece in zip(parts, pieces, strict=True)]


def choice_table(choices: Sequence[int]) -> tuple[Array, Array]:
    """Lays logits out as one row per choice.

    Returns:
        `index` and `padding`, both [len(choices), max(choices)], such that
        `logits[..., index] + padding` has each choice's logits and then impossible ones.
    """
    index, real = padded_rows(choices)
    return index, np.where(real, 0, -1e9).astype(np.float32)


class ActionMap:
    """Turns a network's action vector into the env's own action."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.dtype = np.dtype(space.dtype)
        self.rounds = space.kind == "box" and self.dtype.kind != "f"
        exact = np.float64 if self.dtype.itemsize > 4 or self.rounds else np.float32
        self.low: Array = np.array([-np.inf if x is None else x for x in space.low], exact)
        self.high: Array = np.array([np.inf if x is None else x for x in space.high], exact)
        # Some envs write "unbounded" as the largest float.
        has_low, has_high = self.low > -1e30, self.high < 1e30
        self.bounded = bool((has_low & has_high).all())
        # What [-1, 1] maps to: with one bound, the stretch of width 2 nearest to zero within it.
        low = np.where(has_high, np.minimum(self.high - 2, -1), -1)
        low = np.where(has_low, np.where(has_high, self.low, np.maximum(self.low, -1)), low)
        high = np.where(has_low & has_high, self.high, low + 2)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2
        self.starts = np.array(space.starts or 0)

    def __call__(self, xp: Any, action: Array) -> Array:
        """[B, elements] to [B, *shape], within the space's bounds."""
        if self.space.kind == "box":
            action = self._scale(xp, action)
            action = xp.round(action) if self.rounds else action
        elif self.space.kind == "mixed":
            chosen, real = action[:, : self.starts.size], action[:, self.starts.size :]
            action = xp.concatenate([chosen + self.starts, self._scale(xp, real)], axis=1)
        else:
            action = action + self.starts
        return action.astype(self.dtype).reshape(-1, *self.space.shape)

    def _scale(self, xp: Any, action: Array) -> Array:
        return xp.minimum(xp.maximum(self.centre + self.radius * action, self.low), self.high)

    def inverse(self, action: Array) -> Array:
        """[..., elements] of the env's own, as a network would give them."""
        if self.space.kind == "box":
            return self._unscale(action)
        if self.space.kind == "mixed":
            chosen, real = np.split(action, [self.starts.size], axis=-1)
            return np.concatenate([chosen - self.starts, self._unscale(real)], axis=-1)
        return (action - self.starts).round().astype(np.int64)

    def is_allowed(self, action: Array, mask: Array) -> bool:
        """Whether a flat mask allows one of the env's own actions."""
        choices = self.space.choices
        chosen = self.inverse(np.ravel(action))[: len(choices)].astype(int)
        return bool(mask[np.cumsum([0, *choices[:-1]]) + chosen].all())

    def _unscale(self, action: Array) -> Array:
        return (action - self.centre) / np.where(self.radius > 0, self.radius, 1)
