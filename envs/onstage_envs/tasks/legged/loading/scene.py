"""Replaces a file's scene and solver options with those of the tasks."""

from typing import Any

import mujoco
import numpy as np

from onstage_envs.tasks.legged.settings import (
    CONTROL_STEP,
    FINE_STEP,
    FINE_SUBSTEPS,
    LeggedSettings,
)
from onstage_envs.tasks.terrain.ground import Ground
from onstage_envs.tasks.terrain.mjcf import add_ground

_CONTACTS_ON_MJX = 20
_MOST_IMPRATIO = 10
"""Makers' 100 takes longer to solve, and changes a gait little more."""


def replace_the_scene(spec: Any, robot: Any, ground: Ground | None) -> None:
    world = spec.worldbody
    for part in (*world.geoms, *(body for body in world.bodies if body.name != robot.name)):
        spec.delete(part)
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
        floor.material, floor.group = "", 0
        floor.contype, floor.conaffinity, floor.condim, floor.priority, floor.margin = 1, 0, 3, 0, 0
        floor.fromto[0] = np.nan


def decorate(spec: Any, robot: Any, leg_length: float) -> None:
    """Adds what only a picture needs: a sky, a pattern on a flat floor, and a sun."""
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
    for floor in spec.worldbody.geoms:
        if floor.type == mujoco.mjtGeom.mjGEOM_PLANE:
            floor.material = material.name
    extent, upwards = max(3 * leg_length, 1.0), np.array([0.1, -0.15, 1])
    sun = robot.add_light(pos=extent * upwards, dir=-upwards, diffuse=(0.5,) * 3)
    sun.mode = mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM
    sun.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    spec.stat.extent, spec.visual.map.zfar, spec.visual.map.haze = extent, 20, 0.15


def set_options(model: Any, settings: LeggedSettings) -> None:
    options = model.opt
    options.timestep = FINE_STEP
    options.iterations, options.ls_iterations = settings.solver_iterations, 20
    options.solver, options.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-5
    if settings.cone:
        options.cone = getattr(mujoco.mjtCone, f"mjCONE_{settings.cone.upper()}")
    is_elliptic = options.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    options.impratio = min(options.impratio, _MOST_IMPRATIO) if is_elliptic else 1
    options.jacobian, options.noslip_iterations = mujoco.mjtJacobian.mjJAC_DENSE, 0
    # A model that has turned implicit damping off knows that it is stable without.
    if not options.disableflags & mujoco.mjtDisableBit.mjDSBL_EULERDAMP:
        options.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    options.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    # These shortcuts would hide a randomized centre of mass, or move geoms with it.
    model.body_sameframe[1] = model.geom_sameframe[model.geom_bodyid == 1] = 0


def set_substeps(model: Any, substeps: int) -> None:
    model.opt.timestep = CONTROL_STEP / substeps
    if substeps < FINE_SUBSTEPS:
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
