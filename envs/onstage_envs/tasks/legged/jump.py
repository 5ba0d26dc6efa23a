"""Crouch through a countdown, jump once on the command, and stand again."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from onstage_envs.physics.task import Fields, Random
from onstage_envs.tasks.legged import rewards
from onstage_envs.tasks.legged.rewards import COMMON, SMOOTHNESS, Transition, by_name
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.settings import CONTROL_STEP, JumpSettings
from onstage_envs.tasks.legged.task import LeggedTask
from onstage_protos.data.spaces import Array

_EARLIEST, _LATEST = 50, 120
"""The range of the step at which the jump is commanded."""
_COUNTDOWN_STEPS, _JUMP_STEPS, _MANOEUVRE_STEPS = 25, 25, 50
_CROUCH = 0.06
_CLEARANCE = 0.005
"""The robot is in flight when all its feet are this high."""


def _in_countdown(since: Array) -> Array:
    """`since` is the number of steps since the jump command, and is negative before it."""
    return (since >= -_COUNTDOWN_STEPS) & (since < 0)


class JumpTransition(Transition):
    @cached_property
    def manoeuvring(self) -> Array:
        return (self.carry["since"] >= -_COUNTDOWN_STEPS) & (self.carry["since"] < _MANOEUVRE_STEPS)

    @cached_property
    def jumping(self) -> Array:
        """From the command until it lands. A second hop earns nothing."""
        return self.manoeuvring & (self.carry["since"] >= 0) & ~self.carry["landed"]

    @cached_property
    def flying(self) -> Array:
        return self.jumping & (self.body.foot_heights.min(axis=1) > _CLEARANCE * self.scales.step)

    @cached_property
    def apex(self) -> Array:
        """The greatest height above the stance so far. Only flight counts, not stretched legs."""
        above = self.xp.where(self.flying, self.body.height - self.stance.height, 0)
        return self.xp.maximum(self.carry["apex"], above)

    @cached_property
    def at_ease(self) -> Array:
        return ~(self.jumping | _in_countdown(self.carry["since"]))


def apex(step: JumpTransition) -> Array:
    """The gain in apex. Over a jump it sums to this term's scale for each metre."""
    return (step.apex - step.carry["apex"]) / (CONTROL_STEP * step.scales.step)


def flight(step: JumpTransition) -> Array:
    return 1.0 * step.flying


def upward_speed(step: JumpTransition) -> Array:
    pushing = step.jumping & (step.carry["since"] < _JUMP_STEPS)
    return step.xp.maximum(step.body.world_velocity[:, 2], 0) * pushing / step.scales.pace


def crouch(step: JumpTransition) -> Array:
    """Paid only with the feet down. Otherwise the robot bounces to get a higher jump."""
    crouched_height = step.wanted_height - _CROUCH * step.scales.step
    planted = step.body.contacts.mean(axis=1) ** 2
    return rewards.near_height(step, crouched_height) * planted * _in_countdown(step.carry["since"])


def height(step: JumpTransition) -> Array:
    return rewards.height(step) * step.at_ease


def posture(step: JumpTransition) -> Array:
    return step.at_ease / (1 + rewards.pose(step))


def _relaxed_during_jump(term: Callable[[Transition], Array]) -> Callable[[JumpTransition], Array]:
    return lambda step: term(step) * (1 - 0.75 * step.manoeuvring)


class Jump(LeggedTask):
    TERMS = COMMON | by_name(apex, flight, upward_speed, crouch, height, posture)
    TERMS |= {name: _relaxed_during_jump(term) for name, term in SMOOTHNESS.items()}
    TRANSITION = JumpTransition
    episode_length = 250

    def __init__(self, settings: JumpSettings) -> None:
        super().__init__(settings)
        self.view = self.view._replace(
            distance=1.4 * self.view.distance, height=0.3 * self.robot.scales.step
        )

    def start(self, xp: Any, random: Random, body: Body) -> Fields:
        since = -xp.floor(random.uniform(_EARLIEST, _LATEST + 0.999, (body.count,)))
        never = xp.zeros(body.count, bool)
        flags = dict.fromkeys(("flew", "landed", "standing"), never)
        return {"since": since, "apex": xp.zeros(body.count), **flags}

    def advance(self, random: Random, step: JumpTransition) -> tuple[Array, Fields]:
        carry = step.carry
        return step.fallen, {
            "since": carry["since"] + 1,
            "apex": step.apex,
            "flew": carry["flew"] | step.flying,
            "landed": carry["landed"] | (carry["flew"] & step.body.contacts.any(axis=1)),
            "standing": step.standing,
            "fell": step.fallen,
        }

    def task_observations(self, xp: Any, carry: Fields, body: Body) -> Fields:
        since = carry["since"]
        after = xp.clip(since / _MANOEUVRE_STEPS, 0, 1)
        return {
            "countdown": _in_countdown(since) * (1 + (since + 1) / _COUNTDOWN_STEPS),
            "jump_now": 1.0 * ((since >= 0) & (since < _JUMP_STEPS)),
            "jump_state": xp.stack([carry["apex"], 1.0 * carry["landed"], after], 1),
        }

    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields:
        success = carry["flew"] & carry["standing"] & ~fell
        return {"apex": carry["apex"], "success": success, "fall": fell}

    def controller(self) -> dict[str, Any]:
        steps = {"countdown_steps": _COUNTDOWN_STEPS, "jump_steps": _JUMP_STEPS}
        return super().controller() | steps
