"""Finds a robot's base and legs in its compiled model, or raises an error that says what is amiss.

A *link* is a body that has a joint, with all the bodies that are fixed to it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_envs.tasks.legged.loading import shapes
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError, suggestion

FREE, BALL, HINGE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{k}")) for k in ("FREE", "BALL", "HINGE"))

SEARCH = "search"
"""As `env.home`, it passes over the keyframes."""

_STANDING_KEYS = ("home", "stand", "standing")
_LOW_SHARE = 0.6
"""A limb is a leg if it reaches this share of the way down from the base to the lowest point."""


class Leg(NamedTuple):
    name: str
    """Such as `front left`."""
    bodies: list[int]
    joints: list[int]
    """Those that are driven, from the hip out."""


def named(model: Any, kind: str, count: int, name: str, setting: str) -> int:
    names = [getattr(model, kind)(i).name for i in range(count)]
    if not name or name not in names:
        hint = suggestion(name, filter(None, names))
        raise InputError(f"it has no {kind} '{name}', which {setting} names.{hint}")
    return names.index(name)


def find_root(model: Any, base_name: str | None) -> int:
    """The child of the world that has the base under it, or else the most hinges."""
    if base_name is not None:
        base = named(model, "body", model.nbody, base_name, "env.base")
        root = int(model.body_rootid[base])
        if base == 0 or base not in fixed_to(model, root):
            raise InputError(
                "env.base must name the robot's top-level body, or a body that is fixed to it. "
                f"'{base_name}' is neither"
            )
        return root
    hinges = np.bincount(model.body_rootid[model.jnt_bodyid[model.jnt_type == HINGE]], minlength=1)
    if not hinges.any():
        raise InputError("it has no hinge joints, and so no legs")
    if (count := np.count_nonzero(hinges == hinges.max())) > 1:
        raise InputError(f"it has {count} bodies that could be the base. Name one with env.base")
    return int(hinges.argmax())


def fixed_to(model: Any, body: int) -> list[int]:
    """It, and the bodies under it that have no joint in between."""
    children = (model.body_parentid == body) & (model.body_jntnum == 0)
    return [body, *(each for child in children.nonzero()[0] for each in fixed_to(model, child))]


def find_trunk(model: Any, root: int) -> int:
    """The root, unless that is only a marker, such as the `base_footprint` of many URDFs."""
    heaviest = max(fixed_to(model, root), key=lambda body: model.body_mass[body])
    return int(heaviest) if model.body_mass[root] < 0.01 * model.body_mass[heaviest] else root


def find_keyframe(model: Any, name: str | None) -> int | None:
    """That of the name, or else the one that is likeliest to stand."""
    if name == SEARCH or not (name or model.nkey):
        return None
    names = [model.key(i).name for i in range(model.nkey)]
    if name is None:
        return int(np.argmax([each.lower() in _STANDING_KEYS for each in names]))
    if name not in names:
        choices = ", ".join([*filter(None, names), SEARCH])
        raise InputError(f"it has no keyframe '{name}'. env.home may be angles, or: {choices}")
    return names.index(name)


def actuator_of(model: Any, joint: int) -> int | None:
    on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    return next(iter((on_joints & (model.actuator_trnid[:, 0] == joint)).nonzero()[0]), None)


def joints_of(model: Any, bodies: Sequence[int]) -> list[int]:
    return np.isin(model.jnt_bodyid, bodies).nonzero()[0].tolist()


def can_be_driven(model: Any, joint: int) -> bool:
    """With no actuators at all, as in a URDF, every hinge has a motor unless it mimics another."""
    if model.jnt_type[joint] != HINGE:
        return False
    if model.nu:
        return actuator_of(model, joint) is not None
    return joint not in model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT]


def subtree(model: Any, root: int) -> list[int]:
    bodies = [root]
    for body in range(root + 1, model.nbody):
        if model.body_parentid[body] in bodies:
            bodies.append(body)
    return bodies


def child_links(model: Any, body: int) -> list[int]:
    links: list[int] = []
    for child in (model.body_parentid == body).nonzero()[0].tolist():
        links += [child] if model.body_jntnum[child] else child_links(model, child)
    return links


def find_legs(model: Any, data: Any, base: int, feet: Sequence[int]) -> list[Leg]:
    """From the front to the rear, and left before right, with the base's x forward and z up.

    Args:
        feet: geoms. If any are given, the legs are the limbs that have one.
    """
    bodies = subtree(model, base)
    lowest = {body: _lowest_point(model, data, base, body) for body in bodies}
    if feet:
        low = set(model.geom_bodyid[list(feet)].tolist())
    else:
        level = _LOW_SHARE * min(point[2] for point in lowest.values())
        low = {body for body in bodies if lowest[body][2] <= level}

    def legs_under(link: int) -> list[int]:
        """A limb that branches to both sides is a waist or a spine, with the legs beyond it."""
        found = []
        for limb in child_links(model, link):
            sides = {np.sign(lowest[b][1].round(3)) for b in subtree(model, limb) if b in low}
            if sides >= {-1, 1} and len(beyond := legs_under(limb)) > 1:
                found += beyond
            elif sides:
                found.append(limb)
        return found

    limbs = {root: subtree(model, root) for root in legs_under(base)}
    driven = {
        root: [joint for joint in joints_of(model, own) if can_be_driven(model, joint)]
        for root, own in limbs.items()
    }
    _require_legs(model, driven, named_feet=bool(feet))
    places = {
        root: min((lowest[b] for b in own), key=lambda p: p[2]) for root, own in limbs.items()
    }
    hips = {root: shapes.in_frame_of(data, base, data.xpos[root]) for root in limbs}
    front_first = sorted(limbs, key=lambda root: -hips[root][0])
    left = [root for root in front_first if places[root][1] > 0]
    right = [root for root in front_first if places[root][1] <= 0]
    if len(left) != len(right) or len({len(joints) for joints in driven.values()}) > 1:
        raise InputError(
            "it needs pairs of legs, left and right, with the same number of motors in each leg. "
            "Its base must have x forward and z up. The motor counts of the legs found are "
            f"{_motor_counts(model, driven)}. If a tail or an arm was mistaken for a leg, name "
            "the feet in env.feet"
        )
    roots = [root for pair in zip(left, right, strict=True) for root in pair]
    names = [f"{row}{side}" for row in _row_names(len(left)) for side in ("left", "right")]
    return [Leg(name, limbs[root], driven[root]) for name, root in zip(names, roots, strict=True)]


def _lowest_point(model: Any, data: Any, base: int, body: int) -> Array:
    """In the base's frame."""
    geoms = (shapes.colliding(model) & (model.geom_bodyid == body)).nonzero()[0]
    points = [data.xpos[body, None], *(shapes.outline(model, data, geom).points for geom in geoms)]
    from_base = shapes.in_frame_of(data, base, np.concatenate(points))
    return from_base[from_base[:, 2] < from_base[:, 2].min() + 1e-3].mean(axis=0)


def _require_legs(model: Any, driven: dict[int, list[int]], named_feet: bool) -> None:
    if len(driven) < 2:
        remedy = "Check env.feet" if named_feet else "If it has more, name its feet in env.feet"
        raise InputError(
            f"it has {('no', 'one')[len(driven)]} leg, and needs two or more. {remedy}"
        )
    if min(map(len, driven.values())) < 2:
        counts = _motor_counts(model, driven)
        raise InputError(
            f"each leg needs two or more motors on hinge joints. The motor counts are {counts}"
        )


def _motor_counts(model: Any, driven: dict[int, list[int]]) -> str:
    return ", ".join(
        f"{len(joints)} under '{model.body(root).name or root}'" for root, joints in driven.items()
    )


def _row_names(rows: int) -> list[str]:
    if rows == 1:
        return [""]
    return ["front ", *(f"row {row} " for row in range(2, rows)), "rear "]
