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
        None,
        description="The device's driver: `file.py:Class`, `module:Class`, or the built-in `wire`, "
        "`pendulum` or `quadruped`. `null` means `wire` if `device.port` is set, and otherwise no "
        "device.",
    )
    port: str | None = Field(
        None,
        description="Where the device is connected: a serial port's path, `udp://HOST:PORT`, or "
        "`rig` to start an emulated device. It is passed to the driver's constructor as `port`.",
    )
    kwargs: dict[str, JsonValue] = Field(
        {}, description="Keyword arguments for the driver's constructor, such as `baud`."
    )
    name: str | None = Field(
        None,
        pattern=r"^\w[\w.-]{0,79}$",
        coerce_numbers_to_str=True,
        description="The name that identifies the device in `onstage device` commands and in its "
        "spool's folder. Only one actor at a time can use a name. `null` builds a name from the "
        "driver and the port.",
    )
    hz: float | None = Field(
        None,
        ge=0.1,
        le=2000,
        description="The control rate, in steps per second. `null` uses the rate of a deployed "
        "policy, or else the driver's `hz`.",
        json_schema_extra=elsewhere("rate", "control_hz", "frequency"),
    )
    stale_seconds: float | None = Field(
        None,
        gt=0,
        le=60,
        description="The device is stopped after this many seconds without a new reading. `null` "
        "means 0.2 s or 3 ticks, whichever is longer.",
    )
    resume: bool = Field(
        False,
        description="Whether the device restarts by itself after a stop for a state limit, stale "
        "readings or a fault that it reported. If `false`, a person must clear the stop.",
    )
    wait_for_person: bool = Field(
        False,
        description="Whether the device waits before each reset until a person presses Enter or "
        "runs `onstage device go`.",
    )
    hold_weights: bool = Field(
        False,
        description="Whether the device switches to new weights only between episodes. If `false`, "
        "it also switches during an episode.",
    )
    allow_swaps: bool = Field(
        False,
        description="Whether the device accepts a policy that its run has copied from another "
        "member of a population. If `false`, the run only mutates its settings while the device is "
        "attached.",
    )
    when_away: Literal["stop", "continue"] = Field(
        "stop",
        description="What the device does once the learner has been silent for 5 s: `stop` until "
        "the learner is back, or `continue` with the last policy.",
    )
    spool: str | None = Field(
        None,
        description="The folder that keeps the device's steps until the learner has saved them. "
        "`null` uses the run folder's `spool/` under `onstage train`, and otherwise "
        "`~/.local/state/onstage/spool`.",
    )
    adopt_spool: bool = Field(
        False,
        description="Whether to give this run the steps in `device.spool` that belong to no run. "
        "Only spools that release 0.1.0 wrote have such steps.",
    )
    spool_mb: PositiveFloat = Field(
        1024.0,
        description="The maximum size of the spool or of a recording, in megabytes. The device is "
        "stopped when this size is reached, so no steps are dropped.",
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
