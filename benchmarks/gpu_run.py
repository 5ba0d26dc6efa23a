"""One `onstage train` that the GPU benchmark starts, pauses, times and ends."""

import contextlib
import json
import subprocess
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import psutil

from machine import ONSTAGE
from onstage.config.yaml_text import read_file

POLL_SECONDS = 0.1
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_LOG_TAIL = 3000


class Failed(Exception):
    """Why a case has no result."""


class Run:
    def __init__(self, words: Sequence[str], folder: Path) -> None:
        folder.mkdir()
        self._run_dir, self._output = folder / "run", folder / "output.txt"
        with self._output.open("w") as output:
            self._process = psutil.Popen(
                [*ONSTAGE, "train", *words, "--run-dir", self._run_dir],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._paused: list[psutil.Process] = []

    def status(self) -> dict | None:
        """None while the learner does not answer."""
        if (code := self._process.poll()) is not None:
            last_line = self._output.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Failed(f"it ended with status {code}: {last_line}")
        try:
            address = json.loads((self._run_dir / "run.json").read_text())["metrics"]
            with _DIRECT.open(f"http://{address}/api/status", timeout=1) as reply:
                return json.load(reply)
        except OSError:
            return None

    def next_update(self, deadline: float) -> dict:
        """The status just after the next update."""
        before = None
        while time.monotonic() < deadline:
            if status := self.status():
                if before is not None and status["updates"] > before:
                    return status
                before = status["updates"]
            time.sleep(POLL_SECONDS)
        raise Failed("its time ran out while it waited for an update")

    def pause(self) -> None:
        """Stops the actors. The learner then has nothing to do either."""
        for child in self._children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "onstage_actors" in child.cmdline():
                    child.suspend()
                    self._paused.append(child)

    def resume(self) -> None:
        while self._paused:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._paused.pop().resume()

    def finish(self, deadline: float) -> None:
        """Ends it as a user would, which saves a checkpoint."""
        self._process.terminate()
        while (code := self._process.poll()) is None:
            if time.monotonic() > deadline:
                raise Failed("it did not end when it was asked to")
            time.sleep(POLL_SECONDS)
        if not (self._run_dir / "policy.safetensors").exists():
            raise Failed(f"it ended with status {code}, and saved no policy")

    def kill(self) -> None:
        """Does not wait: a process that is stuck in the GPU's driver may never end."""
        for process in (*self._children(), *self._paused, self._process):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _children(self) -> list[psutil.Process]:
        try:
            return self._process.children(recursive=True)
        except psutil.NoSuchProcess:
            return []

    def settings(self) -> dict:
        return read_file(self._run_dir / "config.yaml")[0]

    def logs(self) -> dict[str, str]:
        """The end of what the command, Reverb and the first actor wrote."""
        files = [
            self._output,
            *(self._run_dir / "logs" / f"{x}.log" for x in ("reverb", "actor-0")),
        ]
        return {
            file.name: file.read_text(errors="replace")[-_LOG_TAIL:]
            for file in files
            if file.exists()
        }
