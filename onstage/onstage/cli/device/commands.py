"""`onstage rig`, `onstage device`, and `onstage doctor` for a device."""

import contextlib
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onstage.launch import console
from onstage.launch.signals import stop_on_signals
from onstage_envs.realtime.switches import Switches
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError, OnstageError, suggestion
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.processes import real_time_priority

if TYPE_CHECKING:
    from onstage_envs.tasks.rig.plants import Plant

_FILM_RATE, _MOST_FRAMES = 25, 3000


def run_rig(
    name: str, port: str | None, delay_ms: float, noise: float, drop: float, video: str | None
) -> None:
    from onstage_actors.evaluation.video import check_video_path
    from onstage_envs.physics.opengl import choose_opengl

    if not math.isfinite(delay_ms + noise + drop):
        raise InputError("--delay-ms, --noise and --drop must be finite numbers")
    if video:
        check_video_path(user_path(video))
        choose_opengl()

    from onstage_envs.tasks.rig.bench import Flaws, listening, run
    from onstage_envs.tasks.rig.plants import PLANTS

    if name not in PLANTS:
        raise InputError(f"unknown rig '{name}'. The rigs are {' and '.join(PLANTS)}")
    plant = PLANTS[name]()
    poses: list[Array] = []
    film_at = 0.0
    with (
        console.logging_to_terminal(),
        stop_on_signals() as stop,
        listening(port) as line,
        real_time_priority(),
    ):
        print(f"device.driver={name} device.port={line.port}", flush=True)
        for running in run(plant, line, Flaws(delay_ms / 1000, noise, drop)):
            if stop.is_set():
                break
            if video and running and len(poses) < _MOST_FRAMES and time.monotonic() >= film_at:
                film_at = max(film_at, time.monotonic() - 1 / _FILM_RATE) + 1 / _FILM_RATE
                poses.append(plant.data.qpos.copy())
    if video:
        _film(plant, poses, user_path(video))


def _film(plant: "Plant", poses: list[Array], path: Path) -> None:
    from onstage_actors.evaluation.video import VideoWriter
    from onstage_envs.physics.camera import Camera

    with (
        contextlib.closing(Camera(plant.model_to_draw(), plant.view)) as camera,
        contextlib.closing(VideoWriter(path, _FILM_RATE)) as writer,
    ):
        for pose in poses:
            writer.film(lambda: camera.picture(pose))  # noqa: B023


def switches_of(name: str | None, every: bool = False) -> list[Switches]:
    """The named device's switches. With no name: the only device's, or with `every` all."""
    known = {switches.name: switches for switches in Switches.known()}
    if name in known:
        return [known[name]]
    if not known:
        raise InputError(
            "this user has run no device on this machine. Run the command on the actor's machine, "
            "as the user who started the actor"
        )
    if name or not (every or len(known) == 1):
        raise InputError(
            f"name one of these devices: {', '.join(known)}.{suggestion(name or '', known)}"
        )
    return list(known.values())


def examine_device(overrides: dict[str, Any]) -> None:
    """Prints the rates that a device can hold. Raises OnstageError if its own is too high."""
    from onstage.config.sources import sections
    from onstage_actors.hardware.interrupts import interruptible
    from onstage_actors.hardware.probing import probe
    from onstage_envs.realtime.limits import Limits
    from onstage_envs.realtime.opening import open_driver
    from onstage_envs.realtime.sensor_readings import SensorReadings
    from onstage_envs.realtime.settings import DeviceSettings

    settings = DeviceSettings.parse("device", sections(overrides, ("device",)).get("device", {}))
    with interruptible(), open_driver(settings, {}) as (driver, _):
        spec, own = SensorReadings(driver).spec, driver.hz
        Limits(settings, spec.observations["policy"], spec.action, own).require_bounded()
        print(f"{settings.label}: {spec}")
        print(f"{'Hz':>6} {'late':>7} {'unread':>7}   round trip, median and worst")
        held = []
        for trial in probe(driver):
            trips = [trial.round_trip.get(f"round_trip_{key}") for key in ("median", "max")]
            trip = ", ".join(f"{1000 * seconds:.2f} ms" for seconds in trips if seconds is not None)
            print(f"{trial.hz:>6g} {trial.late:>7.1%} {trial.unread:>7.1%}   {trip}", flush=True)
            if trial.holds:
                held.append(trial.hz)
        if driver.bad_frames:
            print(f"{driver.bad_frames} garbled messages were thrown away.")
        if held:
            print(f"The highest rate that the device kept up with is {max(held):g} Hz.")
        if own > max(held, default=0):
            raise OnstageError(
                f"the device can't keep up with its control rate of {own:g} Hz. Lower device.hz, "
                "or make the driver or its connection faster"
            )
