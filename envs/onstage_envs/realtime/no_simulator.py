"""The `env` section of a run that has only devices."""

from typing import Literal

from pydantic import Field

from onstage_envs.action_history import HistorySettings
from onstage_envs.env import Env
from onstage_protos.runtime.errors import InputError


class NoSimulator(HistorySettings):
    backend: Literal["auto", "cpu"] = Field(
        "auto", description="Has no effect, because the env `device` has no simulator."
    )

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        raise InputError(
            "env.id=device has no simulator, which --actors and --population need. To run on a "
            "device, set device.driver or device.port"
        )
