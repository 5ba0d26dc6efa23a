"""The reward terms that any task can use. Each is a rate, to be scaled by `env.rewards`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onstage_envs.physics.task import Fields
from onstage_envs.tasks.quadruped.model.robot import Robot
from onstage_envs.tasks.quadruped.model.stances import Stance
from onstage_envs.tasks.quadruped.sensing.body import Body
from onstage_envs.tasks.quadruped.settings import CONTROL_STEP, QuadrupedSettings
from onstage_protos.data.spaces import Array

UPRIGHT = math.cos(math.radians(15))
_HEIGHT_TOLERANCE = 0.02


def has_fallen(body: Body, settings: QuadrupedSettings, robot: Robot) -> Array:
    tilted = body.upright < math.cos(math.radians(settings.fall_tilt_deg))
    return tilted | (body.height < robot.fall_height)


@dataclass
class Moment:
    """The end of a step. `carry` is from before it, but for the servos' targets."""

    xp: Any
    robot: Robot
    settings: Any
    body: Body
    carry: Fields
    action: Array
    stance: Stance

    @property
    def wanted_height(self) -> Array:
        return self.stance.real_height if self.settings.real_pose_ref else self.stance.height

    @property
    def wanted_angles(self) -> Array:
        return self.stance.real_angles if self.settings.real_pose_ref else self.stance.targets

    @cached_property
    def fallen(self) -> Array:
        return has_fallen(self.body, self.settings, self.robot)

    @cached_property
    def standing(self) -> Array:
        near = abs(self.body.height - self.wanted_height) < _HEIGHT_TOLERANCE * self.robot.size
        return (self.body.upright > UPRIGHT) & near


Terms = dict[str, Callable[[Any], Array]]


def squares(x: Array) -> Array:
    return (x * x).sum(axis=1)


def near_height(m: Moment, wanted: Array) -> Array:
    return m.xp.exp(-(((m.body.height - wanted) / m.robot.size) ** 2) / 0.001)


def height(m: Moment) -> Array:
    return near_height(m, m.wanted_height)


def pose(m: Moment) -> Array:
    return squares(m.body.angles - m.wanted_angles)


def tilt(m: Moment) -> Array:
    """The square of its sine, outside the cone in which it is free."""
    sine = m.xp.sqrt(squares(m.body.gravity[:, :2]))
    return m.xp.maximum(sine - math.sin(math.radians(m.settings.orientation_tol_deg)), 0) ** 2


def vertical_speed(m: Moment) -> Array:
    return m.body.world_velocity[:, 2] ** 2


def roll_pitch_rate(m: Moment) -> Array:
    return squares(m.body.gyro[:, :2])


def drift(m: Moment) -> Array:
    return squares(m.body.world_velocity[:, :2])


def yaw_rate(m: Moment) -> Array:
    return m.body.gyro[:, 2] ** 2


def torque(m: Moment) -> Array:
    return squares(m.body.torques)


def torque_rate(m: Moment) -> Array:
    return squares(m.body.torques - m.carry["torques"])


def torque_limit(m: Moment) -> Array:
    return m.xp.maximum(m.xp.abs(m.body.torques) - 0.85 * m.robot.max_torque, 0).sum(axis=1)


def energy(m: Moment) -> Array:
    return m.xp.abs(m.body.torques * m.body.speeds).sum(axis=1)


def action_rate(m: Moment) -> Array:
    return squares(m.action - m.carry["last_action"])


def action_acceleration(m: Moment) -> Array:
    return squares(m.action - 2 * m.carry["last_action"] + m.carry["action_before"])


def joint_speed(m: Moment) -> Array:
    return squares(m.body.speeds)


def joint_limits(m: Moment) -> Array:
    """How far the joints are into the last 0.1 rad of their travel."""
    room = m.xp.minimum(m.body.angles - m.robot.low, m.robot.high - m.body.angles)
    return m.xp.maximum(0.1 - room, 0).sum(axis=1)


def slip(m: Moment) -> Array:
    return (m.body.slip_squared * m.body.contacts).sum(axis=1)


def feet_landing(m: Moment) -> Array:
    """The square of the feet's downward speeds, in their last 3 cm."""
    landing = (m.body.foot_heights < 0.03 * m.robot.size) & ~m.body.contacts
    return squares(m.xp.minimum(m.body.foot_velocities[..., 2], 0) * landing)


def toggle_flat(m: Moment) -> Array:
    """For each linkage, 0 up to 90 degrees, and 1 at 180."""
    return m.xp.maximum(m.body.toggles / (math.pi / 2) - 1, 0).sum(axis=1)


def fall(m: Moment) -> Array:
    """Comes to its whole scale in the one step."""
    return m.fallen / CONTROL_STEP


def by_name(*functions: Callable[[Any], Array]) -> Terms:
    return {function.__name__: function for function in functions}


SMOOTHNESS = by_name(torque, torque_rate, energy, action_rate, action_acceleration)
COMMON = SMOOTHNESS | by_name(
    *(height, pose, tilt, vertical_speed, roll_pitch_rate, drift, yaw_rate, fall),
    *(torque_limit, joint_speed, joint_limits, slip, feet_landing, toggle_flat),
)
