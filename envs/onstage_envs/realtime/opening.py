"""Opens the device that the `device` section names, and always leaves it in its safe stop."""

import contextlib
import inspect
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from onstage_envs.realtime.device import Hardware
from onstage_envs.realtime.driver import Driver
from onstage_envs.realtime.limits import Limits
from onstage_envs.realtime.panel import Panel
from onstage_envs.realtime.sensor_readings import SensorReadings
from onstage_envs.realtime.settings import DeviceSettings
from onstage_envs.realtime.switches import Switches
from onstage_envs.tasks.rig.launching import emulating
from onstage_protos.runtime.errors import InputError, OnstageError, suggestion
from onstage_protos.runtime.user_code import find_code, in_one_line

DRIVERS = {
    "wire": "onstage_envs.realtime.wire.driver:WireDriver",
    "pendulum": "onstage_envs.tasks.rig.drivers:PendulumDriver",
    "quadruped": "onstage_envs.tasks.rig.drivers:QuadrupedDriver",
}


def find_driver(settings: DeviceSettings) -> Callable[..., Any]:
    name = settings.driver or "wire"
    if name in DRIVERS and not settings.port:
        raise InputError(
            "name the device: device.driver=FILE.py:CLASS, or for the wire protocol "
            "device.port=/dev/ttyACM0, udp://HOST:PORT or rig"
        )
    factory = pkgutil.resolve_name(DRIVERS[name]) if name in DRIVERS else find_code(name)
    if not callable(factory):
        raise InputError(
            f"device.driver is '{name}', but it must name an existing class, as file.py:Class or "
            "module:Class, or be one of "
            f"{', '.join(DRIVERS)}.{suggestion(name, DRIVERS)}"
        )
    if settings.emulated and not getattr(factory, "emulated_by", None):
        raise InputError("device.port=rig needs device.driver=pendulum or quadruped")
    return factory


def _make(
    settings: DeviceSettings, controller: Mapping[str, Any], stack: contextlib.ExitStack
) -> Driver:
    factory, kwargs = find_driver(settings), dict[str, Any](settings.kwargs)
    if settings.emulated:
        kwargs["port"] = stack.enter_context(emulating(factory.emulated_by))  # type: ignore[attr-defined]
    elif settings.port:
        kwargs["port"] = settings.port
    if "controller" in inspect.signature(factory).parameters:
        kwargs["controller"] = controller
    try:
        driver = factory(**kwargs)
    except OnstageError:
        raise
    except (TypeError, OSError) as error:
        raise InputError(
            f"can't start the driver {settings.driver or 'wire'}: {in_one_line(error)}"
        ) from error
    if not isinstance(driver, Driver):
        raise InputError(
            f"'{settings.driver}' made a {type(driver).__name__}, not an onstage.Driver"
        )
    return driver


@contextlib.contextmanager
def open_driver(
    settings: DeviceSettings, controller: Mapping[str, Any], driver: Driver | None = None
) -> Iterator[tuple[Driver, Switches]]:
    """`controller` comes from a deployed policy. A given `driver` replaces the settings' driver."""
    with contextlib.ExitStack() as stack:
        # Each unnamed emulator is a separate device, whose switches are removed with it.
        is_temporary = settings.emulated and not settings.name
        switches = Switches(f"{settings.label}-{os.getpid()}" if is_temporary else settings.label)
        stack.enter_context(switches.claim())
        if is_temporary:
            stack.callback(switches.forget)
        driver = driver or _make(settings, controller, stack)
        stack.callback(driver.close)
        stack.callback(driver.safe_stop)
        driver.hz = settings.hz or controller.get("control_hz") or driver.hz
        if not 0 < driver.hz <= 2000:
            raise InputError(
                f"the control rate is {driver.hz} Hz, but it must be above 0 and at most 2,000. "
                "Set device.hz, or change the driver's hz"
            )
        driver.safe_stop()
        yield driver, switches


@contextlib.contextmanager
def open_device(
    settings: DeviceSettings,
    controller: Mapping[str, Any],
    keys: int | None = None,
    driver: Driver | None = None,
) -> Iterator[Hardware]:
    with open_driver(settings, controller, driver) as (driver, switches):
        sensors = SensorReadings(driver)
        limits = Limits(
            settings, sensors.spec.observations["policy"], sensors.spec.action, driver.hz
        )
        with (
            contextlib.closing(Panel(switches, limits, keys)) as panel,
            contextlib.closing(Hardware(driver, sensors, limits, panel, settings)) as device,
        ):
            yield device
