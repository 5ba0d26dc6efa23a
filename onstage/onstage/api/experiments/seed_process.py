"""One seed, trained in a process of its own, so that even a crash loses no other."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading

from onstage.api.training import Options, launch
from onstage.config.sources import Tree
from onstage.launch import console
from onstage.launch.signals import stop_on_signals
from onstage_protos.runtime import processes
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.signals import ENDING

_LAST_WORDS_SECONDS = 2.0


class Stopped(Exception):
    """The seed was asked to stop before it had finished."""


class SeedProcess:
    """What the seed prints is passed on, with `name` before each line."""

    def __init__(self, name: str, what: str, overrides: Tree, options: Options) -> None:
        self._error = tempfile.TemporaryFile()  # noqa: SIM115
        arguments = {
            "what": what,
            "overrides": overrides,
            "started_at": options.started_at,  # The monotonic clock is the same in every process.
            "run_dir": str(options.run_dir),
            "checkpoint": options.checkpoint and os.fspath(options.checkpoint),
            "quiet": options.quiet,
            "track": options.track,
            "path": [str(entry) for entry in sys.path],
            "error": self._error.fileno(),
        }
        unless_set = {**processes.thread_limits(1), "GRPC_VERBOSITY": "ERROR", **os.environ}
        self._child = processes.spawn(
            [sys.executable, "-P", "-u", "-m", __name__],
            arguments,
            unless_set,
            pass_fds=[self._error.fileno()],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        # The thread keeps the pipe: closing it under a blocked read would hang.
        output, self._child.stdout = self._child.stdout, None
        assert output is not None

        def pass_on() -> None:
            with output:
                for line in output:
                    console.say(f"{name}: {line.decode(errors='replace').rstrip()}")

        self._printer = threading.Thread(target=pass_on, daemon=True)
        self._printer.start()

    @property
    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def ask_to_stop(self) -> None:
        self._child.send_signal(signal.SIGTERM)

    def finish(self) -> Exception | None:
        """Waits for its end, and returns why it did not finish, if it did not."""
        code = self._child.wait()
        processes.reap(self._child)
        self._printer.join(_LAST_WORDS_SECONDS)
        with self._error as file:
            file.seek(0)
            error = json.loads(file.read() or b"null")
        if error:
            return (InputError if error["of_input"] else OnstageError)(error["message"])
        if -code in ENDING:
            return Stopped()
        if code < 0:
            return OnstageError(
                f"its process was ended by signal {-code}: {signal.strsignal(-code)}"
            )
        return OnstageError(f"its process exited with status {code}") if code else None


def _train() -> None:
    arguments = processes.adopt(gently=True)
    sys.path[:] = arguments["path"]
    options = Options(
        started_at=arguments["started_at"],
        run_dir=arguments["run_dir"],
        checkpoint=arguments["checkpoint"],
        quiet=arguments["quiet"],
        track=arguments["track"],
    )
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        # A signal ends this process once it has saved, which tells the parent that it was stopped.
        with stop_on_signals(pass_on=True) as stop:
            launch(arguments["what"], arguments["overrides"], options, stop)
    except Exception as error:
        is_ours = isinstance(error, OnstageError)
        message = str(error) if is_ours else f"{type(error).__name__}: {error}"
        with os.fdopen(arguments["error"], "w") as file:
            json.dump({"message": message, "of_input": isinstance(error, InputError)}, file)
        if not is_ours:
            raise
        sys.exit(1)


if __name__ == "__main__":
    _train()
