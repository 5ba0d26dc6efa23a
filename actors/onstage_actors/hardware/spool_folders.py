"""Chooses the folder of a device's spool, and logs the steps that are kept for other runs."""

import logging
import urllib.parse
from pathlib import Path

from onstage_actors.hardware.spool import Spool, owners
from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import state_folder, user_path

log = logging.getLogger("onstage.device")


def check_spool_folder(settings: DeviceSettings) -> None:
    """The checks of `device.spool` that need no run id, so can be made before a learner answers."""
    if settings.spool:
        folder = user_path(settings.spool)
        if settings.adopt_spool and not folder.is_dir():
            raise InputError(f"device.adopt_spool finds no spool: there is no folder {folder}")
        Spool(folder, settings.spool_mb).close()
    elif settings.adopt_spool:
        raise InputError("device.adopt_spool needs device.spool, the folder that holds the steps")


def open_spool(settings: DeviceSettings, run: str) -> Spool:
    """Opens `device.spool`, or else a folder for this device and run in the user's state folder."""
    if settings.spool:
        spool = Spool(user_path(settings.spool), settings.spool_mb, run, settings.adopt_spool)
        _log_other_runs([spool.folder] if spool.other_runs else [])
        return spool
    usual = state_folder() / "spool"
    spool = Spool(usual / f"{settings.label}@{urllib.parse.quote(run, '')}", settings.spool_mb, run)
    _log_kept_steps(sorted(set(usual.glob(f"{settings.label}@*")) - {spool.folder}))
    return spool


def _log_kept_steps(folders: list[Path]) -> None:
    of_other_runs = []
    for folder in folders:
        try:
            runs = owners(folder).values()
        except (OSError, InputError):  # Another actor may be at work there.
            continue
        if None in runs:
            log.warning(
                "%s holds steps that are not marked with a run's id. They are kept. To give them "
                "to a run, start its device with device.spool=%s device.adopt_spool=true.",
                folder,
                folder,
            )
        elif runs:
            of_other_runs.append(folder)
    _log_other_runs(of_other_runs)


def _log_other_runs(folders: list[Path]) -> None:
    if folders:
        more = f" and {len(folders) - 1} more beside it" if len(folders) > 1 else ""
        log.info(
            "Steps of other runs are kept in %s%s, until those runs are resumed.", folders[0], more
        )
