"""A robot as the tasks see it: a model, where its parts are, and how it stands at each height."""

from typing import Any

import mujoco
import numpy as np

from onstage_envs.physics.task_env import silence_mujoco
from onstage_envs.tasks.quadruped.model.mjcf import adapt
from onstage_envs.tasks.quadruped.model.randomization import weakest
from onstage_envs.tasks.quadruped.model.stances import LEAST_SHARE, Poser, Stances, held_span
from onstage_envs.tasks.quadruped.settings import HEIGHT_RANGE, USUAL_HEIGHT, QuadrupedSettings
from onstage_envs.tasks.terrain.ground import Ground
from onstage_protos.runtime.errors import InputError

OTHER_LEG = np.array([1, 0, 3, 2])
"""For each leg, the leg on the opposite side."""

_HEIGHTS_TRIED = 17
_LEAST_STRETCH = 1.05
"""Legs that can't lift it this much above its usual height are too straight to walk on."""
_USUAL_SHARE = 0.8
"""`env.fall_height` is meant for a robot that keeps this share of its stance's height, or more."""


class Robot:
    """Per-joint arrays are of the 12 driven joints, leg by leg.

    Attributes:
        size: what the tasks' lengths are multiplied by.
        home: the angles at its usual height, to which observed angles are relative.
        fall_height: in m. A base that is lower has fallen.
        belly: points on the base's underside, in its frame.
        toggles: where in `qpos` its linkages' toggle angles are, if it has any.
        other_joint, mirror_sign: in a mirror, joint i has `mirror_sign[i]` x `other_joint[i]`'s.
    """

    def __init__(self, settings: QuadrupedSettings) -> None:
        silence_mujoco()
        self._settings = settings
        try:
            self._load(settings)
        except InputError as error:
            raise InputError(f"can't use the robot {settings.robot}: {error}") from None

    def _load(self, settings: QuadrupedSettings) -> None:
        model, self.feet, home = adapt(settings.robot_file(), settings)
        self.model, self.foot_bodies = model, model.geom_bodyid[self.feet]
        joints = model.actuator_trnid[:, 0]
        self.joint_names = [model.joint(joint).name for joint in joints]
        self.qpos, self.dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        limited = model.jnt_limited[joints, None]
        self.low, self.high = np.where(limited, model.jnt_range[joints], [-1e3, 1e3]).T
        self.max_torque = model.actuator_forcerange[:, 1].copy()
        toggles = [model.joint(i).name.endswith("_toggle") for i in range(model.njnt)]
        self.toggles = model.jnt_qposadr[toggles]

        if settings.max_toggle_deg and not len(self.toggles):
            raise InputError("env.max_toggle_deg needs a joint whose name ends in _toggle")

        poser = Poser(model, self.feet, home, self.dofs)
        built_in = 1.0 if settings.robot == "fourbar" else None
        self.size = settings.size or built_in or round(poser.home_height / USUAL_HEIGHT, 2)
        usual = poser.stand(USUAL_HEIGHT * self.size)
        self.home = usual[self.qpos]
        self.stances = self._find_stances(poser)
        self.foot_radius = np.maximum(poser.foot_radius, self.stances.foot_heights)
        self.fall_height = settings.fall_height * self.size * self._allowance_for_sag()

        self.belly = _belly(model, usual)

        self.other_joint = (3 * OTHER_LEG[:, None] + np.arange(3)).ravel()
        self.mirror_sign = _mirror_signs(model, usual, joints, self.other_joint)
        if settings.symmetry and not self.mirror_sign.all():
            raise InputError("its left legs do not mirror its right ones, as env.symmetry needs")

    def _find_stances(self, poser: Poser) -> Stances:
        """Finds the stances. An end of `env.height` left at its default is narrowed to fit."""
        asked = np.array(self._settings.heights())
        try:
            return Stances(poser, self.qpos, self.size * asked)
        except InputError:
            poser.stand(_LEAST_STRETCH * USUAL_HEIGHT * self.size)
            held = held_span(
                poser, self.qpos, self.size * np.linspace(*HEIGHT_RANGE, _HEIGHTS_TRIED)
            )
            if held is None:
                raise
        is_default = asked == self._settings.default_heights()
        span = np.where(is_default, np.clip(self.size * asked, *held), self.size * asked)
        try:
            return Stances(poser, self.qpos, np.sort(span))
        except InputError as error:
            low, high = np.divide(held, self.size)
            raise InputError(f"{error}. It can hold env.height=[{low:g},{high:g}]") from None

    def _allowance_for_sag(self) -> float:
        """A factor of at most 1 on the fall height, for the weakest robot that can be drawn."""
        model = weakest(self.model, self._settings.randomize)
        kept = self.stances.deepest_dip(model) / self.stances.heights[0]
        return float(np.clip(kept, LEAST_SHARE, _USUAL_SHARE)) / _USUAL_SHARE

    def model_on(self, ground: Ground) -> Any:
        return adapt(self._settings.robot_file(), self._settings, ground).model

    def stand_on(self, ground: Ground) -> Any:
        """Rebuilds the model on `ground`, and returns it. The stances stay as on a flat floor."""
        self.model, self.feet, _ = adapt(self._settings.robot_file(), self._settings, ground)
        return self.model


def _belly(model: Any, qpos: Any) -> Any:
    """Points under the base's geoms. Only colliding geoms are used, if the base has any."""
    data = mujoco.MjData(model)
    data.qpos[7:], data.qpos[:7] = qpos[7:], [0, 0, 0, 1, 0, 0, 0]
    mujoco.mj_kinematics(model, data)
    own = model.body_weldid[model.geom_bodyid] == 1
    solid = own & (model.geom_conaffinity > 0)
    geoms = solid if solid.any() else own
    if not geoms.any():
        return np.zeros((1, 3))
    turns, box = data.geom_xmat[geoms].reshape(-1, 3, 3), model.geom_aabb[geoms, :, None]
    centres = data.geom_xpos[geoms] + (turns @ box[:, :3])[..., 0]
    halves = (np.abs(turns) @ box[:, 3:])[..., 0]
    points = []
    for kind, centre, half in zip(model.geom_type[geoms], centres, halves, strict=True):
        low, high = centre - half, centre + half
        if kind == mujoco.mjtGeom.mjGEOM_SPHERE:
            points.append((*centre[:2], low[2]))
        else:
            along = np.linspace(low[0], high[0], 5)
            points += [(x, y, low[2]) for x in along for y in (low[1], high[1])]
    return np.array(points)


def _mirror_signs(model: Any, qpos: Any, joints: Any, other: Any) -> Any:
    """The sign of each joint in a mirror, or zero if its axis does not mirror its opposite's."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    axes = data.xaxis[joints]
    alignment = (axes * [-1, 1, -1] * axes[other]).sum(axis=1)
    return np.sign(alignment) * (np.abs(alignment) > 0.95)
