"""The task of getting up after a fall, and standing still."""

import contextlib
from typing import Any

import numpy as np
from mujoco.batch import Batch, SimulationError

from onstage_envs.physics.task import Fields, Random, Scene
from onstage_envs.tasks.legged import rewards
from onstage_envs.tasks.legged.rewards import COMMON, Transition, by_name, squares
from onstage_envs.tasks.legged.sensing.body import Body
from onstage_envs.tasks.legged.settings import CONTROL_STEP, GetupSettings
from onstage_envs.tasks.legged.task import LeggedTask, pick
from onstage_protos.data.episode_metrics import NO_ATTEMPT
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.processes import available_cores

_DROP_HEIGHT, _SETTLE_SECONDS = 0.35, 0.7
_TARGET_SPREAD = 1.1
"""The range of servo targets during a drop, in radians. More could push a linkage over centre."""
_DROPS_PER_ENV, _MAX_DROPS = 8, 8192
_LAST_SECOND = round(1 / CONTROL_STEP)


def upright(step: Transition) -> Array:
    """0 on its back and 1 upright, with a gradient at every angle."""
    return 1 - step.xp.arccos(step.xp.clip(step.body.upright, -1, 1)) / np.pi


def height(step: Transition) -> Array:
    """Paid only when level and on its feet, or the robot learns to prop itself on its nose."""
    return (
        rewards.height(step)
        * (step.body.upright > rewards.UPRIGHT)
        * step.body.contacts.mean(axis=1)
    )


def rise(step: Transition) -> Array:
    """Leads from lying on its side to where `height` begins to pay."""
    level = step.xp.maximum(step.body.upright, 0) ** 2
    return level * step.xp.minimum(step.body.height / step.wanted_height, 1)


def posture(step: Transition) -> Array:
    """Closeness to the stance, with a gradient however far away the legs are."""
    return (step.body.upright > 0.7) * step.xp.exp(-step.xp.sqrt(rewards.pose(step)) / 3)


def stillness(step: Transition) -> Array:
    return step.standing * step.xp.exp(-0.05 * squares(step.body.speeds))


class Getup(LeggedTask):
    TERMS = COMMON | by_name(upright, rise, height, posture, stillness)
    TARGETS_FROM = "angles"
    episode_length = 300

    def __init__(self, settings: GetupSettings) -> None:
        super().__init__(settings)
        if not self.model.geom_conaffinity[self.model.geom_bodyid == 1].any():
            raise InputError(
                f"the base of {settings.robot} has no geom that collides, so it can't lie on the "
                "floor. Set env.robot to a model that has collision geoms for the whole body"
            )

    def prepare(self, seed: int, count: int) -> Scene:
        """Simulates all drops in advance. On a GPU, all envs would wait while one settled."""
        robot = self.robot
        drops = min(_DROPS_PER_ENV * count, _MAX_DROPS)
        random = np.random.default_rng([seed, 0])
        batch = Batch(self.model, drops, available_cores())
        quaternions = random.standard_normal((drops, 4))
        batch.qpos = robot.stances.settled[0]
        batch.qpos[:, 2] = _DROP_HEIGHT * robot.scales.step
        batch.qpos[:, 3:7] = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
        offsets = random.uniform(-_TARGET_SPREAD, _TARGET_SPREAD, (drops, robot.joints))
        batch.ctrl = np.clip(robot.stances.targets[0] + offsets, robot.low, robot.high)
        with contextlib.suppress(SimulationError):  # A failed drop finishes in its episode.
            batch.step(nstep=round(_SETTLE_SECONDS / self.model.opt.timestep))
        return super().prepare(seed, count)._replace(shared={"fallen": batch.qpos.copy()})

    def spawn(
        self, xp: Any, random: Random, envs: Array, shared: Fields, last: Fields
    ) -> tuple[Array, Array]:
        count = len(envs)
        standing, still = super().spawn(xp, random, envs, shared, last)
        dropped = random.uniform(0, 1, (count, 1)) < self.settings.drop_share
        return xp.where(dropped, pick(xp, random, shared["fallen"], count), standing), still

    def start(self, xp: Any, random: Random, body: Body) -> Fields:
        fallen = rewards.has_fallen(body, self.settings, self.robot)
        return {"began_fallen": fallen, "stood_for": xp.zeros(body.count)}

    def advance(self, random: Random, step: Transition) -> tuple[Array, Fields]:
        return step.carry["fell"], {"stood_for": (step.carry["stood_for"] + 1) * step.standing}

    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields:
        success = (carry["stood_for"] >= _LAST_SECOND) & ~fell
        return {"success": success, NO_ATTEMPT: ~carry["began_fallen"]}
