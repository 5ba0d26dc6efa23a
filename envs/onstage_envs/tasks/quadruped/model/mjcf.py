"""Adapts a robot's MJCF into a model that is fast, and behaves alike, on all back ends."""

from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_envs.tasks.quadruped.model import anatomy
from onstage_envs.tasks.quadruped.settings import PHYSICS_STEP, QuadrupedSettings
from onstage_envs.tasks.terrain.ground import Ground
from onstage_envs.tasks.terrain.mjcf import add_ground, fill
from onstage_protos.runtime.errors import InputError

_ROUND = (mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CAPSULE)
_CONTACTS_ON_MJX = 20
_KP_PER_KG, _KP_PER_KD = 3, 40
"""The gains that a torque motor gets."""


class Adapted(NamedTuple):
    """Body 1 is the base, and the first geoms are the ground. Servos and feet are in leg order."""

    model: Any
    feet: Any
    home: Any
    """A standing `qpos`, with the base level, but at no particular height."""


def adapt(path: Path, settings: QuadrupedSettings, ground: Ground | None = None) -> Adapted:
    try:
        spec = _read(path)
        original = spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo can't read it: {' '.join(str(error).split()):.500}") from None
    base = anatomy.find_base(original, settings.base)
    legs = anatomy.find_legs(original, base)
    home = anatomy.find_home(original, legs, settings.home)
    feet = anatomy.find_feet(original, base, legs, home, settings.feet)

    # Ids change as parts are deleted, so keep hold of the spec's own objects.
    geoms = {geom.id: geom for geom in spec.geoms}
    joints = {joint.id: joint for joint in spec.joints}
    body = next(body for body in spec.bodies if body.id == base)
    for kind, parts in (("geom", geoms), ("joint", joints)):
        for number, part in parts.items():
            part.name = part.name or f"{kind} {number}"
    angles = {joint.name: home[original.jnt_qposadr[number]] for number, joint in joints.items()}
    feet_names = [geoms[foot].name for foot in feet]

    solid = anatomy.colliding(original)
    if ground:  # Against a heightfield, MJX is very slow with some shapes, and lacks the rest.
        solid &= np.isin(original.geom_type, [int(kind) for kind in _ROUND])
    _collide_with_the_floor_alone(geoms, solid, feet)
    for part in (*spec.keys, *spec.sensors, *spec.pairs, *spec.actuators):
        spec.delete(part)
    for actuator in (i for leg in legs for i in leg.actuators):
        _add_servo(spec, joints[original.actuator_trnid[actuator, 0]], original, actuator, settings)
    if not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in body.joints):
        for joint in body.joints:
            spec.delete(joint)
        body.add_freejoint()
    _replace_the_scene(spec, body, ground)
    try:
        model = spec.compile()
    except ValueError as error:
        raise InputError(f"it can't do without the rest of its scene: {error}") from None
    if (model.jnt_type[1:] == mujoco.mjtJoint.mjJNT_BALL).any():
        raise InputError("it has a ball joint, and only hinges and slides are supported")
    if ground:
        fill(model, ground)
    _set_options(model, settings.solver_iterations)
    qpos = [0, 0, 0, 1, 0, 0, 0, *(angles[model.joint(i).name] for i in range(1, model.njnt))]
    return Adapted(model, np.array([model.geom(name).id for name in feet_names]), np.array(qpos))


def _read(path: Path) -> Any:
    """MuJoCo picks its parser by the file's suffix, and knows only those in lower case."""
    if path.suffix.islower():
        return mujoco.MjSpec.from_file(str(path))
    alias = str(path.with_name(path.name + path.suffix.lower()))
    return mujoco.MjSpec.from_file(alias, include={alias: path.read_bytes()})


def _collide_with_the_floor_alone(geoms: dict[int, Any], solid: Any, feet: list[int]) -> None:
    for number, geom in geoms.items():
        geom.contype, geom.conaffinity = 0, int(solid[number] or number in feet)
        geom.condim, geom.margin, geom.gap = 3, 0, 0
        geom.priority = int(number in feet)  # Or the floor's friction would win where it is larger.


def _add_servo(spec: Any, joint: Any, original: Any, i: int, settings: QuadrupedSettings) -> None:
    """Replaces actuator `i` with a position servo. An existing servo keeps its gains."""
    gear, gain = abs(original.actuator_gear[i, 0]), original.actuator_gainprm[i, 0]
    _, stiffness, damping = -original.actuator_biasprm[i, :3] * gear**2
    is_servo = original.actuator_biastype[i] == mujoco.mjtBias.mjBIAS_AFFINE and stiffness > 0
    limits = []
    if original.actuator_forcelimited[i]:
        limits.append(gear * original.actuator_forcerange[i, 1])
    if original.actuator_ctrllimited[i] and not is_servo:
        limits.append(gear * gain * original.actuator_ctrlrange[i, 1])
    number = original.actuator_trnid[i, 0]
    if original.jnt_actfrclimited[number]:
        limits.append(original.jnt_actfrcrange[number, 1])
    if not (limits or is_servo or settings.max_torque):
        raise InputError(
            f"the motor of '{joint.name}' has no torque limit. Give one as env.max_torque"
        )
    # A servo with no limit, or only a nominal one, gets what the robot's weight gives at 0.3 m.
    mass = original.body_subtreemass[original.body_rootid[original.jnt_bodyid[number]]]
    torque = settings.max_torque or min((t for t in limits if t < 9 * mass), default=3 * mass)
    kp = settings.kp or (stiffness if is_servo else _KP_PER_KG * mass)
    kd = damping if is_servo else kp / _KP_PER_KD
    # Many models put the servo's damping on the joint. A real joint has no such friction, so where
    # the joint has more damping than the servo, move it to the servo, under the torque limit.
    joint.damping[0] += original.actuator_damping[i] * gear**2
    if joint.damping[0] > (damping if is_servo else _KP_PER_KG * mass / _KP_PER_KD):
        kd += joint.damping[0]
        joint.damping[0] = 0
    servo = spec.add_actuator(
        default=spec.default, trntype=mujoco.mjtTrn.mjTRN_JOINT, target=joint.name
    )
    servo.set_to_position(kp=kp, kv=kd if settings.kd is None else settings.kd)
    servo.gear, servo.forcerange = [1, 0, 0, 0, 0, 0], [-torque, torque]
    servo.damping[0] = 0  # Whatever the model's defaults have set is counted above.
    servo.forcelimited, servo.ctrllimited = True, False


def _replace_the_scene(spec: Any, robot: Any, ground: Ground | None) -> None:
    world = spec.worldbody
    for part in (*world.geoms, *world.lights, *(b for b in world.bodies if b.id != robot.id)):
        spec.delete(part)
    for texture in spec.textures:
        if texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX:
            spec.delete(texture)
    for name, kind, pattern, first, second in (
        ("onstage sky", "SKYBOX", "GRADIENT", (0.62, 0.74, 0.88), (0.95, 0.96, 0.98)),
        ("onstage floor", "2D", "CHECKER", (0.62, 0.65, 0.68), (0.54, 0.57, 0.6)),
    ):
        texture = spec.add_texture(name=name, rgb1=first, rgb2=second, width=128, height=128)
        texture.type = getattr(mujoco.mjtTexture, f"mjTEXTURE_{kind}")
        texture.builtin = getattr(mujoco.mjtBuiltin, f"mjBUILTIN_{pattern}")
    material = spec.add_material(name="onstage floor", texuniform=True, texrepeat=(4, 4))
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "onstage floor"
    if ground:
        for part in (*spec.hfields, *spec.numerics):
            spec.delete(part)
        spec.add_numeric(name="max_contact_points", data=[_CONTACTS_ON_MJX], size=1)
        floors = add_ground(spec, ground)
    else:
        floors = [
            world.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), rgba=(1, 1, 1, 1))
        ]
    for floor in floors:  # Whatever the model's defaults have set.
        floor.material, floor.group = "" if ground else "onstage floor", 0
        floor.contype, floor.conaffinity, floor.condim, floor.priority, floor.margin = 1, 0, 3, 0, 0
        floor.fromto[0] = np.nan
    sun = robot.add_light(pos=(0.1, -0.15, 1), dir=(-0.1, 0.15, -1), diffuse=(0.5,) * 3)
    sun.mode, sun.type = (
        mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM,
        mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
    )
    spec.stat.extent, spec.visual.map.zfar, spec.visual.map.haze = 1.0, 20, 0.15


def _set_options(model: Any, iterations: int) -> None:
    options = model.opt
    options.timestep, options.iterations, options.ls_iterations = PHYSICS_STEP, iterations, 20
    options.solver, options.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-5
    options.cone, options.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
    options.jacobian, options.noslip_iterations = mujoco.mjtJacobian.mjJAC_DENSE, 0
    # A model that has turned implicit damping off knows that it is stable without.
    if not options.disableflags & mujoco.mjtDisableBit.mjDSBL_EULERDAMP:
        options.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    options.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    # These shortcuts would hide a randomized centre of mass, or move geoms with it.
    model.body_sameframe[1] = model.geom_sameframe[model.geom_bodyid == 1] = 0
