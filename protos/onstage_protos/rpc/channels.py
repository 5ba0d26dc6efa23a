"""gRPC channels, with Onstage's limits."""

import ssl
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token, pin_of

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
_OPTIONS = {
    **SIZE_LIMITS,
    "grpc.enable_http_proxy": 0,  # `http_proxy` would send loopback calls to the proxy.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.use_local_subchannel_pool": 1,  # Or a new channel inherits another's back-off.
}

REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
)
"""Trying again would not help."""


class Peer(NamedTuple):
    """A server that has passed `identify`."""

    ip: str
    """At which it answered."""
    certificate: bytes
    """In DER form."""
    name: str
    """A host that the certificate is good for."""
    token: Token | None = None
    """What it may be shown."""

    @property
    def pin(self) -> str:
        return pin_of(self.certificate)


def open_channel(address: Address, peer: Peer) -> grpc.Channel:
    """`peer` is what `identify` found there. Every call carries its token.

    It dials the peer's IP address, since gRPC's resolver knows fewer names than the system's.
    """
    options = {**_OPTIONS, **KEEPALIVE, "grpc.ssl_target_name_override": peer.name}
    trusted = grpc.ssl_channel_credentials(ssl.DER_cert_to_PEM_cert(peer.certificate).encode())
    scheme = "ipv6" if ":" in peer.ip else "ipv4"
    target = f"{scheme}:{Address(peer.ip.replace('%', '%25'), address.port)}"
    channel = grpc.secure_channel(target, trusted, list(options.items()))
    return grpc.intercept_channel(channel, _ShowToken(peer.token)) if peer.token else channel


class _ShowToken(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """gRPC's own call credentials would start a thread for every call."""

    def __init__(self, token: Token) -> None:
        self._metadata = credentials(token)

    def _show(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return continuation(client_call_details._replace(metadata=self._metadata), request)

    intercept_unary_unary: Any = _show
    intercept_unary_stream: Any = _show
    intercept_stream_stream: Any = _show


def credentials(token: Token | None) -> tuple[tuple[str, str], ...]:
    """The metadata that shows a token."""
    return (("authorization", f"Bearer {token.secret}"),) if token else ()


def open_unix_channel(socket_path: Path) -> grpc.Channel:
    """To a child of this process, whose replies may be of any size."""
    options = {**_OPTIONS, "grpc.max_receive_message_length": -1}
    return grpc.insecure_channel(f"unix:{socket_path}", list(options.items()))
