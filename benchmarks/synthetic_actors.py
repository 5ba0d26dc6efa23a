"""Many actors in one process, which make the calls that real ones do and send noise.

Each has a connection of its own, fetches every policy, and sends heartbeats. It delivers a snippet
for each of its envs once a period. A line is printed when all have delivered to a new learner.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import ssl
import time
from collections import Counter

import grpc

from cluster_parts import CHEETAH, noise
from onstage_actors.client.backoff import backoff
from onstage_protos import PROTOCOL_VERSION
from onstage_protos.data.snippets import encode
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import KEEPALIVE, RECONNECT_SECONDS, SIZE_LIMITS, credentials
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import check_token
from onstage_protos.v1 import learner_pb2, learner_pb2_grpc, replay_pb2, replay_pb2_grpc


class Crowd:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._token = args, credentials(check_token(None))
        peer = identify(args.address, check_token(None))
        pem = ssl.DER_cert_to_PEM_cert(peer.certificate).encode()
        own = {"ssl_target_name_override": peer.name, "use_local_subchannel_pool": 1}
        own |= {"enable_http_proxy": 0, "initial_reconnect_backoff_ms": 100}
        own |= {"max_reconnect_backoff_ms": int(1000 * RECONNECT_SECONDS)}
        options = KEEPALIVE | SIZE_LIMITS | {f"grpc.{name}": value for name, value in own.items()}
        self._channel_settings = grpc.ssl_channel_credentials(pem), list(options.items())
        self._have_delivered = Counter[int]()

    async def act(self) -> None:
        await asyncio.gather(*map(self._follow_restarts, range(self._args.count)))

    async def _follow_restarts(self, index: int) -> None:
        channel = grpc.aio.secure_channel(str(self._args.address), *self._channel_settings)
        while True:
            with contextlib.suppress(grpc.RpcError, ExceptionGroup):
                await self._serve_one_learner(channel, index)
            await asyncio.sleep(backoff(9, RECONNECT_SECONDS))

    async def _serve_one_learner(self, channel: grpc.aio.Channel, index: int) -> None:
        args, token, protocol = self._args, self._token, {"protocol_version": PROTOCOL_VERSION}
        learner, gateway = learner_pb2_grpc.LearnerStub(channel), channel
        orders = await learner.GetOrders(learner_pb2.OrdersRequest(**protocol), metadata=token)
        env = {"spec_json": CHEETAH.model_dump_json(), "env_json": orders.env_json}
        request = learner_pb2.JoinRequest(**protocol, **env, envs=args.envs)
        ticket = (await learner.Join(request, metadata=token)).ticket
        wanted = learner_pb2.WeightsRequest(ticket=ticket)
        beat, snippets = learner_pb2.HeartbeatRequest(ticket=ticket), noise(args.envs, orders)
        if args.shards:
            shard = args.shards[index % len(args.shards)]
            gateway = grpc.aio.secure_channel(shard, *self._channel_settings)
        insert = replay_pb2_grpc.ReplayStub(gateway).Insert

        async def fetch() -> None:
            async for piece in learner.GetWeights(wanted, metadata=token):
                snippets["version"] = wanted.have_version = piece.version

        async def heartbeat() -> None:
            await asyncio.sleep((await learner.Heartbeat(beat, metadata=token)).interval_seconds)

        async def deliver() -> None:
            began = time.monotonic() + args.period * random.random()
            for number in itertools.count():
                await asyncio.sleep(began + args.period * number - time.monotonic())
                beat.steps += args.envs * orders.snippet_length
                request = replay_pb2.InsertRequest(
                    ticket=ticket,
                    first_sequence=number * args.envs,
                    table="queue",
                    columns=encode(snippets),
                )
                while not (await insert(request, metadata=token)).stored:
                    pass
                if not number:
                    self._have_delivered[ticket.learner] += 1
                    if self._have_delivered[ticket.learner] == args.count:
                        print("All have delivered.", flush=True)

        async def repeat(job) -> None:
            while True:
                await job()

        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(repeat(heartbeat))
            while not wanted.have_version:
                await fetch()
            jobs.create_task(repeat(fetch))
            jobs.create_task(deliver())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", type=Address.parse)
    parser.add_argument("--count", type=int, required=True)
    parser.add_argument("--envs", type=int, default=1)
    parser.add_argument("--period", type=float, default=5, help="in seconds")
    parser.add_argument("--shards", nargs="+", help="with the learner's token and certificate")
    asyncio.run(Crowd(parser.parse_args()).act())
