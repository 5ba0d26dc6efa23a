"""Fixes the joints that the policy does not drive, such as a humanoid's arms, at their angles.

A robot with fewer joints is quicker to simulate and to learn. On the real one, servos hold them.
"""

from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from onstage_envs.tasks.legged.loading import shapes
from onstage_protos.data.spaces import Array


def weld(spec: Any, model: Any, joints: Collection[int], qpos: Array) -> None:
    """`model` is the compiled `spec`, whose joints and bodies all have names."""
    at_rest, moved = shapes.posed(model, model.qpos0), shapes.posed(model, qpos)
    bodies = set(model.jnt_bodyid[list(joints)].tolist())
    for number in bodies:
        shift = _compose(
            _inverse(_from_parent(model, at_rest, number)), _from_parent(model, moved, number)
        )
        body = spec.body(model.body(number).name)
        body.pos, body.quat = _compose((body.pos, _orientation(body)), shift)
        body.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    doomed = [spec.joint(model.joint(joint).name) for joint in joints]
    doomed += [
        each for each in spec.equalities if _equality_involves(model, each.id, joints, bodies)
    ]
    doomed += [each for each in spec.tendons if _tendon_involves(model, each.id, joints)]
    for part in doomed:
        spec.delete(part)


Pose = tuple[Array, Array]
"""A position and a quaternion."""


def _compose(first: Pose, second: Pose) -> Pose:
    position, quaternion = np.zeros(3), np.zeros(4)
    mujoco.mju_mulPose(position, quaternion, *first, *second)
    return position, quaternion


def _inverse(pose: Pose) -> Pose:
    position, quaternion = np.zeros(3), np.zeros(4)
    mujoco.mju_negPose(position, quaternion, *pose)
    return position, quaternion


def _from_parent(model: Any, data: Any, body: int) -> Pose:
    parent = model.body_parentid[body]
    parents_pose = data.xpos[parent], data.xquat[parent]
    return _compose(_inverse(parents_pose), (data.xpos[body], data.xquat[body]))


def _orientation(body: Any) -> Array:
    """As a unit quaternion, whether the file gave that, Euler angles or axes."""
    if body.alt.type == mujoco.mjtOrientation.mjORIENTATION_QUAT:
        return body.quat / np.linalg.norm(body.quat)
    compiler = body.compiler
    return np.array(mujoco.MjSpec.resolve_orientation(compiler.degree, compiler.eulerseq, body.alt))


def _equality_involves(model: Any, i: int, joints: Collection[int], bodies: set[int]) -> bool:
    ends = [end for end in (model.eq_obj1id[i], model.eq_obj2id[i]) if end >= 0]
    if model.eq_type[i] == mujoco.mjtEq.mjEQ_JOINT:
        return any(end in joints for end in ends)
    if model.eq_type[i] == mujoco.mjtEq.mjEQ_TENDON:
        return any(_tendon_involves(model, end, joints) for end in ends)
    if model.eq_objtype[i] == mujoco.mjtObj.mjOBJ_SITE:
        ends = model.site_bodyid[ends]
    return any(model.body_weldid[end] in bodies for end in ends)


def _tendon_involves(model: Any, i: int, joints: Collection[int]) -> bool:
    path = slice(model.tendon_adr[i], model.tendon_adr[i] + model.tendon_num[i])
    on_joints = model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_JOINT
    return any(joint in joints for joint in model.wrap_objid[path][on_joints])
