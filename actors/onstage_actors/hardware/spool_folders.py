"""Where a device spools for a run, and what it says of the steps that it keeps for other runs."""

import contextlib
import logging
import urllib.parse
from pathlib import Path

from onstage_actors.hardware.spool import Spool, owners
from onstage_envs.hardware.settings import DeviceSettings
from onstage_protos.errors import InputError
from onstage_protos.folders import state_folder, user_path

log = logging.getLogger("onstage.device")


def check_spool_folder(settings: DeviceSettings) -> None:
    """Refuses what can be refused before a learner has said which run it is."""
    if settings.spool:
        Spool(user_path(settings.spool), settings.spool_mb).close()
    elif settings.adopt_spool:
        raise InputError("device.adopt_spool needs device.spool, the folder that holds the steps")


def open_spool(settings: DeviceSettings, run: str) -> Spool:
    """In the folder that the settings name, or else in one for this device and this run."""
    if settings.spool:
        spool = Spool(user_path(settings.spool), settings.spool_mb, run, settings.adopt_spool)
        if spool.other_runs:
            _say_kept(spool.folder)
        return spool
    usual = state_folder() / "spool"
    spool = Spool(usual / f"{settings.label}@{urllib.parse.quote(run, '')}", settings.spool_mb, run)
    for folder in sorted(set(usual.glob(f"{settings.label}@*")) - {spool.folder}):
        with contextlib.suppress(OSError, InputError):  # Another actor may be at work there.
            _tell_of(folder)
    return spool


def _tell_of(folder: Path) -> None:
    runs = owners(folder).values()
    if None in runs:
        log.warning(
            "%s holds steps that name no run, and they are kept. To give them to a run, start its "
            "device with device.spool=%s device.adopt_spool=true.",
            folder,
            folder,
        )
    elif runs:
        _say_kept(folder)


def _say_kept(folder: Path) -> None:
    log.info("%s holds another run's steps. They are kept for when that run is resumed.", folder)
