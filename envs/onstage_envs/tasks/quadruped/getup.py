"""Get up from wherever it has fallen, and stand still."""

import contextlib
from typing import Any

import numpy as np
from mujoco.batch import Batch, SimulationError

from onstage_envs.physics.task import Fields, Random, Scene
from onstage_envs.tasks.quadruped import rewards
from onstage_envs.tasks.quadruped.rewards import COMMON, Moment, by_name, squares
from onstage_envs.tasks.quadruped.sensing.body import Body
from onstage_envs.tasks.quadruped.settings import CONTROL_STEP, PHYSICS_STEP, GetupSettings
from onstage_envs.tasks.quadruped.task import Quadruped, pick
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.processes import available_cores

_DROP_HEIGHT, _SETTLE_SECONDS = 0.35, 0.7
_TARGET_SPREAD = 1.1
"""Radians about the stance. Any more could put a linkage through its toggle."""
_DROPS_PER_ENV, _MAX_DROPS = 8, 8192
_LAST_SECOND = round(1 / CONTROL_STEP)


def upright(m: Moment) -> Array:
    """From 0 on its back to 1, with a slope all the way."""
    return 1 - m.xp.arccos(m.xp.clip(m.body.upright, -1, 1)) / np.pi


def height(m: Moment) -> Array:
    """Only level and on its feet. Otherwise it learns to prop itself up on its nose."""
    return rewards.height(m) * (m.body.upright > rewards.UPRIGHT) * m.body.contacts.mean(axis=1)


def posture(m: Moment) -> Array:
    """It has a slope however far the legs are from the stance."""
    return (m.body.upright > 0.7) * m.xp.exp(-m.xp.sqrt(rewards.pose(m)) / 3)


def stillness(m: Moment) -> Array:
    return m.standing * m.xp.exp(-0.05 * squares(m.body.speeds))


class Getup(Quadruped):
    TERMS = COMMON | by_name(upright, height, posture, stillness)
    TARGETS_FROM = "angles"
    episode_length = 300

    def __init__(self, settings: GetupSettings) -> None:
        super().__init__(settings)
        on_base = self.model.body_weldid[self.model.geom_bodyid] == 1
        if not self.model.geom_conaffinity[on_base].any():
            raise InputError(
                f"the base of {settings.robot} has no geom that collides, so it can't lie on the "
                "floor. Give env.robot a model with its whole body's collisions"
            )

    def prepare(self, seed: int, count: int) -> Scene:
        """Drops are made here, once: on a GPU every env would wait while one of them settled."""
        robot, drops = self.robot, min(_DROPS_PER_ENV * count, _MAX_DROPS)
        random, batch = (
            np.random.default_rng([seed, 0]),
            Batch(self.model, drops, available_cores()),
        )
        turn = random.standard_normal((drops, 4))
        batch.qpos = robot.stances.settled[0]
        batch.qpos[:, 2] = _DROP_HEIGHT * robot.size
        batch.qpos[:, 3:7] = turn / np.linalg.norm(turn, axis=1, keepdims=True)
        offsets = random.uniform(-_TARGET_SPREAD, _TARGET_SPREAD, (drops, 12))
        batch.ctrl = np.clip(robot.stances.targets[0] + offsets, robot.low, robot.high)
        with contextlib.suppress(SimulationError):  # Those are left to fall in their episodes.
            batch.step(nstep=round(_SETTLE_SECONDS / PHYSICS_STEP))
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

    def advance(self, random: Random, m: Moment) -> tuple[Array, Fields]:
        return m.carry["fell"], {"stood_for": (m.carry["stood_for"] + 1) * m.standing}

    def results(self, xp: Any, carry: Fields, fell: Array) -> Fields:
        success = (carry["stood_for"] >= _LAST_SECOND) & ~fell
        return {"success": xp.where(carry["began_fallen"], success, xp.nan)}
