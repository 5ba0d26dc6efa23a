"""The limits of a run's devices. They are kept in the run folder, and saved in its policy."""

import dataclasses
import threading
from pathlib import Path

from pydantic import BaseModel, PositiveFloat, ValidationError

from onstage_protos.data.device_limits import DeviceLimits, tightest
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError


class _Record(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """What the file holds."""

    inherited: DeviceLimits = DeviceLimits()
    """From the policies that the run's own descends from."""
    configured: DeviceLimits = DeviceLimits()
    """From the run's `device` section."""
    devices: dict[str, DeviceLimits] = {}
    """By name, what the user of each device has stated."""
    control_hz: PositiveFloat | None = None

    def limits(self) -> DeviceLimits:
        return tightest([self.configured, *self.devices.values()]).over(self.inherited)


class RunLimits:
    """A limit holds until the user who stated it states another. Safe between threads.

    Where several devices state one limit, the policy gets the tightest. Where none does, it keeps
    that of the policy which the run started from. Each change is on disk before it is acted on,
    so methods that make one raise OSError if the disk refuses.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        try:
            self._record = _Record.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            self._record = _Record()
        except OSError as error:
            raise InputError(f"can't read {path}: {error.strerror}") from None
        except ValidationError:
            raise InputError(
                f"{path} is damaged. Delete it, and set the limits of the run's devices again"
            ) from None

    @property
    def current(self) -> DeviceLimits:
        return self._record.limits()

    def configure(self, stated: DeviceLimits) -> None:
        """Takes the limits in the run's settings."""
        with self._lock:
            record, before = self._record, self._record.configured.stated()
            # What the user has just restated for the run takes the place of what devices stated.
            restated = {key: None for key, new in stated.stated().items() if new != before.get(key)}
            devices = {
                name: own.model_copy(update=restated) for name, own in record.devices.items()
            }
            changes = {"configured": stated.over(record.configured), "devices": devices}
            self._store(record.model_copy(update=changes))

    def inherit(self, limits: DeviceLimits) -> None:
        """Takes the limits of a policy whose weights the run copies."""
        with self._lock:
            inherited = tightest([self._record.inherited, limits])
            self._store(self._record.model_copy(update={"inherited": inherited}))

    def admit(self, name: str, stated_json: str, spec: EnvSpec) -> None:
        """Takes what a joining actor has stated, which for a simulator is nothing.

        Raises InputError if the run's limits would then make no sense for the actor's spaces.
        """
        try:
            stated = DeviceLimits.model_validate_json(stated_json) if stated_json else None
        except ValidationError as error:
            raise InputError(f"its limits can't be read: {error.errors()[0]['msg']}") from None
        with self._lock:
            record = self._record
            # Other devices may rely on a limit, so one that an actor lifts stays in the run.
            if stated and (kept := stated.without_lifts()).stated():
                own = kept.over(record.devices.get(name, DeviceLimits()))
                record = record.model_copy(update={"devices": record.devices | {name: own}})
            hz = spec.controller.get("control_hz")
            if stated and isinstance(hz, int | float) and hz > 0:
                record = record.model_copy(update={"control_hz": hz})
            if (limits := record.limits()).in_force():
                if spec.agents:
                    raise InputError("a device's limits are for one agent, and its env has several")
                limits.require_fit(spec.observations["policy"], spec.action)
            self._store(record)

    def saved_in(self, policy: PolicyData) -> PolicyData:
        """The policy with the limits, and with the devices' rate, which a slew depends on."""
        record = self._record
        rate = {"control_hz": record.control_hz} if record.control_hz else {}
        policy = dataclasses.replace(policy, controller=rate | policy.controller)
        return record.limits().saved_in(policy)

    def _store(self, record: _Record) -> None:
        text = record.model_dump_json(indent=2, exclude_none=True)
        if text != self._record.model_dump_json(indent=2, exclude_none=True):
            write_atomically(self._path, f"{text}\n".encode())
            self._record = record
