"""A scripted gait that follows the clock, for a new policy to imitate at first.

It knows the base's true velocity, and even so tracks loosely and falls now and then. It spares the
steps in which PPO would learn to stand, and only then find out that feet can be lifted.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onstage_envs.tasks.legged.joystick import gait
from onstage_envs.tasks.legged.loading import shapes
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.settings import CONTROL_STEP
from onstage_protos.data.spaces import Array

# These numbers are near the best that a search found for a Go2, an A1, a Spot and an ANYmal C.
_STRIDE_SHARE, _LIFT_SHARE = 0.8, 0.9
_CATCH_SECONDS = np.array([0.06, 0.075, 0.045])
_MORE_FOR_EACH_RADIAN_OF_SAG = np.array([0.4, 0, 0])
# And these for a G1 and Berkeley's humanoid.
_BIPED_CATCH_SECONDS = np.array([0.2, 0.07, 0.07])
_TILT_LEAD_SECONDS = 0.08


class Script:
    """Feet on the ground sweep back at the commanded speed, while the others swing forward.

    If it goes too fast, all the feet move ahead and so slow it down (Raibert, 1986).
    """

    LOAD_SHARE, LAG_SHARE = 0.7, 0.6

    def __init__(self, robot: Robot, clock: Mapping[str, Any], swing_height: float) -> None:
        self._clock, self._lift = clock, _LIFT_SHARE * swing_height * robot.scales.step
        motors = [robot.parts.motors[name] for name in robot.parts.names.driven]
        self._lags = self.LAG_SHARE * np.array([(m.kd + m.joint_damping) / m.kp for m in motors])
        moves = robot.foot_moves / robot.action_scale
        self._foot_moves = moves.reshape(-1, robot.joints)
        catch_seconds = _CATCH_SECONDS + _MORE_FOR_EACH_RADIAN_OF_SAG * np.abs(robot.sag).max()
        self._catch = catch_seconds[:, None] * moves[:, :3].sum(axis=0)
        is_in_leg = np.abs(moves).max(axis=1) > 1e-6
        share = self.LOAD_SHARE * is_in_leg.any(axis=0) / robot.action_scale
        self._sags, self._even_sag = share * self._sag_by_leg(robot, is_in_leg), share * robot.sag

    def _sag_by_leg(self, robot: Robot, is_in_leg: Array) -> Array:
        """[legs, joints]: what each leg's even share of the weight adds."""
        return is_in_leg * robot.sag

    def action(self, xp: Any, cycle: Array, hz: Array, wanted: Array, body: Body) -> Array:
        """`wanted` is [envs, 3]: the forward, sideways and turning speeds."""
        # An action takes effect a step later, and a servo's damping holds it back further.
        cycles = [cycle + n * CONTROL_STEP * hz for n in (1, 2)]
        soon, later = (self._pose(xp, each, wanted, body) for each in cycles)
        action = soon + self._lags * (later - soon) / CONTROL_STEP
        return xp.minimum(xp.maximum(action, -1.0), 1.0)

    def stride(self, xp: Any, cycle: Array, wanted: Array) -> Array:
        """[envs, joints]: the pose at that point of the clock's cycle, as an action."""
        now = gait.gait(xp, self._clock, cycle, wanted)
        return self._as_action(xp, now, self._sweep(xp, now, wanted))

    def _pose(self, xp: Any, cycle: Array, wanted: Array, body: Body) -> Array:
        too_fast = (body.planar_speeds - wanted) * wanted.any(axis=1, keepdims=True)
        return self.stride(xp, cycle, wanted) + too_fast @ self._catch

    def _sweep(self, xp: Any, now: gait.Gait, wanted: Array) -> Array:
        """[envs, legs, 3]: how far each foot is forward, to the left and turned."""
        down = 0.5 - now.phases / now.stance
        ahead = xp.where(now.swing == 0, down, -xp.cos(math.pi * now.swing) / 2)
        seconds_ahead = _STRIDE_SHARE * ahead * now.stance / now.hz[:, None]
        return seconds_ahead[..., None] * wanted[:, None]

    def _as_action(self, xp: Any, now: gait.Gait, places: Array) -> Array:
        is_down, lifts = now.swing == 0, self._lift * xp.sin(math.pi * now.swing)
        moves = xp.concatenate([places, lifts[..., None]], 2)
        # The stance's targets are for a weight that is spread over all the legs.
        loads = is_down / xp.maximum(is_down.mean(axis=1, keepdims=True), 0.5)
        more_sag = loads @ self._sags - self._even_sag
        return moves.reshape(len(places), -1) @ self._foot_moves + more_sag


class BipedScript(Script):
    """The standing leg keeps the trunk upright, and the swinging foot goes where it is falling.

    That is as in SIMBICON (Yin et al., 2007).
    """

    LOAD_SHARE, LAG_SHARE = 0.9, 0.8

    def __init__(self, robot: Robot, clock: Mapping[str, Any], swing_height: float) -> None:
        super().__init__(robot, clock, swing_height)
        self._leg_length, self._pace = robot.leg_length, robot.scales.pace
        spheres = shapes.posed(robot.model, robot.usual_pose).geom_xpos[robot.feet]
        self._footprints = spheres.mean(axis=1)[:, :2]

    def _sag_by_leg(self, robot: Robot, is_in_leg: Array) -> Array:
        """The hips also have to hold the trunk level over one leg."""
        return robot.sag_on_one_leg / 2

    def _pose(self, xp: Any, cycle: Array, wanted: Array, body: Body) -> Array:
        now = gait.gait(xp, self._clock, cycle, wanted)
        places, is_down = self._sweep(xp, now, wanted), (now.swing == 0)[..., None]
        lean = self._leg_length * body.gravity[:, :2]
        lean_speed = self._leg_length * xp.stack([body.gyro[:, 1], -body.gyro[:, 0]], 1)
        upright = -lean - _TILT_LEAD_SECONDS * self._pace * lean_speed

        left_behind = self._footprints + places[..., :2] - body.foot_places[..., :2]
        fallen_by = (left_behind * is_down).sum(axis=1) / xp.maximum(is_down.sum(axis=1), 1)
        too_fast = _BIPED_CATCH_SECONDS * self._pace * (body.planar_speeds - wanted)
        level = np.eye(2, 3)  # These two turn no foot.
        standing, swinging = upright @ level, (fallen_by + lean) @ level + too_fast
        shifts = xp.where(is_down, standing[:, None], swinging[:, None])
        return self._as_action(xp, now, places + shifts)
