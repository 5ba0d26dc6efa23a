"""The reward terms that any task can use. Each is a rate, to be scaled by `env.rewards`.

Lengths, speeds and torques are divided by the robot's own scales, so that one table suits all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onstage_envs.physics.task import Fields
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.model.scales import Scales
from onstage_envs.tasks.legged.model.stances import Stance
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.settings import CONTROL_STEP, LeggedSettings
from onstage_protos.data.spaces import Array

UPRIGHT = math.cos(math.radians(15))
_HEIGHT_TOLERANCE = 0.02


def has_fallen(body: Body, settings: LeggedSettings, robot: Robot) -> Array:
    tilted = body.upright < math.cos(math.radians(settings.fall_tilt_deg))
    return tilted | (body.height < robot.fall_height)


@dataclass
class Transition:
    """What a reward term can read about one step.

    `body` is the state after the step. `carry` is from before it, except for the servos' targets.
    """

    xp: Any
    robot: Robot
    settings: Any
    body: Body
    carry: Fields
    action: Array
    stance: Stance

    @property
    def scales(self) -> Scales:
        return self.robot.scales

    @property
    def wanted_height(self) -> Array:
        return self.stance.real_height if self.settings.real_pose_ref else self.stance.height

    @property
    def wanted_angles(self) -> Array:
        return self.stance.real_angles if self.settings.real_pose_ref else self.stance.angles

    @cached_property
    def fallen(self) -> Array:
        return has_fallen(self.body, self.settings, self.robot)

    @cached_property
    def standing(self) -> Array:
        near = abs(self.body.height - self.wanted_height) < _HEIGHT_TOLERANCE * self.scales.step
        return (self.body.upright > UPRIGHT) & near


Terms = dict[str, Callable[[Any], Array]]


def squares(x: Array) -> Array:
    return (x * x).sum(axis=1)


def near_height(step: Transition, wanted: Array) -> Array:
    return step.xp.exp(-(((step.body.height - wanted) / step.scales.step) ** 2) / 0.001)


def height(step: Transition) -> Array:
    return near_height(step, step.wanted_height)


def pose(step: Transition) -> Array:
    return squares(step.body.angles - step.wanted_angles)


def tilt(step: Transition) -> Array:
    """The squared sine of the tilt, beyond `env.orientation_tol_deg`."""
    sine = step.xp.sqrt(squares(step.body.gravity[:, :2]))
    return step.xp.maximum(sine - math.sin(math.radians(step.settings.orientation_tol_deg)), 0) ** 2


def vertical_speed(step: Transition) -> Array:
    return (step.body.world_velocity[:, 2] / step.scales.pace) ** 2


def roll_pitch_rate(step: Transition) -> Array:
    return squares(step.body.gyro[:, :2]) * step.scales.pace**2


def drift(step: Transition) -> Array:
    return squares(step.body.world_velocity[:, :2]) / step.scales.pace**2


def yaw_rate(step: Transition) -> Array:
    return (step.body.gyro[:, 2] * step.scales.pace) ** 2


def torque(step: Transition) -> Array:
    return squares(step.body.torques) / step.scales.torque**2


def torque_rate(step: Transition) -> Array:
    return squares(step.body.torques - step.carry["torques"]) / step.scales.torque**2


def torque_limit(step: Transition) -> Array:
    excess = step.xp.maximum(step.xp.abs(step.body.torques) - 0.85 * step.robot.max_torque, 0)
    return excess.sum(axis=1) / step.scales.torque


def energy(step: Transition) -> Array:
    power = step.xp.abs(step.body.torques * step.body.speeds).sum(axis=1)
    return power * step.scales.pace / step.scales.torque


def action_rate(step: Transition) -> Array:
    return squares(step.action - step.carry["last_action"])


def action_acceleration(step: Transition) -> Array:
    return squares(step.action - 2 * step.carry["last_action"] + step.carry["action_before"])


def joint_speed(step: Transition) -> Array:
    return squares(step.body.speeds) * step.scales.pace**2


def joint_limits(step: Transition) -> Array:
    """How far the joints are into the last 0.1 rad of their travel."""
    room = step.xp.minimum(step.body.angles - step.robot.low, step.robot.high - step.body.angles)
    return step.xp.maximum(0.1 - room, 0).sum(axis=1)


def slip(step: Transition) -> Array:
    return (step.body.slip_squared * step.body.contacts).sum(axis=1) / step.scales.pace**2


def feet_landing(step: Transition) -> Array:
    """The squared downward speed of the feet that are within 3 cm of landing."""
    landing = (step.body.foot_heights < 0.03 * step.scales.step) & ~step.body.contacts
    return squares(
        step.xp.minimum(step.body.foot_velocities[..., 2], 0) * landing / step.scales.pace
    )


def toggle_flat(step: Transition) -> Array:
    """For each linkage, 0 up to 90 degrees, and 1 at 180."""
    return step.xp.maximum(step.body.toggles / (math.pi / 2) - 1, 0).sum(axis=1)


def alive(step: Transition) -> Array:
    return ~step.fallen


def fall(step: Transition) -> Array:
    """Divided by the step's duration, so that a fall costs exactly this term's scale."""
    return step.fallen / CONTROL_STEP


def by_name(*functions: Callable[[Any], Array]) -> Terms:
    return {function.__name__: function for function in functions}


SMOOTHNESS = by_name(torque, torque_rate, energy, action_rate, action_acceleration)
COMMON = SMOOTHNESS | by_name(
    *(height, pose, tilt, vertical_speed, roll_pitch_rate, drift, yaw_rate, alive, fall),
    *(torque_limit, joint_speed, joint_limits, slip, feet_landing, toggle_flat),
)
