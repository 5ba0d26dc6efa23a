"""Starting, watching and ending the processes that train."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onstage_learner.ranks.torchrun import Place, place_under_torchrun
from onstage_protos.runtime import processes
from onstage_protos.runtime.pipes import Pipe, PipeClosed

LOST_ANOTHER = 3
"""The exit status of a rank that has ended because another did."""

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


class RankDied(Exception):
    """Its text says how."""


def start_rank(arguments: dict[str, Any], descriptors: list[int]) -> subprocess.Popen[bytes]:
    env = processes.thread_limits(1)
    if arguments["meeting_file"]:  # The ranks are all here, so no other machine may reach them.
        env |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK)
    # So that the user's code is found, and reads the same arguments, as in this process.
    common = {"argv": sys.argv, "path": [str(entry) for entry in sys.path]}
    command = [sys.executable, "-u", "-P", "-m", "onstage_learner.ranks"]
    return processes.spawn(command, arguments | common, env, pass_fds=descriptors)


class RankProcesses:
    """The ranks that a learner starts. Under torchrun that is only the first.

    Attributes:
        calls: the pipe for commands to the first rank, and for its calls of the feed.
        ahead: the pipe for batches that it has not asked for yet.
        attend: is called during a wait for either. It may raise.
    """

    def __init__(self, count: int) -> None:
        self.attend: Callable[[], None] = lambda: None
        self._meeting = None
        if torchruns := place_under_torchrun():
            places = [torchruns]
        else:
            places = [Place(index, count, index, count) for index in range(count)]
            if count > 1:
                self._meeting = tempfile.TemporaryDirectory(prefix="onstage-ranks-")
        meeting_file = self._meeting and str(Path(self._meeting.name, "store"))

        ours, theirs = zip(socket.socketpair(), socket.socketpair(), strict=True)
        self.calls, self.ahead = (Pipe(end, self.check) for end in ours)
        self._children = []
        with theirs[0], theirs[1]:
            for place in places:
                pipes = [] if place.index_in_all else [end.fileno() for end in theirs]
                arguments = {"place": place, "meeting_file": meeting_file, "pipes": pipes}
                self._children.append(start_rank(arguments, pipes))

    def have_met(self) -> None:
        """Deletes the file through which the ranks found each other."""
        if self._meeting:
            self._meeting.cleanup()

    def check(self) -> None:
        """Raises RankDied if one has."""
        self.attend()
        if any(child.poll() is not None for child in self._children):
            raise self.death()

    def death(self) -> RankDied:
        """Call it once a rank has ended, or has closed its pipe."""
        if all(child.poll() is None for child in self._children):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._children[0].wait(1)
        for index, child in enumerate(self._children):
            if (status := child.poll()) not in (None, LOST_ANOTHER):
                name = f"rank {index}" if len(self._children) > 1 else "the process that trains"
                return RankDied(f"{name} {_how_it_ended(status or 0)}")
        return RankDied("a rank was lost")

    def close(self, finished: bool = False, grace: float = 0.0) -> None:
        """Ends the ranks.

        Args:
            finished: tells ranks on other machines that the run is over, so that they don't fail.
            grace: the seconds that a rank has to end by itself.
        """
        self.attend = _give_up
        if finished:
            with contextlib.suppress(PipeClosed, RankDied):
                self.ahead.send(None)
        self.calls.close()
        self.ahead.close()
        for child in self._children:
            processes.reap(child, grace)
            grace = 0.0
        self.have_met()


def _give_up() -> None:
    raise PipeClosed


def _how_it_ended(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    return f"ended with {signal.Signals(-status).name if status < 0 else f'status {status}'}"


def follow(place: Place, model: str | None, stop: threading.Event) -> int:
    """Under torchrun, runs a rank other than the first until the run ends. Returns its status.

    Args:
        model: the `algo.model` of this machine's command. No other code is imported.
    """
    child = start_rank({"place": place, "meeting_file": None, "pipes": [], "model": model}, [])
    try:
        while not stop.is_set():
            with contextlib.suppress(subprocess.TimeoutExpired):
                return os.EX_OK if child.wait(0.1) == 0 else 1
        return os.EX_OK
    finally:
        processes.reap(child)
