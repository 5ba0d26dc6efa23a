"""How a robot's joints swap in a left-right mirror."""

from typing import Any

import numpy as np

from onstage_envs.tasks.legged.loading import shapes
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import Mirror

_TOLERANCE = 0.05
"""As a share of a leg's length, or in the cosine between two axes."""


def find_mirror(model: Any, qpos: Array, leg_length: float, across: int = 1) -> Mirror | None:
    """For the driven joints, in a standing pose. None if the robot's sides differ.

    Args:
        across: the axis of the base that the mirror flips.
    """
    flip = 1 - 2 * np.eye(3)[across]
    data, joints = shapes.posed(model, qpos), model.actuator_trnid[:, 0]
    anchors, axes = data.xanchor[joints], data.xaxis[joints]
    distances = np.linalg.norm(anchors[:, None] * flip - anchors, axis=2) / leg_length
    alignments = (axes * -flip) @ axes.T
    misfits = np.maximum(distances, 1 - np.abs(alignments))
    if (misfits.min(axis=1) > _TOLERANCE).any():
        return None
    # Motors on one axis, as in a four-bar leg, are told apart by their order.
    others: list[int] = []
    for misfit in misfits:
        free = [i for i in np.argsort(misfit.round(3), kind="stable").tolist() if i not in others]
        others.append(free[0])
    rows = np.arange(len(joints))
    if (np.array(others)[others] != rows).any() or (misfits[rows, others] > _TOLERANCE).any():
        return None
    return Mirror(tuple(others), tuple(np.sign(alignments[rows, others]).astype(int).tolist()))
