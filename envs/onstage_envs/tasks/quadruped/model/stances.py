"""The robot's standing pose at each height, with passive joints set so that linkages close."""

import copy
from itertools import groupby
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

LEAST_SHARE = 0.4
"""A robot that sags below this share of its stance's height has collapsed."""

_ROWS = 9
_SETTLE_SECONDS = 1.0


class Poser:
    """Inverse kinematics, through equality constraints. Feet stay above where `home` has them."""

    def __init__(self, model: Any, feet: Array, home: Array, driven: Array) -> None:
        self.model, self.feet = model, feet
        self._unloaded = copy.copy(model)
        self._unloaded.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
        self._data = mujoco.MjData(self._unloaded)
        self._joints = np.arange(6, model.nv)
        self._home = self._solve(home, np.setdiff1d(self._joints, driven), None)
        if self._home is None:
            raise InputError(
                "its linkages do not close in its standing pose. Give another env.home"
            )
        sizes = model.geom_size[feet]
        self.foot_radius = np.where(sizes > 0, sizes, np.inf).min(axis=1)
        self._footprints = self._data.geom_xpos[feet].copy()
        self.home_height = float((self.foot_radius - self._footprints[:, 2]).mean())
        self._footprints[:, 2] = self.foot_radius
        if self.home_height <= 2 * self.foot_radius.max() - 0.01:
            raise InputError(
                "its feet are not below it in its standing pose. Give another env.home"
            )

    def reach(self, height: float) -> Array | None:
        """`qpos`, with no load on the joints. None if its legs can't put it at that height."""
        assert self._home is not None
        start = self._home.copy()
        start[2] = height
        qpos, model = self._solve(start, self._joints, self._footprints), self.model
        low, high = np.where(model.jnt_limited[1:, None], model.jnt_range[1:], [-np.inf, np.inf]).T
        if qpos is None or not ((low <= qpos[7:]) & (qpos[7:] <= high)).all():
            return None
        return qpos

    def stand(self, height: float) -> Array:
        qpos = self.reach(height)
        if qpos is None:
            raise InputError(
                f"it can't stand {height:.3f} m high. Its standing pose is {self.home_height:.3f} "
                "m high: give one with bent legs as env.home, or change env.size, or env.height, "
                "which is multiplied by that"
            )
        return qpos

    def _solve(self, start: Array, dofs: Array, footprints: Array | None) -> Array | None:
        model, data = self._unloaded, self._data
        data.qpos = start
        for _ in range(200):
            mujoco.mj_fwdPosition(model, data)
            errors = [data.efc_pos[: data.ne]]
            rows = [data.efc_J.reshape(-1, model.nv)[: data.ne]]
            for foot, place in (
                zip(self.feet, footprints, strict=True) if footprints is not None else ()
            ):
                errors.append(data.geom_xpos[foot] - place)
                rows.append(np.zeros((3, model.nv)))
                mujoco.mj_jacGeom(model, data, rows[-1], None, foot)
            error = np.concatenate(errors)
            if np.abs(error).max(initial=0) < 1e-5:
                return data.qpos.copy()
            step = np.linalg.lstsq(np.concatenate(rows)[:, dofs], -error, rcond=1e-4)[0]
            data.qpos[dofs + 1] += step / max(1, np.abs(step).max(initial=0) / 0.1)
        return None


class Stance(NamedTuple):
    """A standing pose. The arrays may have a leading env axis."""

    height: Array
    targets: Array
    """The driven angles that would give that height, if servos did not sag."""
    real_height: Array
    real_angles: Array
    """Where it comes to rest with those targets."""


def _settle(model: Any, pose: Array, driven: Array) -> Any:
    """The `MjData` of a robot that was put in `pose`, and whose servos were told to keep it."""
    data = mujoco.MjData(model)
    data.qpos, data.ctrl = pose, pose[driven]
    mujoco.mj_step(model, data, round(_SETTLE_SECONDS / model.opt.timestep))
    return data


def _holds(pose: Array, settled: Any) -> bool:
    stands = settled.xmat[1, 8] > 0.95 and settled.qpos[2] > LEAST_SHARE * pose[2]
    return stands and np.abs(settled.qvel).max() <= 5 and not settled.warning.number.any()


def held_span(poser: Poser, driven: Array, heights: Array) -> tuple[float, float] | None:
    """The ends of the longest run of `heights` that its legs reach and its servos hold."""

    def is_held(height: float) -> bool:
        pose = poser.reach(height)
        if pose is None:
            return False
        settled = _settle(poser.model, pose, driven)
        # With a servo at its limit, what holds it up is a joint's stop or the floor.
        has_torque_left = np.abs(settled.actuator_force) < poser.model.actuator_forcerange[:, 1]
        return _holds(pose, settled) and bool(has_torque_left.all())

    runs = [list(run) for held, run in groupby(heights.tolist(), is_held) if held]
    longest = max(runs, key=len, default=None)
    return (longest[0], longest[-1]) if longest else None


class Stances:
    """`settled` has a `qpos` for each of `heights`, in which the robot stands still."""

    def __init__(self, poser: Poser, driven: Array, span: Array) -> None:
        low, high = self.span = tuple(span)
        self.heights = np.linspace(low, high, _ROWS if high > low else 1)
        poses = np.array([poser.stand(height) for height in self.heights])
        self.targets, self.settled = poses[:, driven], np.empty_like(poses)
        for row, pose in enumerate(poses):
            data = _settle(poser.model, pose, driven)
            if not _holds(pose, data):
                raise InputError(
                    f"its servos do not hold it still and upright at {pose[2]:.3f} m. Change "
                    "env.kp, env.kd, env.max_torque or env.height"
                )
            self.settled[row] = [0, 0, *data.qpos[2:]]
        self.foot_heights = data.geom_xpos[poser.feet, 2]
        self._table = np.column_stack([self.targets, self.settled[:, 2], self.settled[:, driven]])

    def deepest_dip(self, model: Any) -> float:
        """How low the base gets when it is sent from the tallest stance to the lowest."""
        data, heights = mujoco.MjData(model), []
        data.qpos, data.ctrl = self.settled[-1], self.targets[0]
        while data.time < _SETTLE_SECONDS and not data.warning.number.any():
            mujoco.mj_step(model, data)
            heights.append(data.qpos[2])
        return float(min(heights))

    def at(self, xp: Any, height: Array) -> Stance:
        """Interpolates the stance at each height."""
        spacing = self.heights[1] - self.heights[0] if len(self.heights) > 1 else np.inf
        row = xp.maximum(0, 1 - xp.abs(height[:, None] - self.heights) / spacing) @ self._table
        return Stance(height, row[:, :12], row[:, 12], row[:, 13:])
