"""Simple outlines of a model's geoms, for finding feet and fitting capsules."""

from itertools import product
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_protos.data.spaces import Array

SPHERE, CAPSULE, CYLINDER, MESH = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{kind}"))
    for kind in ("SPHERE", "CAPSULE", "CYLINDER", "MESH")
)
_CORNERS = np.array(list(product((-1, 1), repeat=3)))


class Outline(NamedTuple):
    """A geom is about the convex hull of the spheres of `radius` around `points`."""

    points: Array
    radius: float


def joint_ranges(model: Any) -> Array:
    """[2, joints after the base's]: the lows and the highs."""
    return np.where(model.jnt_limited[1:, None], model.jnt_range[1:], [-np.inf, np.inf]).T


def is_pitching(axes: Array) -> Array:
    """Which joints swing a leg forward and back, from their [joints, 3] axes as it stands."""
    return np.abs(axes[:, 1]) > 0.6


def colliding(model: Any) -> Array:
    """[geoms]: which can touch anything."""
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    return solid


def posed(model: Any, qpos: Array) -> Any:
    """An `MjData` with the place of every body, joint and geom."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    return data


def half_sizes(model: Any, geom: int) -> Array:
    """Of its bounding box, from the least to the greatest."""
    return np.sort(model.geom_aabb[geom, 3:])


def outline(model: Any, data: Any, geom: int) -> Outline:
    kind, size, radius = model.geom_type[geom], model.geom_size[geom], 0.0
    if kind == SPHERE:
        points, radius = np.zeros((1, 3)), size[0]
    elif kind == CAPSULE or (kind == CYLINDER and size[1] > size[0]):
        points, radius = np.outer([-1, 1], [0, 0, size[1]]), size[0]
    elif kind == MESH:
        mesh = model.geom_dataid[geom]
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    else:
        points = model.geom_aabb[geom, :3] + _CORNERS * model.geom_aabb[geom, 3:]
    return Outline(data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T, radius)


def in_frame_of(data: Any, body: int, points: Array) -> Array:
    return (points - data.xpos[body]) @ data.xmat[body].reshape(3, 3)
