"""gRPC channels, with Onstage's limits."""

import ssl
from typing import NamedTuple

import grpc

from onstage_protos.addresses import Address
from onstage_protos.tokens import Token, pin_of

MAX_MESSAGE_BYTES = 64 << 20
MAX_ACTORS = 1000

SIZE_LIMITS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
}
# A machine that loses power, or a NAT that forgets a connection, says nothing. Pings find out.
KEEPALIVE = {
    "grpc.keepalive_time_ms": 5_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
}


REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
)
"""Trying again would not help."""


class Peer(NamedTuple):
    """With no certificate, it is on this machine and speaks without TLS."""

    certificate: bytes | None = None
    """In DER form."""
    name: str = ""
    """A host that the certificate is good for."""

    @property
    def pin(self) -> str | None:
        return pin_of(self.certificate) if self.certificate else None


def open_channel(address: Address, peer: Peer | None = None, **options: int) -> grpc.Channel:
    """`peer` is what `identify` found there, and None only for a child of this process.

    `options` are gRPC's own, less their `grpc.`.
    """
    chosen: dict[str, int | str] = {
        **SIZE_LIMITS,
        **(KEEPALIVE if peer else {}),
        "grpc.enable_http_proxy": 0,  # `http_proxy` would send loopback calls to the proxy.
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 2000,
        "grpc.use_local_subchannel_pool": 1,  # Or a new channel inherits another's back-off.
        **{f"grpc.{name}": value for name, value in options.items()},
    }
    if not (peer and peer.certificate):
        return grpc.insecure_channel(str(address), list(chosen.items()))
    trusted = grpc.ssl_channel_credentials(ssl.DER_cert_to_PEM_cert(peer.certificate).encode())
    chosen["grpc.ssl_target_name_override"] = peer.name
    return grpc.secure_channel(str(address), trusted, list(chosen.items()))


def credentials(token: Token | None) -> tuple[tuple[str, str], ...]:
    """The metadata that every call carries."""
    return (("authorization", f"Bearer {token.secret}"),) if token else ()
