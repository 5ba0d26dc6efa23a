"""Crouch through a countdown, jump once on the command, and stand again."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from onstage_envs.physics.task import Fields, Random
from onstage_envs.tasks.quadruped import rewards
from onstage_envs.tasks.quadruped.rewards import COMMON, SMOOTHNESS, Moment, by_name
from onstage_envs.tasks.quadruped.sensing.body import Body
from onstage_envs.tasks.quadruped.settings import CONTROL_STEP, JumpSettings
from onstage_envs.tasks.quadruped.task import Quadruped
from onstage_protos.data.spaces import Array

_EARLIEST, _LATEST = 50, 120
_COUNTDOWN_STEPS, _JUMP_STEPS, _MANOEUVRE_STEPS = 25, 25, 50
_CROUCH = 0.06
_CLEARANCE = 0.005
"""Feet must all be this far up for it to be in flight."""


def _counting(since: Array) -> Array:
    return (since >= -_COUNTDOWN_STEPS) & (since < 0)


class Leap(Moment):
    @cached_property
    def manoeuvring(self) -> Array:
        return (self.carry["since"] >= -_COUNTDOWN_STEPS) & (self.carry["since"] < _MANOEUVRE_STEPS)

    @cached_property
    def jumping(self) -> Array:
        """From the command until it lands. A second hop earns nothing."""
        return self.manoeuvring & (self.carry["since"] >= 0) & ~self.carry["landed"]

    @cached_property
    def flying(self) -> Array:
        return self.jumping & (self.body.foot_heights.min(axis=1) > _CLEARANCE * self.robot.size)

    @cached_property
    def apex(self) -> Array:
        """Only flight counts, and not a stretch of the legs."""
        above = self.xp.where(self.flying, self.body.height - self.stance.height, 0)
        return self.xp.maximum(self.carry["apex"], above)

    @cached_property
    def at_ease(self) -> Array:
        return ~(self.jumping | _counting(self.carry["since"]))


def apex(m: Leap) -> Array:
    """Comes to its scale for each metre."""
    return (m.apex - m.carry["apex"]) / (CONTROL_STEP * m.robot.size)


def flight(m: Leap) -> Array:
    return 1.0 * m.flying


def upward_speed(m: Leap) -> Array:
    pushing = m.jumping & (m.carry["since"] < _JUMP_STEPS)
    return m.xp.maximum(m.body.world_velocity[:, 2], 0) * pushing


def crouch(m: Leap) -> Array:
    """With its feet down. Otherwise it bounces through the countdown, for a higher jump."""
    depth, planted = m.wanted_height - _CROUCH * m.robot.size, m.body.contacts.mean(axis=1) ** 2
    return rewards.near_height(m, depth) * planted * _counting(m.carry["since"])


def height(m: Leap) -> Array:
    return rewards.height(m) * m.at_ease


def posture(m: Leap) -> Array:
    return m.at_ease / (1 + rewards.pose(m))


def _eased(term: Callable[[Moment], Array]) -> Callable[[Leap], Array]:
    return lambda m: term(m) * (1 - 0.75 * m.manoeuvring)


class Jump(Quadruped):
    TERMS = COMMON | by_name(apex, flight, upward_speed, crouch, height, posture)
    TERMS |= {name: _eased(term) for name, term in SMOOTHNESS.items()}
    MOMENT = Leap
    episode_length = 250

    def __init__(self, settings: JumpSettings) -> None:
        super().__init__(settings)
        self.view = self.view._replace(
            distance=1.4 * self.view.distance, height=0.3 * self.robot.size
        )

    def start(self, xp: Any, random: Random, body: Body) -> Fields:
        since = -xp.floor(random.uniform(_EARLIEST, _LATEST + 0.999, (body.count,)))
        never = xp.zeros(body.count, bool)
        flags = dict.fromkeys(("flew", "landed", "standing"), never)
        return {"since": since, "apex": xp.zeros(body.count), **flags}

    def advance(self, random: Random, m: Leap) -> tuple[Array, Fields]:
        carry = m.carry
        return m.fallen, {
            "since": carry["since"] + 1,
            "apex": m.apex,
            "flew": carry["flew"] | m.flying,
            "landed": carry["landed"] | (carry["flew"] & m.body.contacts.any(axis=1)),
            "standing": m.standing,
            "fell": m.fallen,
        }

    def shown(self, xp: Any, carry: Fields) -> Fields:
        since = carry["since"]
        after = xp.clip(since / _MANOEUVRE_STEPS, 0, 1)
        return {
            "countdown": _counting(since) * (1 + (since + 1) / _COUNTDOWN_STEPS),
            "jump_now": 1.0 * ((since >= 0) & (since < _JUMP_STEPS)),
            "jump_state": xp.stack([carry["apex"], 1.0 * carry["landed"], after], 1),
        }

    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields:
        success = carry["flew"] & carry["standing"] & ~fell
        return {"apex": carry["apex"], "success": success, "fall": fell}

    def controller(self) -> dict[str, Any]:
        steps = {"countdown_steps": _COUNTDOWN_STEPS, "jump_steps": _JUMP_STEPS}
        return super().controller() | steps
