"""What the cluster's benchmarks share: real commands on loopback, and synthetic snippets."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil

from machine import ONSTAGE
from onstage_protos.data.snippets import Snippets, snippet_dtype
from onstage_protos.data.spaces import Space
from onstage_protos.data.specs import EnvSpec
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Identity
from onstage_protos.v1.learner_pb2 import Orders

CHEETAH = EnvSpec(
    observations={"policy": Space(kind="box", shape=(17,))},
    action=Space(kind="box", shape=(6,), low=(-1,) * 6, high=(1,) * 6),
)


def noise(count: int, orders: Orders) -> Snippets:
    """HalfCheetah-sized snippets, which no compression shrinks."""
    snippets, rng = np.zeros(count, snippet_dtype(CHEETAH, orders)), np.random.default_rng(0)
    for name in ("obs.policy", "action", "log_prob", "reward"):
        snippets[name] = rng.uniform(-1, 0, snippets[name].shape)
    snippets["valid"] = True
    return snippets


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def fetch(address: str, route: str) -> bytes:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{route}", timeout=60) as reply:
        return reply.read()


def status(address: str) -> dict:
    return json.loads(fetch(address, "/api/status"))


def until(condition: Callable[[], object], every: float = 0.1) -> None:
    give_up = time.monotonic() + 300
    while time.monotonic() < give_up:
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(every)
    raise TimeoutError


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


class Cluster:
    """`tls` are the flags that make a server speak TLS on loopback, as it would on a network."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        made = Identity().to_listen_on(Address("0.0.0.0", 0), self.folder / "secrets")
        os.environ.update(ONSTAGE_TOKEN=made.token.reveal(), XDG_STATE_HOME=str(self.folder))
        self.token = made.token
        self.tls = ("--tls-cert", self.folder / "secrets" / "certificate.pem")

    def start(self, *words: object, program: list = ONSTAGE, **options: object) -> psutil.Popen:
        process = psutil.Popen([*program, *map(str, words)], stderr=subprocess.DEVNULL, **options)
        self._stack.callback(_end, process)
        return process


def _end(process: psutil.Popen) -> None:
    if process.poll() is None:
        process.kill()
        process.wait()


@contextlib.contextmanager
def cluster() -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        yield Cluster(stack)
