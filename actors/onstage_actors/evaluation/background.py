"""An `Evaluator` beside a learner: in a process of its own, or else on a thread.

Either has `score`, which waits for the result. It raises OnstageError if the evaluation fails, and
soon after `cancelled` is set. After a failure, the next call builds the env again.
"""

import contextlib
import json
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from queue import SimpleQueue

from onstage_actors.evaluation.evaluator import EvaluationPlan, Evaluator
from onstage_actors.process.child import describe_error, explain_exit, start_child
from onstage_actors.process.closing import await_closing
from onstage_actors.process.watchdog import HUNG, Watchdog
from onstage_protos.data.policy import PolicyData
from onstage_protos.runtime.errors import OnstageError
from onstage_protos.runtime.processes import reap

# The child is sent a policy's length and its bytes. It answers with this byte and a line of JSON.
RESULT = b"\x01"
LENGTH_BYTES = 8

_POLL_SECONDS = 0.05

Scores = dict[str, float]


def _raise_if(cancelled: threading.Event) -> None:
    if cancelled.is_set():
        raise OnstageError("it was cancelled")


class EvaluatorProcess:
    """Starts at once, so that the env is ready by the first evaluation."""

    shares_process = False

    def __init__(self, plan: EvaluationPlan, niceness: int, log_file: Path) -> None:
        self._plan, self._niceness, self._log_file = plan, niceness, log_file
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        self._socket, childs_end = socket.socketpair()
        self._socket.settimeout(_POLL_SECONDS)
        with childs_end:
            self._process = start_child(
                "onstage_actors.evaluation",
                {"plan": self._plan},
                childs_end.fileno(),
                1,
                self._niceness,
                self._log_file,
            )
        return self._process

    def score(self, policy: PolicyData, cancelled: threading.Event) -> Scores:
        process, data = self._process or self._start(), policy.to_bytes()
        unsent = memoryview(len(data).to_bytes(LENGTH_BYTES) + data)
        while unsent and process.poll() is None:
            _raise_if(cancelled)
            with contextlib.suppress(TimeoutError, ConnectionError):
                unsent = unsent[self._socket.send(unsent) :]

        reply = b""
        while not (reply.startswith(RESULT) and reply.endswith(b"\n")):
            _raise_if(cancelled)
            status = process.poll()  # First, so that all that an ended child wrote is read.
            received = self._receive()
            reply += received
            if status is not None and not received:
                self._release()
                cause, where = explain_exit(reply.decode(errors="replace").strip(), status)
                raise OnstageError(cause if where in ("", cause) else f"{cause}\n{where}")
        return json.loads(reply.removeprefix(RESULT))

    def _receive(self) -> bytes:
        with contextlib.suppress(TimeoutError, ConnectionError):
            if received := self._socket.recv(1 << 16):
                return received
            time.sleep(_POLL_SECONDS)  # It has closed its end, and is about to exit.
        return b""

    def _release(self) -> None:
        if self._process is not None:
            reap(self._process)
            self._socket.close()
            self._process = None

    def stop(self, patience: float, hurry: Callable[[], bool]) -> None:
        """Lets it close its env, as `await_closing` says, and then kills it."""
        if process := self._process:
            process.terminate()
            await_closing(lambda: process.poll() is not None, patience, hurry)
            self._release()


class EvaluatorThread:
    """For an env that no other process could import. Once it has hung, every evaluation fails."""

    shares_process = True

    def __init__(self, plan: EvaluationPlan) -> None:
        self._watchdog = Watchdog(None)
        self._evaluator = Evaluator(plan, self._watchdog)
        self._jobs: SimpleQueue[tuple[PolicyData, Future[Scores]] | None] = SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while job := self._jobs.get():
            policy, result = job
            try:
                result.set_result(self._evaluator.score(policy, lambda: _raise_if(self._stopping)))
            except (Exception, SystemExit) as error:
                with contextlib.suppress(Exception):
                    self._evaluator.close()
                self._watchdog.rest()
                result.set_exception(OnstageError(describe_error(error).strip()))
        self._evaluator.close()

    def _has_hung(self) -> bool:
        return time.monotonic() > self._watchdog.deadline

    def _raise_if_hung(self) -> None:
        if self._has_hung():
            raise OnstageError(HUNG)

    def score(self, policy: PolicyData, cancelled: threading.Event) -> Scores:
        self._raise_if_hung()
        result: Future[Scores] = Future()
        self._jobs.put((policy, result))
        while not wait([result], _POLL_SECONDS).done:
            _raise_if(cancelled)
            self._raise_if_hung()
        return result.result()

    def stop(self, patience: float, hurry: Callable[[], bool]) -> None:
        """Lets it close its env, as `await_closing` says, unless that has hung."""
        self._stopping.set()
        self._jobs.put(None)
        await_closing(
            lambda: not self._thread.is_alive(), patience, lambda: hurry() or self._has_hung()
        )
