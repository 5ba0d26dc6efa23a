"""Runs a device's actor as a child process of the learner. It is not restarted if it fails."""

import logging
import os
import subprocess
import sys
import threading

from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime import processes
from onstage_protos.runtime.errors import InputError, OnstageError

log = logging.getLogger("onstage.device")

_GRACE_SECONDS = 3.0


class DeviceProcess:
    """Call `tend` often, and `stop` at the end, as with a `Supervisor`.

    Args:
        keys: the terminal's file descriptor, from which the child reads key presses.
        stop: once it is set the device is stopped at once, whatever the learner is busy with.
    """

    def __init__(
        self,
        address: Address,
        token: Token | None,
        settings: DeviceSettings,
        keys: int | None,
        stop: threading.Event,
    ) -> None:
        passed = [] if keys is None else [os.dup(keys)]
        arguments = {
            "address": str(address),
            "token": token and token.reveal(),
            "device": settings.model_dump(mode="json"),
            "keys": passed[0] if passed else None,
            "argv": sys.argv,
            "path": [str(entry) for entry in sys.path],
        }
        self._process = processes.spawn(
            [sys.executable, "-u", "-P", "-m", "onstage_actors.hardware"],
            arguments,
            processes.thread_limits(1),
            pass_fds=passed,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Or reading the terminal would suspend it.
        )
        for descriptor in passed:
            os.close(descriptor)
        self._stop, self._last_line = stop, ""
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()
        threading.Thread(target=self._terminate_on_stop, daemon=True).start()

    def _relay_output(self) -> None:
        for line in self._process.stdout or ():
            self._last_line = line.decode(errors="replace").rstrip()
            log.info("%s", self._last_line)

    def _terminate_on_stop(self) -> None:
        while not self._stop.is_set() and self._process.returncode is None:
            self._stop.wait(0.02)
        self._process.terminate()

    def tend(self) -> None:
        """Raises if the child has ended without being told to."""
        status = self._process.poll()
        if status is not None and not self._stop.is_set():
            self._relay.join(1)
            cause = self._last_line if status in (1, 2) else f"it ended with status {status}"
            error = InputError if status == 2 else OnstageError
            raise error(f"the device's actor: {cause}")

    def stop(self) -> None:
        self._process.terminate()
        self._relay.join(_GRACE_SECONDS)
        processes.reap(self._process, 0.5)
