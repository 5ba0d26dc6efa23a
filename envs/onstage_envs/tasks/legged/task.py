"""What the legged robots' tasks share: sensing, servos, and scaling rewards."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from onstage_envs.physics.task import Drive, Fields, Outcome, Random, Scene, Task, View
from onstage_envs.tasks.legged.controller import describe_controller
from onstage_envs.tasks.legged.model.randomization import vary
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.model.stances import Stance
from onstage_envs.tasks.legged.rewards import Terms, Transition
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.sensing.observer import Observer
from onstage_envs.tasks.legged.servos import Servos
from onstage_envs.tasks.legged.settings import CONTROL_STEP, LeggedSettings
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import Mirror


def pick(xp: Any, random: Random, rows: Array, count: int) -> Array:
    """Draws `count` of the rows, with replacement."""
    return xp.asarray(rows)[random.uniform(0, len(rows) - 1e-3, (count,)).astype(xp.int32)]


class LeggedTask(Task):
    """A subclass adds to the carry in `start`, and updates it in `advance`."""

    TERMS: ClassVar[Terms]
    TRANSITION: ClassVar[type[Transition]] = Transition
    TARGETS_FROM: ClassVar[str] = "stance"

    max_speed = 200.0
    fields = ("geom_xpos", "subtree_com", "cvel", "actuator_force")

    def __init__(self, settings: LeggedSettings) -> None:
        self.settings: Any = settings
        self.robot = robot = Robot(settings)
        self.model, self.stagger = robot.model, settings.stagger
        self.substeps, size = robot.substeps, robot.scales.size
        self.view = View(0.55 + 0.55 * size, 0.15 * size, azimuth=115, shadows=True)
        self._drawn: Any = None
        sensed, known = settings.policy_sees, settings.critic_entries()
        self.observers = {
            "policy": Observer(robot, sensed, settings.noise, known if settings.privileged else ())
        }
        if known and not settings.privileged:
            self.observers["critic"] = Observer(robot, known)
        self._actions = Observer(robot, ["last_action"])
        self._servos = Servos(robot, settings)
        self._terms = [name for name, scale in settings.rewards.items() if scale]
        self._scales = CONTROL_STEP * np.array([settings.rewards[name] for name in self._terms])

    @abstractmethod
    def start(self, xp: Any, random: Random, body: Body) -> Fields: ...

    @abstractmethod
    def advance(self, random: Random, step: Any) -> tuple[Array, Fields]:
        """Returns which episodes terminate at this step, and the changes to the carry."""

    @abstractmethod
    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields: ...

    def task_observations(self, xp: Any, carry: Fields, body: Body) -> Fields:
        """The values of the observations that only this task has."""
        return {}

    def cuts_short(self, xp: Any, carry: Fields) -> Array:
        """Which episodes are truncated at this step."""
        return False

    def stance(self, xp: Any, carry: Fields) -> Stance:
        return self.robot.stances.at(xp, self.robot.stances.heights)

    def prepare(self, seed: int, count: int) -> Scene:
        return Scene(vary(self.robot, self.settings.randomize, seed, count), {})

    def spawn(
        self, xp: Any, random: Random, envs: Array, shared: Fields, last: Fields
    ) -> tuple[Array, Array]:
        count = len(envs)
        return pick(xp, random, self.robot.stances.settled, count), xp.zeros((count, self.model.nv))

    def holding(self, qpos: Array) -> Array:
        return qpos[:, self.robot.qpos]

    def sense(self, xp: Any, data: Fields) -> Body:
        return Body(xp, self.robot, data)

    def begin(self, xp: Any, random: Random, body: Body) -> Fields:
        zeros = xp.zeros(body.count)
        carry = {
            "age": zeros,
            "fell": zeros > 0,
            "earned": xp.zeros((body.count, len(self._terms))),
        }
        carry |= {"toggle_peak": body.toggle, "torques": body.torques}
        carry |= dict.fromkeys(("angles", "last_angles", "angles_before"), body.angles)
        return carry | self._servos.begin(xp, random, body.angles) | self.start(xp, random, body)

    def act(self, xp: Any, random: Random, carry: Fields, action: Array) -> Drive:
        action = xp.minimum(xp.maximum(action, -1.0), 1.0)
        if self.settings.symmetry:
            action = self._actions.mirror_odd_envs(xp, action)
        if self.TARGETS_FROM == "stance":
            origin = self.stance(xp, carry).targets
        else:
            origin = carry["angles"] + carry.get("encoder", 0)
        control, changes = self._servos.drive(xp, carry, action, origin)
        return Drive(action, control, None, carry | changes)

    def judge(self, xp: Any, random: Random, carry: Fields, body: Body, action: Array) -> Outcome:
        stance, settings = self.stance(xp, carry), self.settings
        step = self.TRANSITION(xp, self.robot, settings, body, carry, action, stance)
        earned = xp.stack([self.TERMS[name](step) for name in self._terms], 1) * self._scales
        ended, changes = self.advance(random, step)
        if settings.max_toggle_deg:
            ended = ended | (body.toggle > math.radians(settings.max_toggle_deg))
        changes |= {
            "age": carry["age"] + 1,
            "earned": carry["earned"] + earned,
            "toggle_peak": xp.maximum(carry["toggle_peak"], body.toggle),
            "angles": body.angles,
            "last_angles": carry["angles"],
            "angles_before": carry["last_angles"],
            "torques": body.torques,
            "last_action": action,
            "action_before": carry["last_action"],
        }
        carry = carry | changes
        return Outcome(earned.sum(axis=1), ended, carry, self.cuts_short(xp, carry))

    def observe(self, xp: Any, random: Random, carry: Fields, body: Body) -> Observations:
        values = carry | self.task_observations(xp, carry, body)
        values |= {
            "gyro": body.gyro,
            "gravity": body.gravity,
            "angles": body.angles - self.robot.home + carry.get("encoder", 0),
            "speeds": body.speeds,
            "angle_changes": body.angles - carry["angles_before"],
            "base_velocity": body.velocity,
            "base_height": body.height,
            "foot_contacts": body.contacts,
            "foot_heights": body.foot_heights,
            "torques": body.torques,
        }
        if "height_scan" in self.settings.critic_entries():
            values["height_scan"] = body.footing.scan
        if "height_map" in (*self.settings.policy_sees, *self.settings.critic_sees):
            values["height_map"] = body.footing.height_map
        obs = {group: observer(xp, random, values) for group, observer in self.observers.items()}
        if self.settings.symmetry:
            return {group: self.observers[group].mirror_odd_envs(xp, x) for group, x in obs.items()}
        return obs

    def figures(self, xp: Any, carry: Fields, diverged: Array) -> Fields:
        metrics = {f"reward_{name}": carry["earned"][:, i] for i, name in enumerate(self._terms)}
        if len(self.robot.toggles):
            metrics["toggle_peak_deg"] = xp.degrees(carry["toggle_peak"])
        return metrics | self.results(xp, carry, carry["fell"] | diverged)

    def filmed(self, carry: Fields) -> Any:
        self._drawn = self._drawn or self.robot.model_to_draw()
        return self._drawn

    def action_bounds(self) -> tuple[Any, Any]:
        return [-1.0] * self.robot.joints, [1.0] * self.robot.joints

    def controller(self) -> dict[str, Any]:
        observer = self.observers["policy"]
        return describe_controller(self.robot, self.settings, observer, self.TARGETS_FROM)

    def mirrors(self) -> dict[str, Mirror]:
        if not self.robot.is_symmetric:
            return {}
        observers = self.observers | {"action": self._actions}
        return {name: each.mirror for name, each in observers.items()}
