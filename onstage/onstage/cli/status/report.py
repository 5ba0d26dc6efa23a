"""Fetches a learner's status, and prints it."""

import http.client
import json
from collections.abc import Mapping
from typing import Any

import grpc
from rich.console import Console
from rich.table import Column, Table

from onstage.cli.status.lineage import draw_population
from onstage.launch.console import Status, describe
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import MAX_MESSAGE_BYTES, open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.text import printable
from onstage_protos.v1 import learner_pb2, learner_pb2_grpc

_TIMEOUT_SECONDS = 10.0


def fetch_status(address: Address, token: Token | None) -> Status:
    """Asks either of a learner's ports. Only the gRPC port can need a token."""
    try:
        status = json.loads(_over_http(address) or _over_grpc(address, token))
    except OSError as error:
        raise OnstageError(f"no learner answers at {address}: {error.strerror or error}") from None
    except (json.JSONDecodeError, UnicodeError):
        status = None
    if not isinstance(status, dict) or "bottleneck" not in status:
        raise OnstageError(f"the server at {address} is not a learner. Check the address")
    return status


def _over_http(address: Address) -> bytes | None:
    """None if what listens there speaks something else."""
    connection = http.client.HTTPConnection(*address, timeout=_TIMEOUT_SECONDS)
    try:
        connection.request("GET", "/api/status")
        return connection.getresponse().read(MAX_MESSAGE_BYTES)
    except (http.client.HTTPException, ConnectionResetError):
        return None
    finally:
        connection.close()


def _over_grpc(address: Address, token: Token | None) -> str:
    with open_channel(address, identify(address, token)) as channel:
        ask = learner_pb2_grpc.LearnerStub(channel).GetStatus
        try:
            return ask(learner_pb2.StatusRequest(), _TIMEOUT_SECONDS).json
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise InputError(f"the learner at {address} refused: {error.details()}") from None
            raise OnstageError(f"no learner answers at {address}: {error.details()}") from None


def print_status(status: Status) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    counts = (Column(name, justify="right") for name in ("envs", "steps/s", "busy", "late"))
    table = Table(
        Column("actor", overflow="fold"), "state", "backend", *counts, box=None, pad_edge=False
    )
    for actor in status["actors"]:
        table.add_row(
            *(printable(actor[key]) for key in ("name", "state", "backend")),
            *(f"{actor[key]:,.0f}" for key in ("envs", "steps_per_second")),
            f"{actor['busy_share']:.0%}",
            "" if actor["late_share"] is None else f"{actor['late_share']:.2%}",
        )
    console.print(f"{printable(status['run'])}: {describe(status).strip()}", soft_wrap=True)
    console.print(printable(status["bottleneck"]), style="bold", soft_wrap=True)
    if status["actors"]:
        console.print("", table, "")
    for actor in status["actors"]:
        if (device := actor["device"]) and actor["state"] == "connected":
            timings = [
                f"{label} {1000 * device[key]:.2f} ms"
                for key, label in (
                    ("jitter_p99", "jitter p99"),
                    ("round_trip_median", "round trip"),
                )
                if key in device
            ]
            line = f"Device {actor['name']}: {', '.join([device['state'], *timings])}"
            console.print(printable(line), soft_wrap=True)
    console.print(f"Tables: {_list(status['table_size'])}", soft_wrap=True)
    if status["shards"]:
        shards = ", ".join(f"{address} {state}" for address, state in status["shards"].items())
        console.print(f"Shards: {printable(shards)}", soft_wrap=True)
    dropped = {cause: count for cause, count in status["dropped_snippets"].items() if count}
    console.print(f"Dropped: {_list(dropped)}", soft_wrap=True)
    if status["population"]:
        for line in ["", *draw_population(status["population"])]:
            console.print(printable(line), soft_wrap=True)


def _list(counts: Mapping[str, Any]) -> str:
    return printable(", ".join(f"{name} {counts[name]:,}" for name in sorted(counts)) or "none")
