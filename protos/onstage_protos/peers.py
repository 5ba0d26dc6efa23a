"""Finding out who listens at an address, and whether to trust them, before a token is sent.

gRPC can't check a pin, and does not say why a handshake failed. So a handshake of Python's own
comes first, and gRPC is then told to accept nothing but the certificate that passed.
"""

import contextlib
import ipaddress
import socket
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple

from onstage_protos.addresses import Address
from onstage_protos.errors import InputError
from onstage_protos.tokens import Token, pin_of

NO_TOKEN = "it needs a token (--token or ONSTAGE_TOKEN)"

_PATIENCE_SECONDS = 5.0


class Peer(NamedTuple):
    """With no certificate, it is on this machine and speaks without TLS."""

    certificate: bytes | None = None
    """In DER form."""
    name: str = ""
    """A host that the certificate is good for."""


def identify(address: Address, token: Token | None) -> Peer:
    """Raises OSError if nothing answers, and InputError if what answers can't be trusted."""
    with _connect(address) as plain:
        local = ipaddress.ip_address(plain.getpeername()[0]).is_loopback
        try:
            with _context(verify=False).wrap_socket(plain) as secured:
                certificate = secured.getpeercert(binary_form=True) or b""
        except ssl.SSLError as error:
            if error.reason not in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                raise
            if local:
                return Peer()
            raise InputError(
                f"{address} answers without TLS, so it is not a learner's --listen address"
            ) from None
    if token is None:
        raise InputError(f"{address} can't be joined: {NO_TOKEN}")
    if token.pin is None:
        return _vouched_for(address)
    if token.pin != pin_of(certificate):
        raise InputError(
            f"{address} shows another certificate than the one that the token pins, so nothing was "
            "sent to it. Is the token another run's?"
        )
    return Peer(certificate, _a_name_in(certificate, address))


def _vouched_for(address: Address) -> Peer:
    context = _context(verify=True)
    context.load_default_certs()
    context.check_hostname = True
    try:
        with _handshake(address, context) as secured:
            return Peer(secured.getpeercert(binary_form=True), address.host)
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"the token is wrong: it does not pin the certificate of {address}, and no authority "
            f"vouches for that ({error.verify_message}). Use the one that the learner prints"
        ) from None


def _a_name_in(certificate: bytes, address: Address) -> str:
    """Python decodes a certificate only in a handshake that verifies it."""
    context = _context(verify=True)
    context.load_verify_locations(cadata=certificate)
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        with _handshake(address, context) as secured:
            fields: Any = secured.getpeercert() or {}
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"the certificate of {address} is no good: {error.verify_message}"
        ) from None
    for kind, name in fields.get("subjectAltName", ()):
        if kind == "DNS":
            return name.replace("*", "any")
        if kind == "IP Address":  # gRPC compares it as text, in its shortest form.
            return str(Address(str(ipaddress.ip_address(name.strip())), address.port))
    return address.host


def _context(verify: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
    return context


def _connect(address: Address) -> socket.socket:
    return socket.create_connection(address, _PATIENCE_SECONDS)


@contextlib.contextmanager
def _handshake(address: Address, context: ssl.SSLContext) -> Iterator[ssl.SSLSocket]:
    with (
        _connect(address) as plain,
        context.wrap_socket(plain, server_hostname=address.host) as tls,
    ):
        yield tls
