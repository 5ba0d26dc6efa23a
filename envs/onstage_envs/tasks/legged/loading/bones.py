"""Capsules along a robot's links, with which it collides with itself.

A maker's geoms make hundreds of pairs. One capsule a link makes a few dozen, and capsules are
quick on every back end.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_envs.tasks.legged.loading import anatomy, shapes
from onstage_envs.tasks.legged.loading.feet import Foot
from onstage_protos.data.spaces import Array

_SHORTEST, _THINNEST, _THICKEST = 0.15, 0.02, 0.08
"""Shares of the leg's length. Shorter links, such as a hip's, are left out."""
_POSES, _WIDEST_SWING = 400, 1.6
_CLEARANCE = 0.005


class Bone(NamedTuple):
    name: str
    body: str
    ends: Array
    """[2, 3], in the body's frame."""
    radius: float
    limb: int
    """The first body of its limb, or 0 for the trunk. Bones of one limb never collide."""


def find_bones(
    model: Any, data: Any, base: int, limbs: Sequence[int], feet: Sequence[Foot]
) -> list[Bone]:
    """`limbs` are the first bodies of those that move. All else is the trunk."""
    leg_length, foot_on = feet[0].leg_length, {foot.link: foot for foot in feet}
    solid, links = shapes.colliding(model), model.body_weldid[model.geom_bodyid]
    bones, in_trunk = [], np.isin(model.geom_bodyid, anatomy.subtree(model, base))
    for limb in limbs:
        bodies = anatomy.subtree(model, limb)
        in_trunk &= ~np.isin(model.geom_bodyid, bodies)
        for link in (body for body in bodies if model.body_jntnum[body]):
            geoms = (solid & (links == link)).nonzero()[0]
            ends, radius = _along_link(model, data, link, geoms, foot_on.get(link))
            if np.linalg.norm(ends[1] - ends[0]) > _SHORTEST * leg_length:
                radius = np.clip(radius, _THINNEST * leg_length, _THICKEST * leg_length)
                name = model.body(link).name
                bones.append(Bone(f"{name} bone", name, ends, float(radius), limb))
    if len(trunk := (solid & in_trunk).nonzero()[0]):
        largest = max(trunk, key=lambda geom: shapes.half_sizes(model, geom).prod())
        bones.append(_inside_geom(model, data, largest))
    return bones


def _along_link(
    model: Any, data: Any, link: int, geoms: Array, foot: Foot | None
) -> tuple[Array, float]:
    """From its joint to the next, and as thick as its geoms. A flat foot's is heel to toe."""
    if foot and len(foot.centres) > 1:
        toes, heels = foot.centres[:2], foot.centres[2:]
        half_width = float(np.linalg.norm(toes[0] - toes[1])) / 2
        return np.array([heels.mean(axis=0), toes.mean(axis=0)]), half_width
    start = model.jnt_pos[model.body_jntadr[link]]
    if foot:
        return np.array([start, foot.centres[0]]), foot.radius
    joints = model.body_jntadr[anatomy.child_links(model, link)]
    onward = data.xanchor[joints] if len(joints) else data.geom_xpos[geoms]
    points = [start, *shapes.in_frame_of(data, link, onward)]
    end = max(points, key=lambda point: np.linalg.norm(point - start))
    if not len(geoms):
        return np.array([start, end]), 0.0
    sizes = np.array([shapes.half_sizes(model, geom) for geom in geoms])
    return np.array([start, end]), float(np.average(sizes[:, 0], weights=sizes[:, 2]))


def _inside_geom(model: Any, data: Any, geom: int) -> Bone:
    centre, halves = np.split(model.geom_aabb[geom], 2)
    along = np.eye(3)[halves.argmax()] * max(halves.max() - halves.min(), 1e-3)
    turn, body = data.geom_xmat[geom].reshape(3, 3), model.geom_bodyid[geom]
    ends = data.geom_xpos[geom] + np.array([centre - along, centre + along]) @ turn.T
    local = shapes.in_frame_of(data, body, ends)
    return Bone("trunk bone", model.body(body).name, local, float(halves.min()), 0)


def pairs_that_can_meet(model: Any, bones: Sequence[Bone], stances: Array) -> list[tuple[str, str]]:
    """Those that touch in some pose within the joints' ranges, and in none of the `stances`."""
    pairs = [(a, b) for a, b in combinations(bones, 2) if a.limb != b.limb]
    if not pairs:
        return []
    geoms = np.array([[model.geom(bone.name).id for bone in pair] for pair in pairs])
    home = stances[len(stances) // 2, 7:]
    low, high = shapes.joint_ranges(model)
    low, high = np.maximum(low, home - _WIDEST_SWING), np.minimum(high, home + _WIDEST_SWING)
    poses = np.tile(stances[0], (_POSES, 1))
    poses[:, 7:] = np.random.default_rng(0).uniform(low, high, (_POSES, len(home)))
    can_meet = _least_gaps(model, geoms, poses) < _CLEARANCE
    can_meet &= _least_gaps(model, geoms, stances) > _CLEARANCE
    return [(a.name, b.name) for (a, b), meets in zip(pairs, can_meet, strict=True) if meets]


def _least_gaps(model: Any, geoms: Array, poses: Array) -> Array:
    """[pairs]: between the capsules of each pair of [pairs, 2], over all the poses."""
    data, centres, axes = mujoco.MjData(model), [], []
    for qpos in poses:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        centres.append(data.geom_xpos[geoms])
        axes.append(data.geom_xmat[geoms][..., 2::3])
    first, second = np.moveaxis(np.array(axes), 2, 0)
    apart = np.diff(np.array(centres), axis=2)[:, :, 0]
    radii, (first_half, second_half) = model.geom_size[geoms, 0], model.geom_size[geoms, 1].T
    # Each round moves each capsule's point to the one that is nearest to the other's.
    on_second = np.zeros_like(apart)
    for _ in range(6):
        along = np.clip(((apart + on_second) * first).sum(axis=2), -first_half, first_half)
        on_first = along[..., None] * first
        along = np.clip(((on_first - apart) * second).sum(axis=2), -second_half, second_half)
        on_second = along[..., None] * second
    return np.linalg.norm(apart + on_second - on_first, axis=2).min(axis=0) - radii.sum(axis=1)
