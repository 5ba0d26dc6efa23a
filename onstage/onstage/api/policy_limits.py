"""The device limits of a stored policy: its own, its run folder's, and any that the user gives."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onstage.config import yaml_text
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.server.run_limits import RunLimits
from onstage_protos.data.device_limits import LIMIT_KEYS, DeviceLimits, tightest
from onstage_protos.data.policy import PolicyData
from onstage_protos.runtime.errors import InputError


def with_folders_limits(policy: PolicyData, folder: RunFolder) -> PolicyData:
    """The policy, kept to the limits of the run folder that it is in as well as to its own.

    The folder may know of limits that came after the policy was saved, or that an earlier release
    did not save in it.
    """
    own = DeviceLimits.of_controller(policy.controller)
    return tightest([own, folders_limits(folder)]).saved_in(policy)


def folders_limits(folder: RunFolder) -> DeviceLimits:
    """The tightest of the limits in a run's settings and those that its devices reported."""
    recorded = RunLimits(folder.device_limits).current
    return DeviceLimits.parse("device", tightest([recorded, _configured(folder)]).in_force())


def with_stated_limits(policy: PolicyData, stated: Mapping[str, Any]) -> PolicyData:
    """The policy, with the stated limits in place of its own of the same names."""
    own = DeviceLimits.of_controller(policy.controller)
    return DeviceLimits.parse("device", stated).over(own).saved_in(policy)


def limits_among(device: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a `device` section that states limits."""
    return {key: value for key, value in device.items() if key in LIMIT_KEYS}


def _configured(folder: RunFolder) -> DeviceLimits:
    try:
        device = _device_section(folder.config)
    except InputError:
        if folder.record.exists():
            raise
        return DeviceLimits()  # Another program's file, which the policy was put beside.
    try:
        return DeviceLimits.parse("device", limits_among(device))
    except InputError as error:
        raise InputError(f"{folder.config}: {error}") from None


def _device_section(config: Path) -> Mapping[str, Any]:
    device = yaml_text.read_file(config)[0].get("device") if config.exists() else None
    return device if isinstance(device, Mapping) else {}
