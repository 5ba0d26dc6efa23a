"""gRPC channels, with Onstage's limits."""

import ssl
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token, pin_of

MAX_MESSAGE_BYTES = 64 << 20
MAX_ACTORS = 1000
RECONNECT_SECONDS = 0.5
"""The longest pause between two tries to reach a server that is down."""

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
    "grpc.max_reconnect_backoff_ms": int(1000 * RECONNECT_SECONDS),
    "grpc.use_local_subchannel_pool": 1,  # Or a new channel inherits another's back-off.
}

REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
)
"""The status codes after which a retry would not help."""


class Peer(NamedTuple):
    """A server that has passed `identify`."""

    ip: str
    """The IP address at which it answered."""
    certificate: bytes
    """In DER form."""
    name: str
    """A host name that the certificate is valid for."""
    token: Token | None = None
    """The token to send it, once it is trusted."""

    @property
    def pin(self) -> str:
        return pin_of(self.certificate)


def open_channel(address: Address, peer: Peer) -> grpc.Channel:
    """A TLS channel to the `peer` that `identify` found at `address`. Calls carry its token.

    It dials the peer's IP address, since gRPC's resolver knows fewer names than the system's.
    """
    options = {**_OPTIONS, **KEEPALIVE, "grpc.ssl_target_name_override": peer.name}
    trusted = grpc.ssl_channel_credentials(ssl.DER_cert_to_PEM_cert(peer.certificate).encode())
    scheme = "ipv6" if ":" in peer.ip else "ipv4"
    target = f"{scheme}:{Address(peer.ip.replace('%', '%25'), address.port)}"
    channel = grpc.secure_channel(target, trusted, list(options.items()))
    return grpc.intercept_channel(channel, _SendToken(peer.token)) if peer.token else channel


class _SendToken(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """Adds the token to each call. gRPC's own call credentials would start a thread per call."""

    def __init__(self, token: Token) -> None:
        self._metadata = credentials(token)

    def _add_token(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return continuation(client_call_details._replace(metadata=self._metadata), request)

    intercept_unary_unary: Any = _add_token
    intercept_unary_stream: Any = _add_token
    intercept_stream_stream: Any = _add_token


def credentials(token: Token | None) -> tuple[tuple[str, str], ...]:
    """The call metadata that carries a token."""
    return (("authorization", f"Bearer {token.secret}"),) if token else ()


def open_unix_channel(socket_path: Path) -> grpc.Channel:
    """A channel to a child of this process, with no TLS and no limit on a reply's size."""
    options = {**_OPTIONS, "grpc.max_receive_message_length": -1}
    return grpc.insecure_channel(f"unix:{socket_path}", list(options.items()))
