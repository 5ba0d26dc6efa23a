"""Works out the position servo of each joint, from the file, the settings and the robot's mass."""

from typing import Any, NamedTuple

import mujoco

from onstage_envs.tasks.legged.loading.anatomy import actuator_of
from onstage_envs.tasks.legged.loading.per_joint import JointNames
from onstage_envs.tasks.legged.settings import LeggedSettings

_KP_PER_KG, _KP_PER_NM, _KP_PER_KD = 3, 4, 40
"""The gains of a joint that has no servo. The second only bounds the first, for a small motor."""
_NM_PER_KG, _NOMINAL_NM_PER_KG = 3, 9
"""A motor with no limit, or only a nominal one, gets what the robot's weight gives at 0.3 m."""
_ARMATURE_PER_NM = 2.5e-4
"""About that of the geared motors in today's legged robots."""
_HELD_RADIANS_A_SECOND = 20
"""Held joints train as welded, so their servos have to swing too fast for a gait to shake them."""


class Motor(NamedTuple):
    kp: float
    kd: float
    max_torque: float
    joint_damping: float
    """What is left in the joint, as friction."""
    armature: float
    assumed: tuple[str, ...]
    """The settings whose values are neither the file's nor given."""


class _Actuator(NamedTuple):
    """A file's, in the joint's units. A torque motor has no `kp`."""

    kp: float = 0.0
    kd: float = 0.0
    limits: tuple[float, ...] = ()
    damping: float = 0.0


def _read_actuator(model: Any, i: int | None) -> _Actuator:
    if i is None:
        return _Actuator()
    gear, gain = abs(model.actuator_gear[i, 0]), model.actuator_gainprm[i, 0]
    _, stiffness, damping = -model.actuator_biasprm[i, :3] * gear**2
    is_servo = model.actuator_biastype[i] == mujoco.mjtBias.mjBIAS_AFFINE and stiffness > 0
    limits = []
    if model.actuator_forcelimited[i]:
        limits.append(gear * model.actuator_forcerange[i, 1])
    if model.actuator_ctrllimited[i] and not is_servo:
        limits.append(gear * gain * model.actuator_ctrlrange[i, 1])
    kp, kd = (stiffness, damping) if is_servo else (0.0, 0.0)
    return _Actuator(kp, kd, tuple(limits), model.actuator_damping[i] * gear**2)


def find_motors(
    model: Any, names: JointNames, mass: float, settings: LeggedSettings
) -> dict[str, Motor]:
    keys = ("kp", "kd", "max_torque", "armature")
    given = {key: names.values(getattr(settings, key), f"env.{key}") for key in keys}
    motors = {}
    for name in names.in_legs + names.upper_body:
        its_own = {key: given[key][name] for key in keys if name in given[key]}
        motors[name] = _motor(model, name, mass, its_own)
        if name not in names.driven and "kp" not in its_own:
            motors[name] = _stiffened(motors[name], model.joint(name).M0[0], "kd" in its_own)
    return motors


def _stiffened(motor: Motor, inertia: float, is_kd_given: bool) -> Motor:
    kp = float(inertia) * _HELD_RADIANS_A_SECOND**2
    if kp <= motor.kp:
        return motor
    return motor._replace(kp=kp, kd=motor.kd if is_kd_given else max(motor.kd, kp / _KP_PER_KD))


def _motor(model: Any, name: str, mass: float, given: dict[str, float]) -> Motor:
    joint = model.joint(name).id
    dof, own = model.jnt_dofadr[joint], _read_actuator(model, actuator_of(model, joint))
    on_joint = [model.jnt_actfrcrange[joint, 1]] if model.jnt_actfrclimited[joint] else []
    limits = [limit for limit in (*own.limits, *on_joint) if 0 < limit < _NOMINAL_NM_PER_KG * mass]
    torque = given.get("max_torque", min(limits, default=_NM_PER_KG * mass))
    kp = given.get("kp", own.kp or min(_KP_PER_KG * mass, _KP_PER_NM * torque))
    kd = own.kd if own.kp else kp / _KP_PER_KD

    # Many models put the servo's damping on the joint. A real joint has no such friction, so where
    # the joint has more damping than the servo, move it to the servo, under the torque limit.
    in_joint = model.dof_damping[dof] + own.damping
    if in_joint > (own.kd if own.kp else _KP_PER_KG * mass / _KP_PER_KD):
        kd, in_joint = kd + in_joint, 0.0

    # A file with no actuators describes the links alone, and a light link shakes without a rotor.
    has_armature = model.nu or model.dof_armature[dof]
    armature = model.dof_armature[dof] if has_armature else _ARMATURE_PER_NM * torque
    in_file = {"kp": own.kp, "kd": own.kp, "max_torque": limits, "armature": has_armature}
    assumed = tuple(key for key, is_there in in_file.items() if not (is_there or key in given))
    return Motor(
        kp, given.get("kd", kd), torque, in_joint, given.get("armature", armature), assumed
    )


def servo_ranges(model: Any, joints: list[str]) -> dict[str, Any]:
    """For each joint that has no range of its own, that of its position servo's targets, if any."""
    ranges = {}
    for joint in map(model.joint, joints):
        i = actuator_of(model, joint.id)
        if not joint.limited[0] and _read_actuator(model, i).kp and model.actuator_ctrllimited[i]:
            gain, (_, stiffness, _) = model.actuator_gainprm[i, 0], -model.actuator_biasprm[i, :3]
            targets = model.actuator_ctrlrange[i] * gain / (stiffness * model.actuator_gear[i, 0])
            ranges[joint.name] = sorted(targets)
    return ranges


def add_servo(spec: Any, joint: Any, motor: Motor) -> None:
    joint.damping[0], joint.armature = motor.joint_damping, motor.armature
    joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
    servo = spec.add_actuator(
        default=spec.default, trntype=mujoco.mjtTrn.mjTRN_JOINT, target=joint.name
    )
    servo.set_to_position(kp=motor.kp, kv=motor.kd)
    servo.gear, servo.forcerange = [1, 0, 0, 0, 0, 0], [-motor.max_torque, motor.max_torque]
    servo.damping[0] = 0  # Whatever the model's defaults have set is in `motor`.
    servo.forcelimited, servo.ctrllimited = True, False
