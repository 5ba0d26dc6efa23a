"""Starting, watching and stopping a Reverb process."""

import dataclasses
import select
import subprocess
from collections.abc import Sequence
from pathlib import Path

from onstage_protos import processes
from onstage_protos.addresses import Address
from onstage_protos.errors import OnstageError
from onstage_replay.environment import ensure_python
from onstage_replay.tables import Table

_START_SECONDS = 60


class ReverbServer:
    """Starts in the background, on a free port that only this machine can reach."""

    def __init__(self, tables: Sequence[Table], log_file: Path) -> None:
        self._log_file = log_file
        main = Path(__file__).with_name("reverb_main.py")
        with log_file.open("ab") as output:
            self.process = processes.spawn(
                [str(ensure_python()), "-I", str(main), processes.__file__],
                {"tables": [dataclasses.asdict(table) for table in tables]},
                {**processes.thread_limits(1), "TF_CPP_MIN_LOG_LEVEL": "1"},
                stdout=subprocess.PIPE,
                stderr=output,
            )

    def wait_until_ready(self) -> Address:
        stdout = self.process.stdout
        assert stdout is not None
        ready = select.poll()
        ready.register(stdout, select.POLLIN)
        port = stdout.readline().strip() if ready.poll(_START_SECONDS * 1000) else b""
        if not port.isdigit():
            self.stop()
            said = self._log_file.read_text(errors="replace").strip().rpartition("\n")[2]
            raise OnstageError(f"Reverb did not start: {said or 'it said nothing'}")
        return Address("127.0.0.1", int(port))

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        processes.reap(self.process)
