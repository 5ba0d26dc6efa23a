"""A rig in real time, on a line that delays and drops bytes."""

import contextlib
import os
import select
import socket
import time
import tty
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from onstage_envs.realtime.wire.frames import Decoder
from onstage_envs.realtime.wire.line import UDP
from onstage_envs.tasks.rig.firmware import Firmware
from onstage_envs.tasks.rig.plants import Plant
from onstage_protos.rpc.addresses import Address
from onstage_protos.runtime.errors import InputError

_MAX_SLEEP_SECONDS = 0.01
_MAX_CATCH_UP_SECONDS = 1.0


class Flaws(NamedTuple):
    delay: float = 0.003
    """Seconds in each direction. Random jitter adds up to a third more."""
    noise: float = 1.0
    drop: float = 1e-4
    """The chance that each byte is lost."""


class Socket(NamedTuple):
    """The rig's end of its line."""

    port: str
    descriptor: int
    receive: Callable[[], bytes]
    send: Callable[[bytes], object]


@contextlib.contextmanager
def listening(port: str | None) -> Iterator[Socket]:
    """Listens on udp://HOST:PORT, or else on a pseudo-terminal, with `port` as a symlink to it."""
    listen = _on_udp if port and port.startswith(UDP) else _on_terminal
    with contextlib.ExitStack() as stack:
        try:
            line = listen(port or "", stack)
        except OSError as error:
            raise InputError(f"can't use {port}: {error.strerror}") from None
        yield line


def _on_udp(port: str, stack: contextlib.ExitStack) -> Socket:
    address = Address.parse(port.removeprefix(UDP))
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    handle, host = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM)), [address]
    handle.bind(address)
    handle.setblocking(False)

    def receive() -> bytes:
        data, host[0] = handle.recvfrom(1 << 14)
        return data

    port = f"{UDP}{address._replace(port=handle.getsockname()[1])}"
    return Socket(port, handle.fileno(), receive, lambda data: handle.sendto(data, host[0]))


def _on_terminal(link: str, stack: contextlib.ExitStack) -> Socket:
    ours, theirs = os.openpty()
    stack.callback(os.close, ours)
    stack.callback(os.close, theirs)
    tty.setraw(theirs)
    os.set_blocking(ours, False)
    if link:
        path = Path(link)
        # A link left by a killed rig is dangling, or by chance points at this terminal.
        if path.is_symlink() and (not path.exists() or path.samefile(os.ttyname(theirs))):
            path.unlink()
        path.symlink_to(os.ttyname(theirs))
        stack.callback(path.unlink, missing_ok=True)
    port = link or os.ttyname(theirs)
    return Socket(port, ours, lambda: os.read(ours, 1 << 14), lambda data: os.write(ours, data))


class _Wire:
    """One direction of the line, which delays and drops bytes."""

    def __init__(self, flaws: Flaws, random: np.random.Generator) -> None:
        self._flaws, self._random = flaws, random
        self.queue: deque[tuple[float, bytes]] = deque()

    def put(self, data: bytes, now: float) -> None:
        draws = self._random.random(len(data) + 1)
        if draws[1:].min(initial=1) < self._flaws.drop:
            data = np.frombuffer(data, np.uint8)[draws[1:] >= self._flaws.drop].tobytes()
        self.queue.append((now + self._flaws.delay * (1 + draws[0] / 3), data))

    def arrived(self, now: float) -> Iterator[bytes]:
        while self.queue and self.queue[0][0] <= now:
            yield self.queue.popleft()[1]


def run(plant: Plant, line: Socket, flaws: Flaws, seed: int | None = None) -> Iterator[bool]:
    """Runs the rig forever. At least 100 times a second, yields whether the motors are on."""
    random, step = np.random.default_rng(seed), plant.model.opt.timestep
    firmware, decoder = Firmware(plant, flaws.noise, random), Decoder()
    inward, outward = _Wire(flaws, random), _Wire(flaws, random)
    simulated = time.monotonic()
    while True:
        due = [wire.queue[0][0] - time.monotonic() for wire in (inward, outward) if wire.queue]
        if select.select([line.descriptor], [], [], max(0, min([_MAX_SLEEP_SECONDS, *due])))[0]:
            with contextlib.suppress(OSError):
                inward.put(line.receive(), time.monotonic())
        now = time.monotonic()
        simulated = max(simulated, now - _MAX_CATCH_UP_SECONDS)
        if steps := int((now - simulated) / step):
            mujoco.mj_step(plant.model, plant.data, steps)
            simulated += steps * step
        firmware.keep_time(now)
        for data in inward.arrived(now):
            for frame in decoder.feed(data):
                if answer := firmware.answer(frame, now):
                    outward.put(answer.encode(), now)
        for data in outward.arrived(now):
            with contextlib.suppress(OSError):
                line.send(data)
        yield firmware.running
