"""The robot's standing pose at each height, and the servos' targets that give it."""

import copy
from typing import Any, NamedTuple

import mujoco
import numpy as np

from onstage_envs.tasks.legged.loading.shapes import joint_ranges
from onstage_envs.tasks.legged.model.poses import Poser
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

LEAST_SHARE = 0.4
"""A robot that sags below this share of its stance's height has collapsed."""

_ROWS = 9
_SETTLE_SECONDS = 1.0
_STRIDE_ROOM = 0.06
"""To walk at a height, a leg has to stretch and to fold by this share of its length."""


class Stance(NamedTuple):
    """A standing pose. The arrays may have a leading env axis."""

    height: Array
    angles: Array
    """Of the driven joints, at that height."""
    targets: Array
    real_height: Array
    real_angles: Array
    """Where it comes to rest with those targets."""


def _on_a_gantry(model: Any) -> Any:
    """A copy whose base moves only up and down, since a biped can't balance with no policy."""
    model = copy.copy(model)
    model.dof_armature[[0, 1, 3, 4, 5]] = 1e6
    return model


def can_walk_at(poser: Poser, driven: Array, height: float, leg_length: float) -> bool:
    """Whether its legs have room for a stride, and half of them can carry it."""
    model, room = poser.model, _STRIDE_ROOM * leg_length
    pose = poser.reach(height)
    if pose is None or any(poser.reach(height + more) is None for more in (room, -room)):
        return False
    torques, (low, high) = 2 * poser.torques(pose), joint_ranges(model)[:, driven - 7]
    targets = pose[driven] + torques / model.actuator_gainprm[:, 0]
    is_strong_enough = np.abs(torques) < model.actuator_forcerange[:, 1]
    return bool((is_strong_enough & (low < targets) & (targets < high)).all())


class Stances:
    """`settled` has a `qpos` for each of `heights`, in which the robot stands still.

    Args:
        driven: where the driven joints are in `qpos`.
        offset_sag: moves the targets past each pose, by as much as the servos will give way.
    """

    def __init__(self, poser: Poser, driven: Array, span: Array, offset_sag: bool) -> None:
        model = _on_a_gantry(poser.model)
        low, high = self.span = float(span[0]), float(span[1])
        self.heights = np.linspace(low, high, _ROWS if high > low else 1)
        poses = np.array([poser.stand(height) for height in self.heights])
        self.targets, self.settled = poses[:, driven], np.empty_like(poses)
        if offset_sag:
            sag = np.array([poser.sag(pose) for pose in poses])
            self.targets = np.clip(self.targets + sag, *joint_ranges(model)[:, driven - 7])
        for row, pose in enumerate(poses):
            data = mujoco.MjData(model)
            data.qpos, data.ctrl = pose, self.targets[row]
            mujoco.mj_step(model, data, round(_SETTLE_SECONDS / model.opt.timestep))
            if not _holds(model, pose, data):
                raise InputError(
                    f"its servos do not hold it still at a height of {pose[2]:.3f} m. Change "
                    "env.kp, env.kd, env.max_torque, env.armature or env.height"
                )
            self.settled[row] = [0, 0, data.qpos[2], 1, 0, 0, 0, *data.qpos[7:]]
        columns = poses[:, driven], self.targets, self.settled[:, driven], self.settled[:, 2]
        self._table = np.column_stack(columns)

    def deepest_dip(self, model: Any) -> float:
        """How low the base gets when it is sent from the tallest stance to the lowest."""
        model = _on_a_gantry(model)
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
        n = self.targets.shape[1]
        return Stance(height, row[:, :n], row[:, n : 2 * n], row[:, -1], row[:, 2 * n : -1])


def _holds(model: Any, pose: Array, settled: Any) -> bool:
    # With a servo at its limit, what holds it up is a joint's stop or the floor.
    is_saturated = np.abs(settled.actuator_force) >= model.actuator_forcerange[:, 1]
    has_given_way = is_saturated.any() and settled.qpos[2] < 0.9 * pose[2]
    stands = settled.qpos[2] > LEAST_SHARE * pose[2] and not has_given_way
    return stands and np.abs(settled.qvel).max() <= 5 and not settled.warning.number.any()
