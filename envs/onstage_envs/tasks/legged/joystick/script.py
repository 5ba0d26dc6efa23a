"""A scripted gait that follows the clock, for a new policy to imitate at first.

It knows the base's true velocity, and even so tracks loosely and falls now and then. It spares the
steps in which PPO would learn to stand, and only then find out that feet can be lifted.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onstage_envs.tasks.legged.joystick import gait
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.settings import CONTROL_STEP
from onstage_protos.data.spaces import Array

# These numbers are near the best that a search found for a Go2, an A1, a Spot and an ANYmal C.
_STRIDE_SHARE, _LIFT_SHARE, _LOAD_SHARE, _LAG_SHARE = 0.8, 0.9, 0.7, 0.6
_CATCH_SECONDS = np.array([0.06, 0.075, 0.045])
_MORE_FOR_EACH_RADIAN_OF_SAG = np.array([0.4, 0, 0])


class Script:
    """Feet on the ground sweep back at the commanded speed, while the others swing forward.

    If it goes too fast, all the feet move ahead and so slow it down (Raibert, 1986).
    """

    def __init__(self, robot: Robot, clock: Mapping[str, Any], swing_height: float) -> None:
        self._clock, self._lift = clock, _LIFT_SHARE * swing_height * robot.scales.step
        motors = [robot.parts.motors[name] for name in robot.parts.names.driven]
        self._lags = _LAG_SHARE * np.array([(m.kd + m.joint_damping) / m.kp for m in motors])
        moves = robot.foot_moves / robot.action_scale
        self._foot_moves = moves.reshape(-1, robot.joints)
        catch_seconds = _CATCH_SECONDS + _MORE_FOR_EACH_RADIAN_OF_SAG * np.abs(robot.sag).max()
        self._catch = catch_seconds[:, None] * moves[:, :3].sum(axis=0)
        is_in_leg = np.abs(moves).max(axis=1) > 1e-6
        self._sag = _LOAD_SHARE * is_in_leg * robot.sag / robot.action_scale

    def action(self, xp: Any, cycle: Array, hz: Array, wanted: Array, speeds: Array) -> Array:
        """`wanted` and the true `speeds` are [envs, 3]: forward, sideways and turning."""
        # An action takes effect a step later, and a servo's damping holds it back further.
        soon, later = (self.stride(xp, cycle + n * CONTROL_STEP * hz, wanted) for n in (1, 2))
        action = soon + self._lags * (later - soon) / CONTROL_STEP
        too_fast = (speeds - wanted) * wanted.any(axis=1, keepdims=True)
        return xp.minimum(xp.maximum(action + too_fast @ self._catch, -1.0), 1.0)

    def stride(self, xp: Any, cycle: Array, wanted: Array) -> Array:
        """[envs, joints]: the pose at that point of the clock's cycle, as an action."""
        now = gait.gait(xp, self._clock, cycle, wanted)
        is_down = now.swing == 0
        ahead = xp.where(is_down, 0.5 - now.phases / now.stance, -xp.cos(math.pi * now.swing) / 2)
        seconds_ahead = _STRIDE_SHARE * ahead * now.stance / now.hz[:, None]
        lifts = self._lift * xp.sin(math.pi * now.swing)
        moves = xp.concatenate([seconds_ahead[..., None] * wanted[:, None], lifts[..., None]], 2)
        # The stance's targets are for a weight that is spread over all the legs.
        loads = is_down / xp.maximum(is_down.mean(axis=1, keepdims=True), 0.5)
        return moves.reshape(len(wanted), -1) @ self._foot_moves + (loads - 1) @ self._sag
