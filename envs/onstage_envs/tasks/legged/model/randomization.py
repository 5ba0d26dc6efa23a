"""Domain randomization: different physical parameters for each env."""

import copy
import zlib
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from onstage_envs.physics.task import Fields
from onstage_envs.tasks.legged.model.scales import Scales
from onstage_protos.data.spaces import Array

_BASE_MASS, _LINK_MASS = (0.7, 1.3), (0.9, 1.1)
_GAIN, _STRENGTH = (0.8, 1.2), (0.5, 1.1)


class Varied(Protocol):
    """What `vary` needs to know of a robot."""

    model: Any
    feet: Array
    scales: Scales


def weakest(model: Any, switches: Mapping[str, bool]) -> Any:
    """The model that sags most of those that `vary` can draw: the heaviest, with the least gain."""
    model = copy.copy(model)
    on = {name for name, switch in switches.items() if switch}
    if "base_mass" in on:
        model.body_mass[1] *= max(_BASE_MASS)
    if "link_masses" in on:
        model.body_mass[2:] *= max(_LINK_MASS)
    strength = min(_STRENGTH) if "motor_strength" in on else 1
    stiffness = strength * min(_GAIN) ** len(on & {"gain", "joint_gains"})
    model.actuator_gainprm[:, 0] *= stiffness
    model.actuator_biasprm[:, 1] *= stiffness
    model.actuator_forcerange[:] *= strength
    return model


def vary(robot: Varied, switches: Mapping[str, bool], seed: int, count: int) -> Fields:
    """The randomized fields of the model, each with an env axis. Each switch has its own stream."""
    model, fields = robot.model, {}

    def field(name: str) -> Array:
        if name not in fields:
            fields[name] = np.repeat(getattr(model, name)[None], count, axis=0)
        return fields[name]

    def draw(name: str, low: Array, high: Array, *shape: int) -> Array:
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return random.uniform(low, high, (count, *shape))

    def scale_servos(stiffness: Array, damping: Array) -> None:
        field("actuator_gainprm")[..., 0] *= stiffness
        field("actuator_biasprm")[..., 1] *= stiffness
        field("actuator_biasprm")[..., 2] *= damping

    def scale_masses(bodies: slice, by: Array) -> None:
        field("body_mass")[:, bodies] *= by
        field("body_inertia")[:, bodies] *= by[..., None]

    on = {name for name, switch in switches.items() if switch}
    if "ground_friction" in on:  # MuJoCo uses the larger friction of two geoms, so set all.
        field("geom_friction")[..., 0] = draw("ground_friction", 0.6, 1.2, 1)
        field("geom_friction")[..., 1:] *= draw("rolling_friction", 0.1, 1.5, 1, 1)
    if "base_mass" in on:
        scale_masses(slice(1, 2), draw("base_mass", *_BASE_MASS, 1))
    if "link_masses" in on:
        scale_masses(slice(2, None), draw("link_masses", *_LINK_MASS, model.nbody - 2))
    if "gain" in on:
        scale_servos(draw("gain", *_GAIN, 1), 1)
    if "damping" in on:
        scale_servos(1, draw("damping", 0.8, 1.2, 1))
    if "centre_of_mass" in on:
        most = robot.scales.step * np.array([0.02, 0.02, 0.01])
        field("body_ipos")[:, 1] += draw("centre_of_mass", -most, most, 3)
    if "joint_gains" in on:
        scale_servos(*draw("joint_gains", *_GAIN, 2, model.nu).swapaxes(0, 1))
    for switch, name in (
        ("joint_damping", "dof_damping"),
        ("joint_armature", "dof_armature"),
        ("joint_friction", "dof_frictionloss"),
    ):
        if switch in on:
            field(name)[:] *= draw(switch, 0.9, 1.1, model.nv)
    if "foot_friction" in on:
        field("geom_friction")[:, robot.feet, 0] *= draw(
            "foot_friction", 0.8, 1.2, len(robot.feet), 1
        )
    if "motor_strength" in on:
        strength = draw("motor_strength", *_STRENGTH, model.nu)
        scale_servos(strength, strength)
        field("actuator_forcerange")[:] *= strength[..., None]
    return fields
