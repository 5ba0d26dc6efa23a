"""Follow a joystick, through pushes, with a gait fit for hardware."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from onstage_envs.physics.task import Drive, Fields, Random
from onstage_envs.tasks.legged.controller import rounded
from onstage_envs.tasks.legged.defaults import PUSH
from onstage_envs.tasks.legged.joystick import gait
from onstage_envs.tasks.legged.joystick.commands import Commands
from onstage_envs.tasks.legged.joystick.odometry import Odometry
from onstage_envs.tasks.legged.joystick.script import BipedScript, Script
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.model.stances import Stance
from onstage_envs.tasks.legged.rewards import COMMON, Transition, by_name, has_fallen, squares
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.sensing.footing import MAP
from onstage_envs.tasks.legged.settings import CONTROL_STEP, GRACE_SECONDS, JoystickSettings
from onstage_envs.tasks.legged.task import LeggedTask
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import TRAINED_WITH

_SHORTEST_SWING = 0.1
_RELATIVE_FLOORS = np.array([0.3, 0.4])
_GRACE_STEPS = round(GRACE_SECONDS / CONTROL_STEP)
_PROGRESS_SECONDS = 1.0
_MAX_STALL_END_CHANCE = 0.02
_SMOOTH_GATE = 0.15
_FREE_PITCH = math.sin(math.radians(2))


def _clock_of(robot: Robot) -> dict[str, Any]:
    scales = robot.scales
    return gait.make_clock(robot.legs, scales.gait, scales.slow_walk, scales.mark_time)


class JoystickTransition(Transition):
    @cached_property
    def gait(self) -> gait.Gait:
        return gait.gait(self.xp, _clock_of(self.robot), self.carry["clock"], self.carry["command"])

    def _magnitudes(self, speeds: Array) -> Array:
        xp = self.xp
        return xp.stack([xp.hypot(speeds[:, 0], speeds[:, 1]), xp.abs(speeds[:, 2])], 1)

    @cached_property
    def errors(self) -> Array:
        """[envs, 2]: in velocity, and in yaw rate."""
        return self._magnitudes(self.body.planar_speeds - self.carry["command"][:, :3])

    @cached_property
    def tracking(self) -> Array:
        """[envs, 2], from 0 to 1."""
        xp, settings, errors = self.xp, self.settings, self.errors
        if settings.tracking_relative:
            errors = errors / xp.maximum(self._magnitudes(self.carry["command"]), _RELATIVE_FLOORS)
        else:
            errors = errors / np.array([self.scales.command, 1])
        exponent = -errors * errors / np.array(settings.tracking_width)
        tracking = xp.exp(exponent)
        if far := settings.tracking_far_weight:
            tracking = (1 - far) * tracking + far * xp.exp(exponent / 10)
        return tracking * tracking[:, ::-1] if settings.tracking_product else tracking

    @cached_property
    def gate(self) -> Array:
        """The share of the gait rewards that is paid."""
        gate = self.tracking.min(axis=1) if self.settings.shaping_tracking_gate else 1.0
        if self.settings.terrain_gate:
            return gate * (_SMOOTH_GATE + (1 - _SMOOTH_GATE) * self.body.footing.roughness)
        return gate

    @cached_property
    def fallen(self) -> Array:
        fallen = has_fallen(self.body, self.settings, self.robot)
        return fallen | self.body.footing.base_touches if self.settings.on_base_contact else fallen


def velocity_tracking(step: JoystickTransition) -> Array:
    return step.tracking[:, 0]


def yaw_tracking(step: JoystickTransition) -> Array:
    return step.tracking[:, 1]


def velocity_error(step: JoystickTransition) -> Array:
    """Tracking is flat both near the command and far from it. This pulls evenly everywhere."""
    return step.errors[:, 0] / step.scales.command


def yaw_error(step: JoystickTransition) -> Array:
    return step.errors[:, 1]


def air_time(step: JoystickTransition) -> Array:
    """Paid when a foot lands, for the time by which its swing exceeded the shortest swing."""
    air = step.carry["air_time"]
    paid = step.xp.minimum(air, step.settings.air_time_cap or math.inf) - _SHORTEST_SWING
    return (paid * (step.body.contacts & (air > 0))).sum(axis=1) * step.gait.stepping * step.gate


def swing_phase(step: JoystickTransition) -> Array:
    heights = step.body.foot_heights / (step.settings.swing_height * step.scales.step)
    return step.xp.exp(-squares(heights - step.xp.sin(math.pi * step.gait.swing))) * step.gate


def contact_match(step: JoystickTransition) -> Array:
    return (step.body.contacts == (step.gait.swing == 0)).sum(axis=1) / step.robot.legs * step.gate


def stand_still(step: JoystickTransition) -> Array:
    away = step.xp.abs(step.body.angles - step.wanted_angles) + 0.1 * step.xp.abs(step.body.speeds)
    return away.sum(axis=1) * ~step.gait.stepping


def stand_feet_down(step: JoystickTransition) -> Array:
    """The number of feet in the air while the command is to stand."""
    return (~step.body.contacts).sum(axis=1) * ~step.gait.stepping


def flat_pitch(step: JoystickTransition) -> Array:
    """The sine of the nose-down pitch beyond a tolerance, weighted by how smooth the ground is."""
    return step.xp.maximum(step.body.gravity[:, 0] - _FREE_PITCH, 0) * (
        1 - step.body.footing.roughness
    )


class Joystick(LeggedTask):
    TERMS = COMMON | by_name(
        *(velocity_tracking, yaw_tracking, velocity_error, yaw_error),
        *(air_time, swing_phase, contact_match, stand_still, stand_feet_down, flat_pitch),
    )
    TRANSITION = JoystickTransition

    def __init__(self, settings: JoystickSettings) -> None:
        super().__init__(settings)
        self.commands = Commands(settings, self.robot)
        scales = self.robot.scales
        self.clock = _clock_of(self.robot)
        # At a sudden change of stance, stiff servos would throw the robot into the air.
        low, high = self.robot.stances.span
        self._height_speed = (high - low) / max(settings.height_seconds, CONTROL_STEP)
        script = BipedScript if self.robot.legs == 2 else Script
        self.script = script(self.robot, self.clock, settings.swing_height)
        is_seen = "odometry" in (*settings.policy_sees, *settings.critic_sees)
        self._odometry = Odometry(self.robot, settings.noise) if is_seen else None
        self.push = PUSH * scales.command if settings.push is None else settings.push

    def stance(self, xp: Any, carry: Fields) -> Stance:
        return self.robot.stances.at(xp, carry["command"][:, 3])

    def draw_commands(self, xp: Any, random: Random, count: int) -> Array:
        return self.commands.draw(xp, random, count)

    def first_height(self, xp: Any, body: Body, drawn: Array) -> Array:
        """The first commanded height, which is that of the stance that the robot spawned in."""
        return xp.interp(body.height, self.robot.stances.settled[:, 2], self.robot.stances.heights)

    def start(self, xp: Any, random: Random, body: Body) -> Fields:
        command = self.draw_commands(xp, random, body.count)
        height = self.first_height(xp, body, command[:, 3])
        return {
            "command": xp.concatenate([command[:, :3], height[:, None]], 1),
            "asked_height": height,
            "clock": random.uniform(0, 1, (body.count,)),
            "air_time": xp.zeros((body.count, self.robot.legs)),
            "errors": xp.zeros((body.count, 2)),
            "progress": xp.ones(body.count),
            **(self._odometry.begin(xp, body) if self._odometry else {}),
        }

    def act(self, xp: Any, random: Random, carry: Fields, action: Array) -> Drive:
        settings, age = self.settings, carry["age"]
        speed = self.push * ((age % settings.push_every == 0) & (age > 0))
        angle = random.uniform(0, 2 * math.pi, age.shape)
        push = xp.stack([speed * xp.cos(angle), speed * xp.sin(angle)], 1)
        return super().act(xp, random, carry, action)._replace(push=push)

    def advance(self, random: Random, step: JoystickTransition) -> tuple[Array, Fields]:
        xp, carry, settings = step.xp, step.carry, self.settings
        command_age = (carry["age"] + 1) % settings.command_every
        changes = self._next_command(xp, random, carry, command_age == 0) | {
            "clock": (carry["clock"] + step.gait.hz * CONTROL_STEP) % 1,
            "air_time": (carry["air_time"] + CONTROL_STEP) * ~step.body.contacts,
            "errors": carry["errors"] + step.errors,
            "fell": step.fallen,
        }
        if self._odometry:
            now = gait.gait(xp, self.clock, changes["clock"], changes["command"])
            sines = gait.observe(xp, now)[:, : self.robot.legs]
            changes |= self._odometry.advance(xp, random, carry | changes, step.body, sines)
        if not settings.no_progress:
            return changes["fell"], changes
        # Progress is the speed along the command, as a share of the commanded speed.
        command = carry["command"][:, :3]
        weighted = command * np.array([1, 1, self.clock["turn_radius"] ** 2])
        achieved = (weighted * step.body.planar_speeds).sum(axis=1)
        commanded = (weighted * command).sum(axis=1)
        share = xp.clip(achieved / xp.maximum(commanded, 1e-6), -1, 2)
        share = xp.where(commanded > 0, share, 1)
        smoothed = (
            carry["progress"] + (share - carry["progress"]) * CONTROL_STEP / _PROGRESS_SECONDS
        )
        # Below half of the commanded speed, each step has a chance of ending the episode.
        chance = (
            _MAX_STALL_END_CHANCE * xp.clip(1 - 2 * smoothed, 0, 1) * (command_age > _GRACE_STEPS)
        )
        stalled = random.uniform(0, 1, chance.shape) < chance
        return changes["fell"] | stalled, changes | {"progress": smoothed}

    def _next_command(self, xp: Any, random: Random, carry: Fields, is_due: Array) -> Fields:
        fresh, command = self.draw_commands(xp, random, len(is_due)), carry["command"]
        speeds = xp.where(is_due[:, None], fresh[:, :3], command[:, :3])
        asked = xp.where(is_due, fresh[:, 3], carry["asked_height"])
        most = self._height_speed * CONTROL_STEP
        height = xp.minimum(xp.maximum(asked, command[:, 3] - most), command[:, 3] + most)
        return {"command": xp.concatenate([speeds, height[:, None]], 1), "asked_height": asked}

    def task_observations(self, xp: Any, carry: Fields, body: Body) -> Fields:
        now = gait.gait(xp, self.clock, carry["clock"], carry["command"])
        values = {"gait_phase": gait.observe(xp, now)}
        if "scripted_action" in self.settings.critic_entries():
            wanted = carry["command"][:, :3]
            values["scripted_action"] = self.script.action(xp, carry["clock"], now.hz, wanted, body)
        return values

    def script_at(self) -> int | None:
        seen = self.observers.get("critic", self.observers["policy"])
        if "scripted_action" not in seen.names:
            return None
        return sum(seen.sizes[: seen.names.index("scripted_action")])

    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields:
        errors = carry["errors"] / xp.where(carry["age"] > 0, carry["age"], xp.nan)[:, None]
        return {"velocity_error": errors[:, 0], "yaw_error": errors[:, 1], "fall": fell}

    def controller(self) -> dict[str, Any]:
        controller = super().controller() | {"gait_clock": self.clock}
        ranges = {name: rounded(span) for name, span in self.commands.ranges().items()}
        controller[TRAINED_WITH] |= ranges | {"push": rounded(self.push)}
        controller[TRAINED_WITH]["height_speed"] = rounded(self._height_speed)
        if "height_map" in self.observers["policy"].names:
            controller["height_map_points"] = rounded(self.robot.scales.length * MAP)
        if self._odometry:
            controller["odometry"] = self._odometry.describe()
        return controller
