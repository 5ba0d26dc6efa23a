"""How a robot's joints swap in a left-right mirror."""

from typing import Any

import mujoco
import numpy as np

from onstage_envs.tasks.legged.loading import shapes
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import Mirror

_TOLERANCE = 0.05
"""As a share of a leg's length, or in the cosine between two axes."""
_OFF_CENTRE, _OTHER_SERVO, _OTHER_RANGE = 0.025, 0.05, 0.1
"""How far the sides may differ: as a share of a leg's length, as a share, and in radians."""
_FAR = 1.5
"""A joint's stop is out of play if it is further than this from the standing pose, in radians."""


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


def sides_act_alike(
    model: Any, qpos: Array, leg_length: float, mirror: Mirror, action_scale: Array
) -> bool:
    """Whether its weight, servos and ranges mirror too, so that one policy suits both sides."""
    data, twins = shapes.posed(model, qpos), list(mirror.sources)
    mujoco.mj_comPos(model, data)
    if abs(data.subtree_com[1, 1]) > _OFF_CENTRE * leg_length:
        return False
    gains = model.actuator_biasprm[:, 1:3]
    servos = np.column_stack([gains, model.actuator_forcerange, action_scale])
    joints = model.jnt_qposadr[model.actuator_trnid[:, 0]]
    travel = np.clip(shapes.joint_ranges(model)[:, joints - 7] - qpos[joints], -_FAR, _FAR)
    mirrored = np.sort(travel[:, twins] * mirror.signs, axis=0)
    same_servos = np.allclose(servos, servos[twins], rtol=_OTHER_SERVO)
    return same_servos and np.allclose(travel, mirrored, atol=_OTHER_RANGE)
