"""Finds a quadruped's parts in a compiled MJCF, or raises an error that asks for their names."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_protos.runtime.errors import InputError, suggestion

LEGS = ("front left", "front right", "rear left", "rear right")

_STANDING_KEYS = ("home", "stand", "standing")


class Leg(NamedTuple):
    root: int
    """Its first body."""
    actuators: list[int]


def named(model: Any, kind: str, count: int, name: str, setting: str) -> int:
    names = [getattr(model, kind)(i).name for i in range(count)]
    if not name or name not in names:
        hint = suggestion(name, filter(None, names))
        raise InputError(f"it has no {kind} '{name}', which {setting} names.{hint}")
    return names.index(name)


def find_base(model: Any, name: str | None) -> int:
    if not model.nu:
        raise InputError("it has no actuators. Is env.robot the file with the <actuator> section?")
    if name is not None:
        base = named(model, "body", model.nbody, name, "env.base")
        if base == 0 or model.body_parentid[base]:
            raise InputError(f"env.base must name a child of the world, and '{name}' is not one")
        return base
    driven = model.jnt_bodyid[model.actuator_trnid[_on_joints(model), 0]]
    free = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    found = set(free) & set(model.body_rootid[driven]) or set(free)
    if len(found) != 1:
        raise InputError(
            f"it has {len(found)} bodies with a free joint, so its base is not known. "
            "Name that with env.base"
        )
    return int(found.pop())


def _on_joints(model: Any) -> Any:
    return (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT).nonzero()[0]


def _root(model: Any, base: int, body: int) -> int:
    """The first body that moves, on the way from the base to this one. Zero if none does."""
    root = 0
    while body not in (base, 0):
        root = body if model.body_jntnum[body] else root
        body = model.body_parentid[body]
    return int(root) if body else 0


def find_legs(model: Any, base: int) -> list[Leg]:
    """In the order of `LEGS`, with x forward and y to the left. Actuators go from the hip out."""
    limbs = defaultdict(list)
    for actuator in sorted(_on_joints(model), key=lambda i: model.actuator_trnid[i, 0]):
        joint = model.actuator_trnid[actuator, 0]
        root = _root(model, base, model.jnt_bodyid[joint])
        if root and model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE:
            limbs[root].append(int(actuator))
    if [len(actuators) for actuators in limbs.values()] != [3] * 4:
        found = {model.body(root).name or root: len(each) for root, each in limbs.items()}
        raise InputError(
            "it needs four legs with three actuators on hinges each, and no other limb. Its "
            f"limbs have {found or 'none'}"
        )
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    places = data.xpos[list(limbs)] @ data.xmat[base].reshape(3, 3)
    # 0 to 3, as in LEGS: 2 for a leg at the rear, plus 1 for a leg on the right.
    corners = ((places < places.mean(axis=0))[:, :2] @ [2, 1]).tolist()
    if sorted(corners) != [0, 1, 2, 3]:
        raise InputError("its legs are not at four corners, with the base's x forward and z up")
    legs = [Leg(root, actuators) for root, actuators in limbs.items()]
    return [legs[corners.index(corner)] for corner in range(4)]


def find_home(model: Any, legs: list[Leg], home: str | Sequence[float] | None) -> Any:
    """A standing pose, as `qpos`."""
    if isinstance(home, str):
        return model.key_qpos[named(model, "key", model.nkey, home, "env.home")]
    if home is not None:
        qpos = model.qpos0.copy()
        joints = model.actuator_trnid[[i for leg in legs for i in leg.actuators], 0]
        qpos[model.jnt_qposadr[joints]] = np.resize(home, 12)
        return qpos
    if not model.nkey:
        raise InputError(
            "it has no keyframe, so its standing pose is not known. Give the angles of one leg, "
            "or of all four, as env.home"
        )
    standing = [model.key(i).name.lower() in _STANDING_KEYS for i in range(model.nkey)]
    return model.key_qpos[np.argmax(standing)]


def colliding(model: Any) -> Any:
    """[geoms]: which can touch anything."""
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    return solid


def find_feet(model: Any, base: int, legs: list[Leg], home: Any, names: Sequence[str]) -> list[int]:
    """Each leg's lowest geom, of those that are named or else of those that collide."""
    data = mujoco.MjData(model)
    data.qpos = home
    mujoco.mj_kinematics(model, data)
    heights = data.geom_xpos @ data.xmat[base].reshape(3, 3)[:, 2]
    given = [named(model, "geom", model.ngeom, name, "env.feet") for name in names]
    geoms = given or colliding(model).nonzero()[0].tolist()
    feet = []
    for leg, corner in zip(legs, LEGS, strict=True):
        own = [geom for geom in geoms if _root(model, base, model.geom_bodyid[geom]) == leg.root]
        if not own:
            lack = "is named in env.feet" if given else "collides. Name the four feet in env.feet"
            raise InputError(f"its {corner} leg has no foot: none of its geoms {lack}")
        feet.append(min(own, key=lambda geom: heights[geom]))
    return feet
