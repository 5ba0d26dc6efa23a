"""Adapts a robot's file into a model that is fast, and behaves alike, on all back ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_envs.tasks.legged.loading import anatomy, scene, shapes
from onstage_envs.tasks.legged.loading.motors import add_servo
from onstage_envs.tasks.legged.loading.parts import Parts
from onstage_envs.tasks.legged.loading.welding import weld
from onstage_envs.tasks.legged.settings import FINE_STEP, LeggedSettings
from onstage_envs.tasks.terrain.ground import Ground
from onstage_envs.tasks.terrain.mjcf import fill
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_HIDDEN = 3
"""Geoms of this group and above are not drawn."""
_LEG_ON_LEG_FRICTION = 0.2
_GREY = (0.35, 0.37, 0.4, 1)


class Adapted(NamedTuple):
    """Body 1 is the base, and the first geoms are the ground. Servos are in the action's order."""

    model: Any
    feet: Array
    """[legs, spheres] geoms."""
    home: Array
    """A `qpos` with the base level, but at no particular height."""
    parts: Parts


def adapt(
    settings: LeggedSettings,
    ground: Ground | None = None,
    pairs: Sequence[tuple[str, str]] | None = None,
    visuals: bool = False,
) -> Adapted:
    """Reads the robot's file afresh, and compiles it on `ground` or a flat floor.

    Args:
        pairs: the bones that collide with each other. With None it has all bones, and no pair.
        visuals: whether it is for pictures. It has the same joints either way.
    """
    parts = Parts(settings.robot_file(), settings, visuals)
    spec, base = parts.spec, parts.spec.body(parts.model.body(parts.base).name)
    _set_joints(parts, base)
    _keep_inertias(parts)
    feet = _set_geoms(parts, on_terrain=ground is not None, visuals=visuals)
    _add_bones(parts, pairs, visuals)
    scene.replace_the_scene(spec, base, ground)
    if visuals:
        _sketch_a_missing_trunk(parts)
        scene.decorate(spec, base, parts.feet[0].leg_length)
    spec.compiler.fusestatic = True
    try:
        model = spec.compile()
    except ValueError as error:
        raise InputError(
            "its model does not compile once Onstage has replaced the scene around it. Remove what "
            f"refers to that scene from the file. MuJoCo says: {error}"
        ) from None
    if (model.jnt_type[1:] == anatomy.BALL).any():
        raise InputError("it has a ball joint in a leg, and only hinges and slides are supported")
    if ground:
        fill(model, ground)
    scene.set_options(model, settings)
    qpos = [0, 0, 0, 1, 0, 0, 0, *(parts.angle(model.joint(i).name) for i in range(1, model.njnt))]
    foot_geoms = [[model.geom(name).id for name in spheres] for spheres in feet]
    return Adapted(model, np.array(foot_geoms), np.array(qpos), parts)


def _set_joints(parts: Parts, base: Any) -> None:
    spec, model = parts.spec, parts.model
    for part in (*spec.keys, *spec.pairs, *spec.excludes, *spec.actuators):
        spec.delete(part)
    fixed = [body for body in anatomy.subtree(model, parts.base)[1:] if body not in parts.moving]
    weld(spec, model, anatomy.joints_of(model, fixed), parts.qpos)
    for name in parts.names.driven:
        joint = spec.joint(name)
        add_servo(spec, joint, parts.motors[name])
        if name in parts.ranges:
            span = parts.ranges[name]
            joint.range = np.degrees(span) if joint.compiler.degree else span
            joint.limited = mujoco.mjtLimited.mjLIMITED_TRUE
    for mimic in spec.equalities if parts.is_urdf else ():
        # Such a constraint is only as stiff as its joints are heavy.
        if leader := parts.motors.get(mimic.name2):
            spec.joint(mimic.name1).armature = leader.armature
            mimic.solref, mimic.solimp[:2] = (2 * FINE_STEP, 1), (0.99, 0.999)
    if not any(int(joint.type) == anatomy.FREE for joint in base.joints):
        for joint in base.joints:
            spec.delete(joint)
        base.add_freejoint()


def _keep_inertias(parts: Parts) -> None:
    """Writes out each body's inertia, so that it no longer depends on the body's geoms."""
    compiler = parts.spec.compiler
    compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    compiler.settotalmass = -1
    for number in anatomy.subtree(parts.model, parts.base):
        compiled = parts.model.body(number)
        body = parts.spec.body(compiled.name)
        body.mass, body.inertia, body.explicitinertial = compiled.mass[0], compiled.inertia, True
        body.ipos, body.iquat, body.fullinertia[0] = compiled.ipos, compiled.iquat, np.nan
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT


def _set_geoms(parts: Parts, on_terrain: bool, visuals: bool) -> list[list[str]]:
    """Lets the geoms collide with the ground alone. Returns the names of each foot's spheres."""
    spec, model = parts.spec, parts.model
    feet = [_add_spheres(parts, leg) for leg in range(len(parts.legs))]
    solid, links = shapes.colliding(model), model.body_weldid[model.geom_bodyid]
    is_drawn = model.geom_group < _HIDDEN
    has_looks = np.isin(links, links[is_drawn & ~solid])
    solid[[geom for foot in parts.feet for geom in foot.geoms]] = False
    if on_terrain:  # Against a heightfield, MJX is very slow with some shapes, and lacks the rest.
        solid &= np.isin(model.geom_type, (shapes.SPHERE, shapes.CAPSULE))
    for number in np.isin(model.geom_bodyid, anatomy.subtree(model, parts.base)).nonzero()[0]:
        geom = spec.geom(model.geom(number).name)
        if not (solid[number] or visuals):
            spec.delete(geom)
            continue
        geom.contype, geom.conaffinity = 0, int(solid[number])
        geom.condim, geom.margin, geom.gap, geom.priority = 3, 0, 0, 0
        if not is_drawn[number] and not has_looks[number]:
            geom.group, geom.material, geom.rgba = 0, "", _GREY
        elif parts.is_urdf and has_looks[number] and model.geom_contype[number]:
            geom.group = _HIDDEN  # A URDF has no groups, and its two shapes would flicker.
    return feet


def _add_geom(parts: Parts, body: str, name: str, kind: int, radius: float) -> Any:
    """One that collides with nothing, whatever the file's defaults say."""
    geom = parts.spec.body(body).add_geom(name=name, type=kind, size=(radius, 0, 0), rgba=_GREY)
    geom.contype = geom.conaffinity = geom.priority = 0
    geom.margin = geom.gap = 0.0
    geom.group, geom.meshname, geom.material = _HIDDEN, "", ""
    geom.pos, geom.fromto[0] = (0, 0, 0), np.nan
    geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    return geom


def _add_spheres(parts: Parts, leg: int) -> list[str]:
    model, foot, names = parts.model, parts.feet[leg], []
    own = model.geom(foot.geoms[0])
    for number, centre in enumerate(foot.centres):
        names.append(f"{parts.legs[leg].name} foot {number}")
        sphere = _add_geom(parts, model.body(foot.link).name, names[-1], shapes.SPHERE, foot.radius)
        sphere.pos, sphere.conaffinity = centre, 1
        # A rubber ball resists rolling and spinning, if the file says so. A sole does by its shape.
        sphere.condim = max(own.condim[0], 3) if len(foot.centres) == 1 else 3
        sphere.priority = 1  # Or the floor's friction would win where it is larger.
        sphere.friction, sphere.solref, sphere.solimp = own.friction, own.solref, own.solimp
    return names


def _add_bones(parts: Parts, pairs: Sequence[tuple[str, str]] | None, visuals: bool) -> None:
    model = parts.model
    paired = {name for pair in pairs or () for name in pair}
    for bone in parts.bones:
        if pairs is None or visuals or bone.name in paired:
            geom = _add_geom(parts, bone.body, bone.name, shapes.CAPSULE, bone.radius)
            geom.fromto = bone.ends.ravel()
            # A link whose meshes are missing would otherwise be invisible.
            own = model.body_weldid[model.geom_bodyid] == model.body(bone.body).id
            if set(own.nonzero()[0].tolist()) <= {g for foot in parts.feet for g in foot.geoms}:
                geom.group = 0
    for first, second in pairs or ():
        # They have friction, since MJX has no frictionless contact in an elliptic cone.
        pair = parts.spec.add_pair(geomname1=first, geomname2=second, condim=3, margin=0, gap=0)
        pair.friction[:2] = _LEG_ON_LEG_FRICTION
        pair.solref, pair.solimp = (0.02, 1), (0.9, 0.95, 0.001, 0.5, 2)


def _sketch_a_missing_trunk(parts: Parts) -> None:
    """A box between the hips, for a base that has no geom."""
    model = parts.model
    if not (model.body_weldid[model.geom_bodyid] == parts.base).any():
        data, first_bodies = shapes.posed(model, parts.qpos), [leg.bodies[0] for leg in parts.legs]
        hips = shapes.in_frame_of(data, parts.base, data.xpos[first_bodies])
        box = _add_geom(parts, model.body(parts.base).name, "sketch", mujoco.mjtGeom.mjGEOM_BOX, 0)
        box.pos, box.group = hips.mean(axis=0), 0
        box.size = np.maximum(np.ptp(hips, axis=0) / 2, 0.1 * parts.feet[0].leg_length)
