"""One learner holds 500 actors over TLS, and they follow its restarts.

Each actor has a connection of its own, and Onstage's own code for weights, heartbeats and snippets.
Only its env is missing: it sends one snippet of noise every 5 s.
"""

import contextlib
import random
import sys
import threading
import time
from functools import partial

from cluster_parts import CHEETAH, Cluster, cluster, cpu_seconds, free_address, noise, status, until
from machine import describe, spread
from onstage_actors.connection import Connection, Dismissed
from onstage_actors.membership import Membership
from onstage_protos import PROTOCOL_VERSION
from onstage_protos.addresses import Address
from onstage_protos.snippets import Parcel
from onstage_protos.tokens import check_token
from onstage_protos.v1 import learner_pb2

ACTORS, PROCESSES, SECONDS, RESTARTS = 500, 5, 60, 3
PERIOD = 5


def act(address: Address) -> None:
    connection = Connection(address, check_token(None))

    def call(method, request):
        return connection.persist(partial(method, request, **connection.options), connection.closed)

    while True:
        with contextlib.suppress(Dismissed):
            connection.dial()
            asking = learner_pb2.OrdersRequest(protocol_version=PROTOCOL_VERSION)
            orders = call(connection.learner.GetOrders, asking)
            request = learner_pb2.JoinRequest(
                protocol_version=PROTOCOL_VERSION,
                name="synthetic",
                spec_json=CHEETAH.model_dump_json(),
                env_json=orders.env_json,
                envs=1,
            )
            member = Membership(connection, call(connection.learner.Join, request))
            member.wait_for_weights(newer_than=0)
            snippets, due = noise(1, orders), time.monotonic() + PERIOD * random.random()
            while True:
                time.sleep(max(0, due - time.monotonic()))
                due = max(due, time.monotonic() - PERIOD) + PERIOD
                snippets["version"] = member.latest().version
                member.steps += orders.snippet_length
                member.send([Parcel(orders.table, snippets.copy())], [])


class Run:
    def __init__(self, here: Cluster, *words: str) -> None:
        self.listen, self.web = free_address(), free_address()
        words += ("run.checkpoint_seconds=2", "--run-dir", here.folder / "run", *here.tls)
        words += ("--listen", self.listen, "--metrics", self.web)
        self._start = partial(here.start, "learner", "halfcheetah", *words)
        self.learner = self._start()

    def stepping(self) -> int:
        return sum(row["steps_per_second"] > 0 for row in status(self.web)["actors"])

    def time_restarts(self, actors: int) -> None:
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


def a_few() -> None:
    print("4 real actors:")
    with cluster() as here:
        run = Run(here)
        here.start("actor", run.listen, "--processes", 4)
        until(lambda: status(run.web)["updates"] > 30)
        run.time_restarts(4)


def a_crowd() -> None:
    print(f"{ACTORS} synthetic actors:")
    with cluster() as here:
        run = Run(here, "algo.batch_steps=16384")
        for _ in range(PROCESSES):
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
        for _ in range(ACTORS // PROCESSES):
            threading.Thread(target=act, args=(Address.parse(sys.argv[1]),)).start()
    else:
        print(f"Actors and their learner, all on {describe()}. Medians and ranges.")
        a_few()
        a_crowd()
