"""The `device` section. It is read on the device's machine, so a learner can't change it."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue, PositiveFloat, field_validator

from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.runtime.settings import elsewhere
from onstage_protos.runtime.user_code import from_any_folder

EMULATED = "rig"
"""The port that stands for an emulated rig, started for this actor alone."""


class DeviceSettings(DeviceLimits):
    driver: str | None = Field(
        None, description="module:Class, file.py:Class, wire, pendulum or quadruped."
    )
    port: str | None = Field(
        None, description="Given to the driver: a serial port, udp://HOST:PORT, or rig to emulate."
    )
    kwargs: dict[str, JsonValue] = Field({}, description="Passed to the driver too.")
    name: str | None = Field(
        None,
        pattern=r"^\w[\w.-]{0,79}$",
        coerce_numbers_to_str=True,
        description="Of its stop and its spool. null: made from the driver's and the port's.",
    )
    hz: float | None = Field(
        None,
        ge=0.1,
        le=2000,
        description="The control rate. null: a deployed policy's, or else the driver's.",
        json_schema_extra=elsewhere("rate", "control_hz", "frequency"),
    )
    stale_seconds: float | None = Field(
        None,
        gt=0,
        le=60,
        description="It is stopped after this long with no reading. null: 0.2 s, or 3 ticks.",
    )
    resume: bool = Field(
        False, description="Go on by itself after a stop for state or for stale readings."
    )
    wait_for_person: bool = Field(False, description="Before each reset.")
    hold_weights: bool = Field(False, description="Take up new weights only between episodes.")
    allow_swaps: bool = Field(False, description="In a population, take other members' policies.")
    when_away: Literal["stop", "continue"] = Field(
        "stop", description="While the learner is away: stop, or continue with the last policy."
    )
    spool: str | None = Field(
        None, description="The folder for snippets that the learner has not saved yet."
    )
    adopt_spool: bool = Field(
        False, description="Give this run the steps in `spool` that name no run, as in format 1."
    )
    spool_mb: PositiveFloat = Field(
        1024.0, description="The most that a spool, or a recording, holds. It is stopped when full."
    )

    @field_validator("driver")
    @classmethod
    def _holds_from_any_folder(cls, given: str | None) -> str | None:
        return from_any_folder(given)

    @property
    def named(self) -> bool:
        return bool(self.driver or self.port)

    @property
    def emulated(self) -> bool:
        return self.port == EMULATED

    @property
    def label(self) -> str:
        parts = (self.driver or "wire").rpartition(":")[2], Path(self.port or "").name
        return self.name or re.sub(r"[^\w.]+", "-", "-".join(parts)).strip("-.")[:80]
