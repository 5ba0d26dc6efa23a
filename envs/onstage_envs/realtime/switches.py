"""A device's emergency stop and go-ahead, kept as files so that they outlast the actor."""

import fcntl
import time
from pathlib import Path
from typing import IO

from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import state_folder
from onstage_protos.runtime.processes import GENTLE_SECONDS

_HANDOVER_SECONDS = GENTLE_SECONDS + 1
"""The actor of a learner that was killed may take this long to stop its device and let go."""


class Switches:
    def __init__(self, name: str) -> None:
        self.name = name
        folder = state_folder() / "devices"
        self._lock = folder / f"{name}.lock"
        self._stop = folder / f"{name}.stop"
        self._go = folder / f"{name}.go"

    @classmethod
    def known(cls) -> list["Switches"]:
        """The switches of every device that this user has run on this machine."""
        return [cls(path.stem) for path in sorted((state_folder() / "devices").glob("*.lock"))]

    def claim(self) -> IO[bytes]:
        """Until the file is closed, no other actor can drive the device."""
        self._lock.parent.mkdir(parents=True, exist_ok=True)
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while self.in_use and time.monotonic() < deadline:
            time.sleep(0.05)
        file = lock(
            self._lock,
            f"the device '{self.name}'. If this is a second device, give it its own device.name",
        )
        self._go.unlink(missing_ok=True)
        return file

    @property
    def in_use(self) -> bool:
        try:
            lock(self._lock, "it").close()
        except InputError:
            return True
        return False

    def forget(self) -> None:
        for path in (self._stop, self._go, self._lock):
            path.unlink(missing_ok=True)

    def latched(self) -> str:
        """The reason for the latched stop, or "" if there is none."""
        try:
            return self._stop.read_text(errors="replace")[:500].strip() or "it was stopped"
        except FileNotFoundError:
            return ""
        except OSError as error:
            return f"{self._stop} can't be read: {error.strerror}"

    def latch(self, reason: str) -> None:
        self._stop.write_text(reason)

    def clear(self) -> None:
        self._stop.unlink(missing_ok=True)

    def go(self) -> None:
        self._go.touch()

    def take_go(self) -> bool:
        if given := self._go.exists():
            self._go.unlink(missing_ok=True)
        return given


def lock(path: Path, what: str) -> IO[bytes]:
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise InputError(f"another actor is using {what}") from None
    return file
