"""One learner holds 500 actors over TLS, and actors follow its restarts.

A synthetic actor has a connection of its own, and makes the calls that a real one does: it fetches
every policy, sends heartbeats, and delivers one snippet of noise every 5 s.
"""

import asyncio
import contextlib
import itertools
import random
import ssl
import sys
import time
from functools import partial

import grpc

from cluster_parts import CHEETAH, Cluster, cluster, cpu_seconds, free_address, noise, status, until
from machine import describe, spread
from onstage_protos import PROTOCOL_VERSION
from onstage_protos.data.snippets import encode
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import KEEPALIVE, credentials
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import check_token
from onstage_protos.v1 import learner_pb2, learner_pb2_grpc, replay_pb2, replay_pb2_grpc

ACTORS, SECONDS, RESTARTS, PERIOD = 500, 60, 3, 5
RESTART_LIMIT = 25


async def serve_one_learner(channel: grpc.aio.Channel) -> None:
    learner, replay = learner_pb2_grpc.LearnerStub(channel), replay_pb2_grpc.ReplayStub(channel)
    token, protocol = credentials(check_token(None)), {"protocol_version": PROTOCOL_VERSION}
    orders = await learner.GetOrders(learner_pb2.OrdersRequest(**protocol), metadata=token)
    env = {"spec_json": CHEETAH.model_dump_json(), "env_json": orders.env_json, "envs": 1}
    joined = await learner.Join(learner_pb2.JoinRequest(**protocol, **env), metadata=token)
    wanted = learner_pb2.WeightsRequest(ticket=joined.ticket)
    beat, snippets = learner_pb2.HeartbeatRequest(ticket=joined.ticket), noise(1, orders)

    async def fetch() -> None:
        async for piece in learner.GetWeights(wanted, metadata=token):
            snippets["version"] = wanted.have_version = piece.version

    async def heartbeat() -> None:
        await asyncio.sleep((await learner.Heartbeat(beat, metadata=token)).interval_seconds)

    async def deliver() -> None:
        began = time.monotonic() + PERIOD * random.random()
        for number in itertools.count():
            await asyncio.sleep(began + PERIOD * number - time.monotonic())
            beat.steps += orders.snippet_length
            request = replay_pb2.InsertRequest(
                ticket=joined.ticket, first_sequence=number, table="queue", columns=encode(snippets)
            )
            while not (await replay.Insert(request, metadata=token)).stored:
                pass

    async def repeat(job) -> None:
        while True:
            await job()

    async with asyncio.TaskGroup() as jobs:
        jobs.create_task(repeat(heartbeat))
        while not wanted.have_version:
            await fetch()
        jobs.create_task(repeat(fetch))
        jobs.create_task(deliver())


async def act(address: Address) -> None:
    peer = identify(address, check_token(None))
    trusted = grpc.ssl_channel_credentials(ssl.DER_cert_to_PEM_cert(peer.certificate).encode())
    own = {"ssl_target_name_override": peer.name, "use_local_subchannel_pool": 1}
    own |= {"enable_http_proxy": 0, "max_reconnect_backoff_ms": 2000}
    options = [*KEEPALIVE.items(), *((f"grpc.{name}", value) for name, value in own.items())]

    async def one() -> None:
        channel = grpc.aio.secure_channel(str(address), trusted, options)
        while True:
            with contextlib.suppress(grpc.RpcError, ExceptionGroup):
                await serve_one_learner(channel)
            await asyncio.sleep(1 + random.random())

    await asyncio.gather(*(one() for _ in range(ACTORS)))


class Run:
    def __init__(self, here: Cluster, *words: str) -> None:
        self.listen, self.web = free_address(), free_address()
        words += ("run.checkpoint_seconds=2", "--run-dir", here.folder / "run", *here.tls)
        words += ("--listen", self.listen, "--metrics", self.web)
        words += ("algo.snippet_length=32",)  # As in gateway.py, since the estimates use both.
        self._start = partial(here.start, "learner", "halfcheetah", *words)
        self.learner = self._start()

    def stepping(self) -> int:
        return sum(row["steps_per_second"] > 0 for row in status(self.web)["actors"])

    def time_restarts(self, actors: int) -> float:
        seconds = []
        for _ in range(RESTARTS):
            self.learner.kill()
            self.learner.wait()
            began, self.learner = time.monotonic(), self._start()
            until(lambda: self.stepping() == actors and status(self.web)["algo"], every=0.5)
            seconds.append(time.monotonic() - began)
        print(
            f"  seconds from a restart until all step and it has updated: {spread(seconds, '.1f')}"
        )
        return max(seconds)


def a_few() -> None:
    print("4 real actors:")
    with cluster() as here:
        run = Run(here)
        here.start("actor", run.listen, "--processes", 4)
        until(lambda: status(run.web)["updates"] > 30)
        assert run.time_restarts(4) < RESTART_LIMIT


def a_crowd() -> None:
    print(f"{ACTORS} synthetic actors:")
    with cluster() as here:
        run = Run(here, "algo.batch_steps=16384")
        until(lambda: status(run.web))
        here.start(run.listen, program=[sys.executable, __file__])
        until(lambda: run.stepping() == ACTORS, every=1)
        time.sleep(5)
        before, cpu, counts = status(run.web), cpu_seconds(run.learner), []
        for _ in range(SECONDS // 3):
            time.sleep(3)
            counts.append(run.stepping())
        after, cpu = status(run.web), cpu_seconds(run.learner) - cpu
        seconds, steps = (after[key] - before[key] for key in ("time", "env_steps"))
        print(f"  connected and stepping: {spread(counts)}, of {len(after['actors'])} joins")
        print(f"  {steps:,} steps in {seconds:.0f} s, policy lag {after['policy_lag']:.1f}")
        print(f"  dropped snippets: {sum(after['dropped_snippets'].values())}")
        megabytes, threads = run.learner.memory_info().rss / 1e6, run.learner.num_threads()
        print(f"  the learner: {cpu / seconds:.2f} cores, {megabytes:,.0f} MB, {threads} threads")
        run.time_restarts(ACTORS)


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(act(Address.parse(sys.argv[1])))
    else:
        print(f"Actors and their learner, all on {describe()}. Medians and ranges.")
        a_few()
        a_crowd()
