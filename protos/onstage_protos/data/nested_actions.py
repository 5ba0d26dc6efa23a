"""Converts between a Dict or Tuple action and the flat one that stands for it inside Onstage."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onstage_protos.data.spaces import Array, Path, Space, pick, split_actions


def flat_order(nested: Space) -> list[tuple[Path, Space]]:
    """Its arrays as the flat action has them: the discrete ones, and then the Boxes."""
    return sorted(nested.leaves(), key=lambda leaf: leaf[1].kind == "box")


def to_nested(action: Space, flat: Array) -> Any:
    """[..., *action.shape] to the env's own dicts and tuples, each array with its own dtype."""
    if action.nested is None:
        return flat
    paths, parts = zip(*flat_order(action.nested), strict=True)
    return _assemble(action.nested, dict(zip(paths, split_actions(parts, flat), strict=True)), ())


def _assemble(space: Space, arrays: Mapping[Path, Array], path: Path) -> Any:
    if space.kind not in ("dict", "tuple"):
        return arrays[path]
    own = zip(space.keys, space.parts, strict=True)
    parts = {key: _assemble(part, arrays, (*path, key)) for key, part in own}
    return parts if space.kind == "dict" else tuple(parts.values())


def from_nested(action: Space, given: Any) -> Array:
    """Undoes `to_nested`, for one env."""
    if action.nested is None:
        return np.asarray(given)
    return np.concatenate([np.ravel(pick(given, path)) for path, _ in flat_order(action.nested)])


def flat_mask(action: Space, mask: Any, rows: int = 1) -> Array:
    """[rows, values]. Raises ValueError, TypeError or LookupError for what is no mask.

    Args:
        mask: an array of any shape; or, as Gymnasium's `sample` takes it, one for each element or
            each part. A part's may be None, and a Box's is not read.
    """
    return np.concatenate(list(_mask_pieces(action.nested or action, mask, rows)), axis=1)


def allow_any_where_none(allowed: Array, choices: Sequence[int]) -> Array:
    """[rows, values] bool. An element with no allowed value, as at an end, may take any."""
    starts = np.cumsum([0, *choices[:-1]])
    has_none = ~np.logical_or.reduceat(allowed, starts, axis=1)
    return allowed | np.repeat(has_none, choices, axis=1) if has_none.any() else allowed


def _mask_pieces(space: Space, mask: Any, rows: int) -> Iterator[Array]:
    is_listed = isinstance(mask, tuple) or (isinstance(mask, list) and rows == 1)
    has_pieces = isinstance(mask, Mapping) or (is_listed and not np.isscalar(mask[0]))
    if mask is None:
        yield np.ones((rows, sum(sum(part.choices) for _, part in space.leaves())), np.float32)
    elif not has_pieces:
        yield np.asarray(mask, np.float32).reshape(rows, -1)
    elif space.parts:
        for key, part in zip(space.keys, space.parts, strict=True):
            if any(leaf.choices for _, leaf in part.leaves()):
                yield from _mask_pieces(part, mask[key], rows)
    else:
        for piece in mask:
            yield from _mask_pieces(space, piece, rows)
