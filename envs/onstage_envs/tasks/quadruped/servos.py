"""Turns an action into servo targets, through the filter, encoder offsets and latency."""

from typing import Any

import numpy as np

from onstage_envs.physics.task import Fields, Random
from onstage_envs.tasks.quadruped.model.robot import Robot
from onstage_envs.tasks.quadruped.settings import SUBSTEPS, QuadrupedSettings
from onstage_protos.data.spaces import Array


class Servos:
    def __init__(self, robot: Robot, settings: QuadrupedSettings) -> None:
        self.scale = np.resize(settings.action_scale, 12)
        self._robot, self._settings = robot, settings

    def begin(self, xp: Any, random: Random, targets: Array) -> Fields:
        settings = self._settings
        count = len(targets)
        zeros = xp.zeros_like(targets)
        carry = {"targets": targets, "last_action": zeros, "action_before": zeros}
        if settings.action_filter:
            carry["filtered_action"] = zeros
        if settings.encoder:
            carry["encoder"] = random.uniform(-settings.encoder, settings.encoder, (count, 12))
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
            xp.maximum(origin + self.scale * action, self._robot.low), self._robot.high
        )
        control = targets - carry["encoder"] if settings.encoder else targets
        changes["targets"] = control
        if settings.latency:
            # The first `latency` substeps still use the previous targets.
            late = np.arange(SUBSTEPS)[:, None] < carry["latency"][:, None, None]
            control = xp.where(late, carry["targets"][:, None], control[:, None])
        elif settings.action_delay:
            control = carry["targets"]
        return control, changes
