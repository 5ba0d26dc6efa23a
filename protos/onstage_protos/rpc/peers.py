"""Authenticates the server at an address, before any token is sent to it.

gRPC can't check a pin, and does not say why a handshake failed. So a handshake of Python's own
comes first, and gRPC is then told to accept nothing but the certificate that passed.
"""

import ipaddress
import socket
import ssl
from typing import Any

import grpc

from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import Peer, open_channel
from onstage_protos.rpc.tokens import Token, pin_of, proof_of
from onstage_protos.rpc.user_key import user_token
from onstage_protos.runtime.errors import InputError

NO_TOKEN = "it needs a token (--token or ONSTAGE_TOKEN)"
PROOF = "onstage-proof"

_TIMEOUT_SECONDS = 5.0
_NUMERIC = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV


def identify(address: Address, token: Token | None) -> Peer:
    """Raises OSError if nothing answers, and InputError if what answers can't be trusted.

    A loopback server that has this user's own key needs no `token`.
    """
    with _connect(address) as plain:
        ip, _ = socket.getnameinfo(plain.getpeername(), _NUMERIC)
        try:
            with _context(verify=False).wrap_socket(plain) as secured:
                certificate = secured.getpeercert(binary_form=True) or b""
        except ssl.SSLError as error:
            if error.reason not in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                raise
            raise InputError(
                f"{address} answers without TLS, so it is not a learner or a shard. Use the "
                "server's --listen address"
            ) from None
    found = Address(ip, address.port)
    if found.is_loopback and (own := user_token()) and own.pin == pin_of(certificate):
        token = own
    if token is None:
        whose = ". Without one, only the user who started it is let in" if found.is_loopback else ""
        raise InputError(f"{address} can't be used: {NO_TOKEN}{whose}")
    if token.pin not in (None, pin_of(certificate)):
        raise InputError(
            f"{address} has another certificate than the one that the token was made for, so "
            "nothing was sent to it. Check that the token belongs to this run"
        )
    peer = Peer(ip, certificate, _host_name_in(certificate, found))
    if token.pin is None and not _proves_itself(address, peer, token):
        raise InputError(
            f"the token is wrong: {address} did not prove that it has the same one, so nothing "
            "was sent to it"
        )
    return peer._replace(token=token)


def _proves_itself(address: Address, peer: Peer, token: Token) -> bool:
    """Whether the server knows the token's secret, which is not sent.

    A server answers a call that has no token with `proof_of` its secret and its certificate. A man
    in the middle has another certificate, and can't compute the proof for it.
    """
    with open_channel(address, peer) as channel:
        check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            check(b"", _TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise ConnectionError(error.details()) from None
            trailers: Any = error.trailing_metadata()
            return dict(trailers or ()).get(PROOF) == proof_of(token.secret, peer.pin)
    return False


def _host_name_in(certificate: bytes, address: Address) -> str:
    """Takes a second handshake, because Python decodes a certificate only when it verifies it."""
    context = _context(verify=True)
    context.load_verify_locations(cadata=certificate)
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        with _connect(address) as plain, context.wrap_socket(plain) as secured:
            fields: Any = secured.getpeercert() or {}
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"the certificate of {address} is not valid: {error.verify_message}"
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
    return socket.create_connection(address, _TIMEOUT_SECONDS)
