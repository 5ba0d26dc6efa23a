"""Turns an action into servo targets, through the filter, encoder offsets and latency."""

from typing import Any

import numpy as np

from onstage_envs.physics.task import Fields, Random
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.settings import FINE_SUBSTEPS, LeggedSettings
from onstage_protos.data.spaces import Array


class Servos:
    def __init__(self, robot: Robot, settings: LeggedSettings) -> None:
        self._robot, self._settings = robot, settings

    def begin(self, xp: Any, random: Random, targets: Array) -> Fields:
        settings = self._settings
        count = len(targets)
        zeros = xp.zeros_like(targets)
        carry = {"targets": targets, "last_action": zeros, "action_before": zeros}
        if settings.action_filter:
            carry["filtered_action"] = zeros
        if settings.encoder:
            carry["encoder"] = random.uniform(-settings.encoder, settings.encoder, targets.shape)
        if settings.latency:
            carry["latency"] = xp.floor(random.uniform(0, settings.latency + 0.999, (count,)))
        return carry

    def drive(self, xp: Any, carry: Fields, action: Array, origin: Array) -> tuple[Array, Fields]:
        """Returns the controls, and what changes in the carry.

        Args:
            origin: the targets for an action of zero, as the encoders would read them.
        """
        settings, changes = self._settings, {}
        if keep := settings.action_filter:
            action = keep * carry["filtered_action"] + (1 - keep) * action
            changes["filtered_action"] = action
        targets = xp.minimum(
            xp.maximum(origin + self._robot.action_scale * action, self._robot.low),
            self._robot.high,
        )
        control = targets - carry["encoder"] if settings.encoder else targets
        changes["targets"] = control
        if settings.latency:
            # `latency` counts fine steps. A substep whose middle is within it has the old targets.
            middles = (np.arange(self._robot.substeps) + 0.5) * FINE_SUBSTEPS / self._robot.substeps
            late = middles[:, None] < carry["latency"][:, None, None]
            control = xp.where(late, carry["targets"][:, None], control[:, None])
        elif settings.action_delay:
            control = carry["targets"]
        return control, changes
