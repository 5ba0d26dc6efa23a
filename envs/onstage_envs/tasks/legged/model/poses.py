"""Inverse kinematics and statics: the poses in which a robot can stand, and their torques."""

import copy
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from onstage_envs.tasks.legged.loading import shapes
from onstage_envs.tasks.legged.loading.adapt import Adapted
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_EXACT, _CLOSE_ENOUGH = 1e-5, 2e-3
"""In m. A leg with too few joints to place its foot freely gets as close as it can."""
_STRAIGHTNESS = {"flat": (0.95, 0.92, 0.97, 0.88), "point": (0.7, 0.75, 0.65, 0.8, 0.6, 0.85, 0.5)}
"""By kind of foot, the shares of a leg's length at which to try standing, the best first."""
_RANDOM_STARTS = 8
LEAST_HEIGHT = 0.2
"""A base that is lower than this share of a leg's length is lying down."""


class Poser:
    """Keeps the feet where they are in one pose, and closes any linkages.

    Attributes:
        home_height: of the base, in that pose.
    """

    def __init__(self, adapted: Adapted, home: Array) -> None:
        self.model = model = adapted.model
        self._feet = adapted.feet.ravel()
        self._unloaded = copy.copy(model)
        self._unloaded.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
        self._data = mujoco.MjData(self._unloaded)
        self._joints = np.arange(6, model.nv)
        self._driven = model.jnt_dofadr[model.actuator_trnid[:, 0]]
        closed = self._solve(home, np.setdiff1d(self._joints, self._driven), None)
        if closed is None:
            raise InputError(
                "its linkages do not close in its standing pose. Give another env.home"
            )
        self._home, radii = closed, model.geom_size[self._feet, 0]
        self.footprints = self._data.geom_xpos[self._feet].copy()
        self.home_height = float((radii - self.footprints[:, 2]).mean())
        self.footprints[:, 2] = radii

    def reach(self, height: float, start: Array | None = None) -> Array | None:
        """`qpos`, with no load on the joints. None if its legs can't put it at that height."""
        start = (self._home if start is None else start).copy()
        start[2] = height
        qpos = self._solve(start, self._joints, self.footprints)
        low, high = shapes.joint_ranges(self.model)
        return qpos if qpos is not None and ((low <= qpos[7:]) & (qpos[7:] <= high)).all() else None

    def stand(self, height: float) -> Array:
        qpos = self.reach(height)
        if qpos is None:
            raise InputError(
                f"it can't stand {height:.3f} m high. Its standing pose is {self.home_height:.3f} "
                "m high. Set env.home to a pose with bent legs, or change env.size or env.height"
            )
        return qpos

    def torques(self, qpos: Array) -> Array:
        """Those of the motors that hold a pose, with its weight spread evenly over its feet."""
        model, data = self._unloaded, self._data
        data.qpos, data.qvel = qpos, 0
        mujoco.mj_fwdPosition(model, data)
        mujoco.mj_fwdVelocity(model, data)
        supports = np.concatenate([self._sphere_jacobians()[:, 2], self._linkage_jacobian()]).T
        load, undriven = data.qfrc_bias - data.qfrc_passive, np.ones(model.nv, bool)
        undriven[self._driven] = False
        forces = np.linalg.lstsq(supports[undriven], load[undriven], rcond=1e-6)[0]
        return (load - supports @ forces)[self._driven]

    def sag(self, qpos: Array) -> Array:
        """How far each servo gives way under those torques, in radians."""
        return self.torques(qpos) / self.model.actuator_gainprm[:, 0]

    def sag_on_one_leg(self, qpos: Array, legs: int) -> Array:
        """[legs, driven]: the sag while one foot bears it all, pushing at the centre of mass."""
        model, centre = self._unloaded, self.centre_of_mass(qpos)
        places = self._data.geom_xpos[self._feet].reshape(legs, -1, 3).mean(axis=1)
        pushes = (centre - places) / (centre - places)[:, 2:]
        weight = -model.opt.gravity[2] * model.body_subtreemass[1]
        pushing = weight * np.einsum("lx,lxd->ld", pushes, self.foot_jacobians(qpos, legs))
        mujoco.mj_fwdVelocity(model, self._data)
        return (self._data.qfrc_bias[self._driven] - pushing) / model.actuator_gainprm[:, 0]

    def foot_jacobians(self, qpos: Array, legs: int) -> Array:
        """[legs, 3, driven]: how far each foot moves, for each radian that one motor turns."""
        self._data.qpos = qpos
        mujoco.mj_fwdPosition(self._unloaded, self._data)
        feet = self._sphere_jacobians().reshape(legs, -1, 3, self.model.nv).mean(axis=1)
        loops, passive = self._linkage_jacobian(), np.setdiff1d(self._joints, self._driven)
        follow = -np.linalg.pinv(loops[:, passive], rcond=1e-3) @ loops[:, self._driven]
        return feet[..., self._driven] + feet[..., passive] @ follow

    def foot_moves(self, qpos: Array, legs: int) -> Array:
        """[legs, 4, driven]: how far the joints turn, for each unit that one foot moves.

        A foot moves forward, to the left, around the base's upright axis, or up.
        """
        self._data.qpos = qpos
        mujoco.mj_fwdPosition(self._unloaded, self._data)
        places = (self._data.geom_xpos[self._feet] - qpos[:3]).reshape(legs, -1, 3)
        moves = np.zeros((legs, 4, *places.shape))
        for leg, (forward, left, around, up) in enumerate(moves):
            forward[leg], left[leg], up[leg] = np.eye(3)
            around[leg] = np.cross([0, 0, 1], places[leg])
        rows = np.concatenate([*self._sphere_jacobians(), self._linkage_jacobian()])
        inverse = np.linalg.pinv(rows[:, self._joints], rcond=1e-3)
        return moves.reshape(legs, 4, -1) @ inverse[self._driven - 6, : places.size].T

    def centre_of_mass(self, qpos: Array) -> Array:
        self._data.qpos = qpos
        mujoco.mj_fwdPosition(self._unloaded, self._data)
        return self._data.subtree_com[1].copy()

    def _sphere_jacobians(self) -> Array:
        jacobians = np.zeros((len(self._feet), 3, self.model.nv))
        for foot, jacobian in zip(self._feet, jacobians, strict=True):
            mujoco.mj_jacGeom(self._unloaded, self._data, jacobian, None, foot)
        return jacobians

    def _linkage_jacobian(self) -> Array:
        return self._data.efc_J.reshape(-1, self.model.nv)[: self._data.ne]

    def _solve(self, start: Array, dofs: Array, footprints: Array | None) -> Array | None:
        """By Gauss-Newton, in steps of at most 0.1 rad."""
        model, data = self._unloaded, self._data
        data.qpos = start
        for _ in range(60):
            mujoco.mj_fwdPosition(model, data)
            errors, rows = [data.efc_pos[: data.ne]], [self._linkage_jacobian()]
            if footprints is not None:
                errors.append((data.geom_xpos[self._feet] - footprints).ravel())
                rows += list(self._sphere_jacobians())
            error = np.concatenate(errors)
            worst = np.abs(error).max(initial=0)
            if worst < _EXACT:
                return data.qpos.copy()
            step = np.linalg.lstsq(np.concatenate(rows)[:, dofs], -error, rcond=1e-4)[0]
            longest = np.abs(step).max(initial=0)
            if longest < _EXACT:
                return data.qpos.copy() if worst < _CLOSE_ENOUGH else None
            data.qpos[dofs + 1] += step / max(1, longest / 0.1)
        return None


def find_pose(adapted: Adapted, leg_length: float) -> Array:
    """A `qpos` with bent knees, the feet under the hips, and the weight between the feet."""
    model, feet = adapted.model, adapted.feet
    poser, data = Poser(adapted, adapted.home), shapes.posed(model, adapted.home)
    legs = model.actuator_trnid[: len(adapted.parts.names.in_legs), 0].reshape(len(feet), -1)
    pitching = [joints[shapes.is_pitching(data.xaxis[joints])] for joints in legs]
    footprints = poser.footprints.reshape(*feet.shape, 3)
    for footprint, joints in zip(footprints, pitching, strict=True):
        if len(joints):
            footprint[:, 0] += data.xanchor[joints[0], 0] - footprint[:, 0].mean()

    hips = data.xanchor[legs[:, 0], 2].mean()
    is_flat = feet.shape[1] > 1
    soles = 0.0 if is_flat else model.geom_size[feet[0, 0], 0]
    for straightness in _STRAIGHTNESS["flat" if is_flat or len(feet) == 2 else "point"]:
        height = straightness * leg_length + soles - hips
        for start in _starts(model, data, pitching):
            if (pose := _balanced(poser, height, start)) is not None:
                pose[2] = 0
                return pose
    # Legs that sprawl can't get under their hips, but the middle of their ranges may do.
    pose, ranges = adapted.home.copy(), shapes.joint_ranges(model)
    pose[7:] = np.where(np.isfinite(ranges), ranges, pose[7:]).mean(axis=0)
    if Poser(adapted, pose).home_height > LEAST_HEIGHT * leg_length:
        return pose
    raise InputError(
        "no pose was found in which it stands with its feet under its hips. Give the angles of "
        "all its legs' joints as env.home"
    )


def _starts(model: Any, data: Any, pitching: list[Array]) -> Iterator[Array]:
    """Straight legs could bend either way. A biped's knees go forward, and others' go back."""
    low, high = shapes.joint_ranges(model)
    start, forward = data.qpos.copy(), 1 if len(pitching) == 2 else -1
    for joints in pitching:
        if len(joints) > 1:
            start[model.jnt_qposadr[joints[1]]] += 0.1 * forward * data.xaxis[joints[1], 1]
    margin = np.minimum(0.2 * (high - low), 0.4)
    start[7:] = np.clip(start[7:], low + margin, high - margin)
    yield start
    random = np.random.default_rng(0)
    for _ in range(_RANDOM_STARTS):
        start[7:] = np.clip(random.uniform(-np.pi, np.pi, len(low)), low + margin, high - margin)
        yield start


def _balanced(poser: Poser, height: float, start: Array) -> Array | None:
    """With the feet moved under the centre of mass, if the legs have the joints for that."""
    pose = poser.reach(height, start)
    for _ in range(3):
        if pose is None:
            break
        poser.footprints[:, 0] += poser.centre_of_mass(pose)[0] - poser.footprints[:, 0].mean()
        if (moved := poser.reach(height, pose)) is None:
            break
        pose = moved
    return pose
