"""A health check: `python -m onstage_protos.rpc.health HOST:PORT` exits 0 if it serves."""

import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import check_token
from onstage_protos.runtime.errors import InputError


def serves(address: Address) -> bool:
    with open_channel(address, identify(address, check_token(None))) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        reply = check(health_pb2.HealthCheckRequest(), 5.0)
    return reply.status == health_pb2.HealthCheckResponse.SERVING


if __name__ == "__main__":
    try:
        sys.exit(not serves(Address.parse_remote(sys.argv[1])))
    except (OSError, InputError, grpc.RpcError) as error:
        sys.exit(f"error: {error}")
