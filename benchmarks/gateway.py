"""HalfCheetah-sized steps a second through one gateway, over TLS, into Reverb."""

import itertools
import logging
import sys
import threading
import time

from cluster_parts import CHEETAH, cluster, cpu_seconds, free_address, noise, until
from machine import describe, spread
from onstage_protos.data.snippets import encode
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.rpc.tokens import check_token
from onstage_protos.v1 import learner_pb2, replay_pb2, replay_pb2_grpc
from onstage_replay.sharding.shard_link import ShardLink
from onstage_replay.sharding.sharded import ShardedStore
from onstage_replay.store import Store
from onstage_replay.tables import Table

ORDERS = learner_pb2.Orders(snippet_length=32)
SENDERS, REPEATS, SECONDS, LEARNER = 4, 5, 3, 1


def send(address: Address, actor: int, envs: int) -> None:
    token, snippets = check_token(None), noise(envs, ORDERS)
    insert = replay_pb2_grpc.ReplayStub(open_channel(address, identify(address, token))).Insert
    ticket = learner_pb2.Ticket(learner=LEARNER, actor=actor)
    for first in itertools.count(0, envs):
        request = replay_pb2.InsertRequest(
            ticket=ticket, first_sequence=first, table="table", columns=encode(snippets)
        )
        while not insert(request, 60).stored:
            pass


def measure(label: str, table: Table, envs: int) -> None:
    with cluster() as here:
        address = Address.parse(free_address())
        shard = here.start("replay", "--listen", address, *here.tls)
        link = ShardLink(address, here.token, LEARNER, threading.Event())
        local = Store([], here.folder / "reverb.log")
        store = ShardedStore([table], [link], local)
        store.set_up(CHEETAH, ORDERS)
        until(lambda: link.up)
        here.start(address, envs, program=[sys.executable, __file__])
        until(lambda: link.counts()["stored"])
        (reverb,), dtype = shard.children(), noise(1, ORDERS).dtype

        def reading() -> list[float]:
            steps = link.report()[0]["stored"] * ORDERS.snippet_length
            return [steps, time.monotonic(), cpu_seconds(shard), cpu_seconds(reverb)]

        rows = []
        for _ in range(1 + REPEATS):
            before = reading()
            while time.monotonic() < before[1] + SECONDS:
                if table.max_times_sampled:
                    store.sample("table", 512, dtype, 1)
                else:
                    time.sleep(0.1)
            steps, *seconds = (now - then for now, then in zip(reading(), before, strict=True))
            rows.append([steps / spent for spent in seconds])
        link.close()
        local.close()
    wall, gateway, server = map(spread, zip(*rows[1:], strict=True))
    print(f"{label}: {wall} steps/s\n  for each core: of the gateway {gateway}, of Reverb {server}")


if __name__ == "__main__":
    if sys.argv[1:]:
        for number in range(SENDERS):
            arguments = (Address.parse(sys.argv[1]), number, int(sys.argv[2]))
            threading.Thread(target=send, args=arguments).start()
    else:
        print(f"On {describe()}, medians and ranges of {REPEATS} x {SECONDS} s:")
        logging.disable()
        for envs in (64, 256):  # Snippets in a request. The halfcheetah preset has 64.
            measure(f"{envs} envs, in", Table("table", 10_000), envs)
            measure(f"{envs} envs, in and out of a queue", Table.queue("table", 1024), envs)
