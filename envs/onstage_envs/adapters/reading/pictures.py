"""Turns what a user's env renders into a picture for a video."""

from typing import Any

import numpy as np

from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_TINY_SIDE, _ZOOMED_SIDE = 32, 256


def to_picture(env_id: str, frame: Any) -> Array:
    """Some envs, such as MinAtar's, give floats from 0 to 1, and one pixel for each cell."""
    if not isinstance(frame, np.ndarray):
        raise InputError(f"the env '{env_id}' has no render_mode 'rgb_array'")
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = (255 * frame).round().astype(np.uint8)
    if (side := max(frame.shape[:2])) <= _TINY_SIDE:
        zoom = _ZOOMED_SIDE // side
        frame = frame.repeat(zoom, axis=0).repeat(zoom, axis=1)
    return frame
