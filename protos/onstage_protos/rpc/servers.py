"""gRPC servers: the token check on every call, and the standard health and reflection services."""

import hmac
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from onstage_protos.rpc.channels import KEEPALIVE, MAX_ACTORS, SIZE_LIMITS
from onstage_protos.rpc.identity import Certificate, Identity
from onstage_protos.rpc.peers import NO_TOKEN, PROOF
from onstage_protos.rpc.tokens import Token, proof_of


def make_server(identity: Identity, services: Sequence[str]) -> grpc.Server:
    """A server with no port yet. `services` are the full names of the services to be added."""
    token = identity.token or identity.user_token
    assert token and identity.certificate, "`to_listen_on` completes an identity"
    # An actor has up to three calls open. Threads are made only as they are needed.
    calls = 3 * MAX_ACTORS + 16
    options = {
        **SIZE_LIMITS,
        "grpc.http2.min_ping_interval_without_data_ms": KEEPALIVE["grpc.keepalive_time_ms"] // 2,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.keepalive_time_ms": 60_000,  # So that a vanished actor's connection is let go.
        "grpc.so_reuseport": 0,  # With gRPC's default, two learners would share a port.
    }
    server = grpc.server(
        ThreadPoolExecutor(calls, thread_name_prefix="grpc"),
        interceptors=[_RequireToken(token, identity.certificate)],
        options=list(options.items()),
        maximum_concurrent_rpcs=calls,
    )
    checks = health.HealthServicer()
    for service in services:
        checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    standard = (health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection([*services, *standard], server)
    return server


class _RequireToken(grpc.ServerInterceptor):
    def __init__(self, token: Token, certificate: Certificate) -> None:
        self._secret, self._pin = token.secret, certificate.pin
        self._proving = threading.Lock()

    def _proof(self) -> str:
        """Made at the first refusal, and only once: it takes 32 MiB and a tenth of a second."""
        with self._proving:
            return proof_of(self._secret, self._pin)

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        given = dict(details.invocation_metadata).get("authorization", "")
        secret = Token.parse(given.removeprefix("Bearer ")).secret
        if hmac.compare_digest(secret.encode(), self._secret.encode()):
            return continuation(details)
        reason = "the token is wrong" if given else NO_TOKEN

        def refuse(_requests: Any, context: grpc.ServicerContext) -> Any:
            context.set_trailing_metadata(((PROOF, self._proof()),))
            context.abort(grpc.StatusCode.UNAUTHENTICATED, reason)

        # As a stream, so that the call is refused before its request is read.
        return grpc.stream_stream_rpc_method_handler(refuse)
