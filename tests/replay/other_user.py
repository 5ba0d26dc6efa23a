"""Becomes another user, tries a learner and its Reverb, and prints how each try ended."""

import json
import os
import socket
import sys

import grpc

from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.runtime.errors import InputError

NOBODY = 65534


def outcome(attempt):
    try:
        attempt()
    except grpc.RpcError as error:
        return error.code().name
    except (OSError, InputError) as error:
        return type(error).__name__
    return "let in"


def connect_to(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


address, key, *sockets = Address.parse(sys.argv[1]), *sys.argv[2:]
# While this process can still import. The channel connects only at its first call.
without_token = identify(address, None)._replace(token=None)
insert = open_channel(address, without_token).unary_unary("/onstage.v1.Replay/Insert")
os.setgroups([])
os.setgid(NOBODY)
os.setuid(NOBODY)
tries = {
    "key": outcome(lambda: os.open(key, os.O_RDONLY)),
    "attach": outcome(lambda: identify(address, None)),
    "insert": outcome(lambda: insert(b"", 60)),
    "reverb": [outcome(lambda path=path: connect_to(path)) for path in sockets],
}
print(json.dumps(tries))
