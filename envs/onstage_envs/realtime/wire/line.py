"""Bytes to and from a serial port or a UDP address. It never blocks, and survives unplugging."""

import contextlib
import os
import select
import socket
import termios
import time
from typing import Any

from onstage_protos.rpc.addresses import Address
from onstage_protos.runtime.errors import InputError

UDP = "udp://"
_RETRY_SECONDS = 0.25


class _Arrivals:
    """Waits for a serial port's bytes, without ever waiting past the time that it is given.

    Linux hands bytes on from a worker of ordinary priority, and `select` on the port itself waits
    for that worker. On a busy machine that takes milliseconds. An edge-triggered epoll looks at the
    port only once the worker has run.
    """

    def __init__(self, port: Any) -> None:
        self._epoll = select.epoll()
        self._epoll.register(port, select.EPOLLIN | select.EPOLLET)

    def wait(self, seconds: float) -> bool:
        select.select([self._epoll], [], [], seconds)  # Epoll's own timeout is in whole ms.
        return bool(self._epoll.poll(0))

    def close(self) -> None:
        self._epoll.close()


class Line:
    """A connection. `trouble` describes its last failure."""

    def __init__(self, port: str, baud: int) -> None:
        self.trouble = ""
        self._port, self._baud, self._retry_at = port, baud, 0.0
        self._arrivals: _Arrivals | None = None
        self._udp = Address.parse_remote(port.removeprefix(UDP)) if port.startswith(UDP) else None
        try:
            if self._udp:  # Resolved only once, since a lookup can take seconds.
                self._peer = socket.getaddrinfo(*self._udp, type=socket.SOCK_DGRAM)[0]
            self._file: Any = self._open()
        except (OSError, ValueError, termios.error) as error:
            raise InputError(f"can't open {port}: {_cause(error)}") from None

    def _open(self) -> Any:
        if not self._udp:
            import serial

            port = serial.Serial(self._port, self._baud, timeout=0, exclusive=True)
            self._arrivals = _Arrivals(port) if hasattr(select, "epoll") else None
            return port
        handle = socket.socket(self._peer[0], socket.SOCK_DGRAM)
        handle.setblocking(False)
        handle.connect(self._peer[4])
        return handle

    def send(self, data: bytes) -> None:
        """Drops the data if the buffer is full, as the link itself might."""
        if self._file is None and time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            with contextlib.suppress(OSError, termios.error):
                self._file = self._open()
        try:
            if self._file:
                os.write(self._file.fileno(), data)
        except OSError as error:
            self._fail(error)

    def receive(self, seconds: float) -> bytes:
        """Waits up to `seconds` for bytes, and returns as soon as there are any."""
        if not self._wait(seconds):
            return b""
        try:
            if not (data := os.read(self._file.fileno(), 1 << 14)) and not self._udp:
                raise OSError("it has been unplugged")
        except OSError as error:
            self._fail(error)
            return b""
        return data

    def _wait(self, seconds: float) -> bool:
        if self._arrivals:
            return self._arrivals.wait(seconds)
        return bool(select.select([self._file] if self._file else [], [], [], seconds)[0])

    def _fail(self, error: OSError) -> None:
        if not isinstance(error, BlockingIOError):
            self.trouble = f"{self._port}: {_cause(error)}"
            if not self._udp:
                self.close()

    def close(self) -> None:
        file, self._file = self._file, None
        arrivals, self._arrivals = self._arrivals, None
        if arrivals:
            arrivals.close()
        if file:
            with contextlib.suppress(OSError):
                file.close()


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None)
    if isinstance(error.__context__, BlockingIOError):
        return "another program is using it"
    return os.strerror(number) if number and number > 0 else str(error)
