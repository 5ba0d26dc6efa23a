"""gRPC channels and servers, with Onstage's limits and token rule."""

import hmac
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from onstage_protos.addresses import Address

MAX_MESSAGE_BYTES = 64 << 20
MAX_ACTORS = 1000

_SIZES = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]


def open_channel(address: Address, max_receive: int = MAX_MESSAGE_BYTES) -> grpc.Channel:
    options = {
        **dict(_SIZES),
        "grpc.max_receive_message_length": max_receive,
        "grpc.enable_http_proxy": 0,  # `http_proxy` would send loopback calls to the proxy.
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 2000,
        "grpc.use_local_subchannel_pool": 1,  # Or a new channel inherits another's back-off.
    }
    return grpc.insecure_channel(str(address), list(options.items()))


def credentials(token: str | None) -> tuple[tuple[str, str], ...]:
    """The metadata that every call carries."""
    return (("authorization", f"Bearer {token}"),) if token else ()


def make_server(token: str | None) -> grpc.Server:
    # An actor has up to three calls open. Threads are made only as they are needed.
    calls = 3 * MAX_ACTORS + 16
    return grpc.server(
        ThreadPoolExecutor(calls, thread_name_prefix="grpc"),
        interceptors=[_RequireToken(token)] if token else [],
        # With SO_REUSEPORT, gRPC's default, two learners would share a port without a word.
        options=[*_SIZES, ("grpc.so_reuseport", 0)],
        maximum_concurrent_rpcs=calls,
    )


class _RequireToken(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        given = dict(details.invocation_metadata).get("authorization", "")
        if hmac.compare_digest(given.encode(), self._expected):
            return continuation(details)
        reason = "the token is wrong" if given else "it needs a token (--token or ONSTAGE_TOKEN)"

        def refuse(_requests: Any, context: grpc.ServicerContext) -> Any:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, reason)

        # As a stream, so that the call is refused before its request is read.
        return grpc.stream_stream_rpc_method_handler(refuse)
