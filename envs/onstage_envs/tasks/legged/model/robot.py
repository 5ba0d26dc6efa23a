"""A robot as the tasks see it: a model, where its parts are, how it stands, and its scales."""

import contextlib
from typing import Any

import numpy as np

from onstage_envs.physics.task_env import silence_mujoco
from onstage_envs.tasks.legged.loading import shapes
from onstage_envs.tasks.legged.loading.adapt import Adapted, adapt
from onstage_envs.tasks.legged.loading.bones import pairs_that_can_meet
from onstage_envs.tasks.legged.loading.scene import set_substeps
from onstage_envs.tasks.legged.model.mirror import find_mirror, sides_act_alike
from onstage_envs.tasks.legged.model.poses import LEAST_HEIGHT, Poser, find_pose
from onstage_envs.tasks.legged.model.randomization import weakest
from onstage_envs.tasks.legged.model.scales import Scales, action_scale, choose_substeps
from onstage_envs.tasks.legged.model.stances import LEAST_SHARE, Stances, can_walk_at
from onstage_envs.tasks.legged.settings import FINE_SUBSTEPS, USUAL_HEIGHT, LeggedSettings
from onstage_envs.tasks.terrain.ground import Ground
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_LEAST_ROOM = 0.025
"""A keyframe is no pose to walk in unless the legs can stretch and fold by this share."""
_FINER_SUBSTEPS = (10, 20)
_USUAL_SHARE = 0.8
"""`env.fall_height` is meant for a robot that keeps this share of its stance's height, or more."""


class Robot:
    """Per-joint arrays are of the driven joints: leg by leg, and then any of the upper body.

    Attributes:
        feet: [legs, spheres] geoms.
        home: the angles at its usual height, to which observed angles are relative.
        pose_source: where that pose came from: `env.home`, `keyframe` or `search`.
        foot_moves, foot_jacobians, sag, sag_on_one_leg: see `Poser`. They are at its usual height.
        fall_height: in m. A base that is lower has fallen.
        belly: points on the base's underside, in its frame.
        toggles: where in `qpos` its linkages' toggle angles are, if it has any.
        mirror: of the joints. None if its sides differ in shape.
        is_symmetric: whether they are alike in weight, servos and ranges too.
        pairs: the bones that collide with each other.
    """

    def __init__(self, settings: LeggedSettings) -> None:
        silence_mujoco()
        self._settings = settings
        try:
            self._load(settings)
        except InputError as error:
            raise InputError(f"can't use the robot {settings.robot}: {error}") from None

    def _load(self, settings: LeggedSettings) -> None:
        adapted = adapt(settings)
        model, self.parts = adapted.model, adapted.parts
        self.legs, self.joints = len(adapted.feet), model.nu
        self.leg_length = float(np.mean([foot.leg_length for foot in self.parts.feet]))
        joints = model.actuator_trnid[:, 0]
        self.qpos, self.dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        limited = model.jnt_limited[joints, None]
        self.low, self.high = np.where(limited, model.jnt_range[joints], [-1e3, 1e3]).T
        self.max_torque = model.actuator_forcerange[:, 1].copy()
        toggles = [model.joint(i).name.endswith("_toggle") for i in range(model.njnt)]
        self.toggles = model.jnt_qposadr[toggles]
        if settings.max_toggle_deg and not len(self.toggles):
            raise InputError("env.max_toggle_deg needs a joint whose name ends in _toggle")

        poser = self._choose_pose(adapted)
        self.scales = Scales.of(
            settings, self.parts.mass, self.legs, self.leg_length, poser.home_height
        )
        self.usual_pose = usual = poser.stand(USUAL_HEIGHT * self.scales.size)
        self.home = usual[self.qpos]
        self.foot_moves = poser.foot_moves(usual, self.legs)
        self.foot_jacobians = poser.foot_jacobians(usual, self.legs)
        self.sag = poser.sag(usual)
        self.sag_on_one_leg = poser.sag_on_one_leg(usual, self.legs)
        self.stances, least_substeps = self._settle(poser)
        self.fall_height = settings.fall_height * self.scales.size * self._allowance_for_sag(model)
        self.belly = _belly(model, usual)
        self.mirror = find_mirror(model, usual, self.leg_length)
        if not self.mirror and find_mirror(model, usual, self.leg_length, across=0):
            raise InputError(
                "it faces along its base's y axis. Rotate the base's frame so that x points forward"
            )
        if settings.symmetry and not self.mirror:
            raise InputError("its left side does not mirror its right. Set env.symmetry=false")
        self.action_scale = action_scale(model, usual, self.parts.names, self.scales, settings)
        self.is_symmetric = self.mirror is not None and sides_act_alike(
            model, usual, self.leg_length, self.mirror, self.action_scale
        )
        chosen = choose_substeps(model, usual)
        if chosen > FINE_SUBSTEPS:  # Then an evaluation's would be too few as well.
            least_substeps = max(least_substeps, chosen)
        self.substeps = max(settings.substeps or chosen, least_substeps)

        self.pairs = []
        if settings.self_collision:
            self.pairs = pairs_that_can_meet(model, self.parts.bones, self.stances.settled)
        self.stand_on(None)

    def _choose_pose(self, adapted: Adapted) -> Poser:
        """The joints that `env.home` leaves out are as in the keyframe, or else in a search."""
        parts, pose = adapted.parts, adapted.home
        self.pose_source = "keyframe"
        if len(parts.given) < len(parts.names.in_legs) and not self._keeps_keyframe(adapted):
            self.pose_source, pose = "search", find_pose(adapted, self.leg_length)
        for name, angle in parts.given.items():
            self.pose_source, pose[adapted.model.joint(name).qposadr] = "env.home", angle
        poser = Poser(adapted, pose)
        if poser.home_height > LEAST_HEIGHT * self.leg_length:
            return poser
        if parts.given:
            raise InputError(
                "its feet are not below it in the pose of env.home. Give a standing pose"
            )
        raise InputError(
            "the origin of its base is level with its feet. Set env.base to its trunk body"
        )

    def _keeps_keyframe(self, adapted: Adapted) -> bool:
        """A keyframe with straight knees, or one that lies down, counts as none."""
        if not adapted.parts.keyframe:
            return False
        poser, room = Poser(adapted, adapted.home), _LEAST_ROOM * self.leg_length
        height = poser.home_height
        if height <= LEAST_HEIGHT * self.leg_length:
            return False
        if self._settings.size:
            return True
        return all(poser.reach(height + x) is not None for x in (room, -room))

    def _settle(self, poser: Poser) -> tuple[Stances, int]:
        """The stances, and the substeps that they need: light links chatter in long steps."""
        try:
            return self._find_stances(poser), 1
        except InputError:
            for substeps in _FINER_SUBSTEPS:
                set_substeps(poser.model, substeps)
                with contextlib.suppress(InputError):
                    return self._find_stances(poser), substeps
            raise

    def _find_stances(self, poser: Poser) -> Stances:
        settings, size = self._settings, self.scales.size
        if (given := settings.heights()) is None:
            return Stances(
                poser, self.qpos, size * self._default_heights(poser), settings.sag_offset
            )
        try:
            return Stances(poser, self.qpos, size * np.array(given), settings.sag_offset)
        except InputError as error:
            low, high = self._default_heights(poser)
            raise InputError(
                f"{error}. env.height is multiplied by env.size, which is {size:g}. The default is "
                f"env.height=[{low:g},{high:g}]"
            ) from None

    def _default_heights(self, poser: Poser) -> Array:
        """The task's, drawn in towards the usual height until the robot can walk at both ends."""
        for share in np.linspace(1, 0, 9):
            span = USUAL_HEIGHT + share * (np.array(self._settings.HEIGHTS) - USUAL_HEIGHT)
            heights = self.scales.size * span[span != USUAL_HEIGHT]
            if all(can_walk_at(poser, self.qpos, height, self.leg_length) for height in heights):
                break
        return span.round(4)

    def _allowance_for_sag(self, model: Any) -> float:
        """A factor of at most 1 on the fall height, for the weakest robot that can be drawn."""
        dip = self.stances.deepest_dip(weakest(model, self._settings.randomize))
        return (
            float(np.clip(dip / self.stances.heights[0], LEAST_SHARE, _USUAL_SHARE)) / _USUAL_SHARE
        )

    def stand_on(self, ground: Ground | None) -> Any:
        """Rebuilds the model on `ground`, and returns it. The stances stay as on a flat floor."""
        self.model, self.feet, *_ = adapt(self._settings, ground, self.pairs)
        set_substeps(self.model, self.substeps)
        self.foot_bodies = self.model.geom_bodyid[self.feet[:, 0]]
        self.foot_radius = self.model.geom_size[self.feet, 0]
        return self.model

    def model_to_draw(self, ground: Ground | None = None) -> Any:
        return adapt(self._settings, ground, (), visuals=True).model


def _belly(model: Any, qpos: Array) -> Array:
    """Points under the base's colliding geoms."""
    data = shapes.posed(model, np.concatenate([[0, 0, 0, 1, 0, 0, 0], qpos[7:]]))
    geoms = (model.geom_bodyid == 1) & (model.geom_conaffinity > 0)
    if not geoms.any():
        return np.zeros((1, 3))
    turns, box = data.geom_xmat[geoms].reshape(-1, 3, 3), model.geom_aabb[geoms, :, None]
    centres = data.geom_xpos[geoms] + (turns @ box[:, :3])[..., 0]
    halves = (np.abs(turns) @ box[:, 3:])[..., 0]
    points = []
    for kind, centre, half in zip(model.geom_type[geoms], centres, halves, strict=True):
        low, high = centre - half, centre + half
        if kind == shapes.SPHERE:
            points.append((*centre[:2], low[2]))
        else:
            along = np.linspace(low[0], high[0], 5)
            points += [(x, y, low[2]) for x in along for y in (low[1], high[1])]
    return np.array(points)
