"""Choosing where to listen."""

import contextlib
import socket
from collections.abc import Callable
from typing import TypeVar

from onstage_protos.addresses import Address
from onstage_protos.errors import InputError

T = TypeVar("T")


def bind(listen: Callable[[Address], T], given: Address | None, last_time: str | None) -> T:
    """Listens where the user said, or else on loopback.

    There it takes the port that the run had last time, so that waiting actors find it again, or
    any free one, so that two runs never collide.
    """
    if given is None and last_time:
        with contextlib.suppress(OSError, InputError):
            return listen(Address("127.0.0.1", Address.parse(last_time).port))
    address = given or Address("127.0.0.1", 0)
    try:
        return listen(address)
    except OSError as error:
        raise InputError(f"can't listen on {address}: {error.strerror or error}") from None


def bind_grpc(add_port: Callable[[str], int], address: Address) -> Address:
    # gRPC logs a paragraph when it can't bind, and does not say why. A plain socket does.
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    socket.create_server(address, family=family).close()
    try:
        return Address(address.host, add_port(str(address)))
    except RuntimeError:
        raise OSError("the port is taken") from None
