"""Starts actor processes, restarts those that fail, and gives up when none can work."""

import contextlib
import logging
import os
import re
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onstage_actors.client.backoff import backoff
from onstage_actors.process.child import explain_exit, start_child
from onstage_actors.process.closing import await_closing
from onstage_actors.process.notices import Notice, take_out, take_out_count
from onstage_actors.process.weights_relay import WeightsRelay, WeightsSource
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime import processes
from onstage_protos.runtime.errors import InputError, OnstageError

log = logging.getLogger("onstage.actor")

# Each actor has a pipe. It writes this byte there once it works steadily.
# It also writes its notices there, and any fatal error.
WORKING = b"\x01"

_MAX_FAILURES = 4


@dataclass
class _Slot:
    """One actor, over its restarts."""

    index: int
    process: subprocess.Popen[bytes] | None = None
    pipe: int = -1
    report: bytes = b""
    failures: int = 0
    start_at: float = 0.0


def _cores_for_actors(learner: Address) -> int:
    """All of them, but one for a learner on this machine."""
    cores = processes.available_cores()
    return max(1, cores - 1) if learner.is_loopback else cores


class Supervisor:
    """Call `tend` often, and `stop` at the end.

    Args:
        weights: where the actors get their policies.
        count: how many actors to run. With None, the first says how many suit the machine.
        logs: a folder for each actor's output. With None they share this process's.
        niceness: how far the actors' priority is below this process's.
        seed: seeds the global random generators, which envs may use before their first reset.
    """

    def __init__(
        self,
        address: Address,
        token: Token | None,
        overrides: Mapping[str, Mapping[str, Any]],
        weights: WeightsSource,
        count: int | None,
        logs: Path | None = None,
        niceness: int = 0,
        seed: int | None = None,
    ) -> None:
        self._relay = WeightsRelay(weights)
        self._arguments = {
            "door": self._relay.door.fileno(),
            "cores": _cores_for_actors(address) if count is None else 0,
            "address": str(address),
            "token": token and token.reveal(),
            "overrides": overrides,
            "seed": seed,
        }
        self._niceness = niceness
        self._threads = overrides.get("actor", {}).get("threads", 1)
        self._logs = logs
        self._slots = [_Slot(index) for index in range(1 if count is None else count)]
        self._logged_tracebacks: deque[str] = deque(maxlen=100)
        self._logged_notices: deque[Notice] = deque(maxlen=100)

    def tend(self) -> None:
        """Starts the actors that are not running, each after its back-off.

        Raises InputError if an actor was refused, and OnstageError when none can work.
        """
        for slot in self._slots:
            if slot.process is None:
                if time.monotonic() >= slot.start_at:
                    self._start(slot)
                continue
            status = slot.process.poll()
            self._read_report(slot)
            if slot.report.startswith(WORKING):
                slot.report, slot.failures = slot.report[1:], 0
            if status is not None:
                self._on_exit(slot, status)

    def _read_report(self, slot: _Slot) -> None:
        """Logs each notice once, however many actors give it."""
        with contextlib.suppress(BlockingIOError):
            slot.report += os.read(slot.pipe, 1 << 16)
        notices, slot.report = take_out(slot.report)
        count, slot.report = take_out_count(slot.report)
        self._slots += [_Slot(index) for index in range(len(self._slots), count)]
        for notice in notices:
            if notice not in self._logged_notices:
                self._logged_notices.append(notice)
                log.log(notice.level, "%s", notice.text)

    def _start(self, slot: _Slot) -> None:
        slot.pipe, childs_end = os.pipe()
        os.set_blocking(slot.pipe, False)
        slot.report = b""
        arguments = {**self._arguments, "index": slot.index}
        log_file = self._logs / f"actor-{slot.index}.log" if self._logs else None
        try:
            slot.process = start_child(
                "onstage_actors",
                arguments,
                childs_end,
                self._threads,
                self._niceness,
                log_file,
                [self._relay.door.fileno()],
            )
        finally:
            os.close(childs_end)

    def _release(self, slot: _Slot) -> None:
        if slot.process is not None:
            processes.reap(slot.process)
            os.close(slot.pipe)
            slot.process = None

    def _on_exit(self, slot: _Slot, status: int) -> None:
        """Logs why an actor ended, and schedules its restart."""
        self._release(slot)
        report = slot.report.decode(errors="replace").strip()
        if status == 2 and report:
            raise InputError(report)
        cause, report = explain_exit(report, status)

        frames = "".join(re.findall(r'File ".*', report))
        if frames and frames not in self._logged_tracebacks:
            self._logged_tracebacks.append(frames)
            log.error("Actor %d failed:\n%s", slot.index, report)
        slot.failures += 1
        if all(other.failures >= _MAX_FAILURES for other in self._slots):
            raise OnstageError(f"no actor can work: {cause}")
        pause = backoff(slot.failures, longest=30.0)
        slot.start_at = time.monotonic() + pause
        log.warning("Restarting actor %d in %.1f s: %s", slot.index, pause, cause)

    def stop(self, patience: float = 0.0, hurry: Callable[[], bool] = lambda: False) -> None:
        """Lets the actors close their envs, as `await_closing` says, and then kills them."""
        running = [slot.process for slot in self._slots if slot.process is not None]
        try:
            for process in running:
                process.terminate()
                process.send_signal(signal.SIGCONT)
            await_closing(lambda: all(each.poll() is not None for each in running), patience, hurry)
        finally:
            for slot in self._slots:
                if slot.process is not None and (report := self._failure_to_close(slot)):
                    log.warning("Actor %d could not close its envs:\n%s", slot.index, report)
                self._release(slot)
            self._relay.close()

    def _failure_to_close(self, slot: _Slot) -> str:
        """The traceback of a `close` that raised or hung, if there is one."""
        self._read_report(slot)
        report = slot.report.removeprefix(WORKING).decode(errors="replace").strip()
        return report.rpartition("\n\n")[2] if " in close\n" in report else ""
