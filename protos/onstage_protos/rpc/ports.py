"""Binds a server's port, and finds the address at which clients can reach it."""

import contextlib
import fcntl
import socket
import struct
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import grpc

from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Certificate
from onstage_protos.runtime.errors import InputError

T = TypeVar("T")

_SIOCGIFADDR = 0x8915


def bind(listen: Callable[[Address], T], given: Address | None, last_time: str | None) -> T:
    """Listens where the user said, or else on loopback.

    With no port given it tries the run's last port, so that waiting actors find it again. Failing
    that it takes any free port, so that two runs never collide.
    """
    address = given or Address("127.0.0.1", 0)
    if address.port == 0 and last_time:
        with contextlib.suppress(OSError, InputError):
            return listen(Address(address.host, Address.parse(last_time).port))
    try:
        return listen(address)
    except OSError as error:
        raise InputError(f"can't listen on {address}: {error.strerror or error}") from None


def bind_grpc(server: grpc.Server, certificate: Certificate | None, address: Address) -> Address:
    # gRPC logs a paragraph when it can't bind, and does not say why. A plain socket does, and
    # also resolves a host name as the rest of the system would.
    assert certificate, "`Identity.to_listen_on` gives one"
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    with socket.create_server(address, family=family) as trial:
        resolved = Address(trial.getsockname()[0], address.port)
    try:
        port = server.add_secure_port(str(resolved), certificate.credentials())
    except RuntimeError:
        raise OSError("the port is taken") from None
    return Address(address.host, port)


def from_here(address: Address) -> Address:
    """The address at which this machine reaches a server that listens on `address`."""
    return Address("127.0.0.1", address.port) if address.is_everywhere else address


def from_afar(address: Address) -> Address:
    """The address for other machines. For a wildcard, that of the default route's interface."""
    if not address.is_everywhere:
        return address
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as handle:
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
        # Sorted by netmask, widest first, and then by metric.
        for interface, *_ in sorted(routes, key=lambda route: (int(route[7], 16), int(route[6]))):
            with contextlib.suppress(OSError):
                reply = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("256s", interface.encode()))
                return Address(socket.inet_ntoa(reply[20:24]), address.port)
    return Address(socket.gethostname(), address.port)
