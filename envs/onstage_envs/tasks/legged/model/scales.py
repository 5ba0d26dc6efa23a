"""How the tasks' numbers, which are stated for a reference robot, carry over to another.

Robots move alike when their speeds and times both go as the square root of their legs' length,
which keeps the Froude number the same (Alexander and Jayes, 1983).
"""

import math
from typing import Any, NamedTuple, Self

import mujoco
import numpy as np

from onstage_envs.tasks.legged.loading import shapes
from onstage_envs.tasks.legged.loading.per_joint import JointNames
from onstage_envs.tasks.legged.settings import (
    CONTROL_STEP,
    FINE_SUBSTEPS,
    USUAL_HEIGHT,
    LeggedSettings,
)
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_LEG_LENGTH, _KG_PER_LEG, _KP = 0.335, 3.5, 20.0
"""Of the reference robot, which stands `USUAL_HEIGHT` high."""
_STEP_PER_LENGTH = 1.7
_STIFFNESS_FACTORS = (0.6, 1.2)
_FEWEST_SUBSTEPS, _FAR_TOO_MANY, _CHANGE_PER_SUBSTEP = 2, 25, 0.95


class Scales(NamedTuple):
    """Each is 1 for the reference robot."""

    size: float
    """For the base's heights."""
    length: float
    """For distances on the ground, and for terrain."""
    torque: float
    gait: float
    """The `length` for which the gait's clock is set."""
    slow_walk: bool
    mark_time: bool

    @classmethod
    def of(
        cls, settings: LeggedSettings, mass: float, legs: int, leg_length: float, height: float
    ) -> Self:
        length = round(leg_length / _LEG_LENGTH, 2)
        # Legs at the corners of a tall body have to step sooner, or a push rolls it over.
        is_tall = legs > 2 and height > leg_length / 2
        own_gait = length / 2 if is_tall and settings.quick_if_tall else length
        is_steady = legs > 2 and not is_tall
        return cls(
            size=settings.size or round(height / USUAL_HEIGHT, 2),
            length=length,
            torque=round(length * mass / legs / _KG_PER_LEG, 3),
            gait=settings.gait_scale or own_gait,
            slow_walk=is_steady if settings.slow_walk is None else settings.slow_walk,
            mark_time=legs == 2 if settings.mark_time is None else settings.mark_time,
        )

    @property
    def pace(self) -> float:
        """For speeds and for times."""
        return math.sqrt(self.length)

    @property
    def command(self) -> float:
        """For the speeds that are asked of it, which are never below the reference robot's."""
        return round(max(self.pace, 1), 2)

    @property
    def step(self) -> float:
        """For how far feet lift and the base dips. A humanoid's `size` would overstate those."""
        return min(self.size, _STEP_PER_LENGTH * self.length)


def action_scale(
    model: Any, pose: Array, names: JointNames, scales: Scales, settings: LeggedSettings
) -> Array:
    """By default the joints that make a stride get more, and stiff servos get less."""
    axes = shapes.posed(model, pose).xaxis[model.actuator_trnid[:, 0]]
    strides = shapes.is_pitching(axes) & np.isin(names.driven, names.in_legs)
    softness = np.sqrt(_KP * scales.torque / model.actuator_gainprm[:, 0])
    usual = np.where(strides, settings.STRIDE_SCALE, 0.5) * np.clip(softness, *_STIFFNESS_FACTORS)
    given = names.values(settings.action_scale, "env.action_scale")
    if max(given.values(), default=0) > 2 * math.pi:
        raise InputError("env.action_scale is over a whole turn. Give it in radians, not degrees")
    return np.array(
        [given.get(name, x) for name, x in zip(names.driven, usual.round(2), strict=True)]
    )


def choose_substeps(model: Any, pose: Array) -> int:
    """The fewest that follow its servos' quickest oscillation, and their damping.

    MuJoCo solves contacts as if there were no damping, so in long steps a damped leg slides.
    Linkages need fine steps.
    """
    if model.neq:
        return FINE_SUBSTEPS
    data = mujoco.MjData(model)
    data.qpos = pose
    mujoco.mj_fwdPosition(model, data)
    dofs = model.jnt_dofadr[model.actuator_trnid[:, 0]]
    columns = np.zeros((len(dofs), model.nv))
    mujoco.mj_solveM(model, data, columns, np.eye(model.nv)[dofs])
    inverse_inertia = columns[:, dofs].diagonal()
    frequency = np.sqrt(model.actuator_gainprm[:, 0] * inverse_inertia).max()
    decay = ((model.dof_damping[dofs] - model.actuator_biasprm[:, 2]) * inverse_inertia).max()
    needed = math.ceil(max(frequency, decay) * CONTROL_STEP / _CHANGE_PER_SUBSTEP)
    if needed > _FAR_TOO_MANY:
        return 2 * FINE_SUBSTEPS
    return min(max(needed, _FEWEST_SUBSTEPS), FINE_SUBSTEPS)
