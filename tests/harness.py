"""Running the real command line, and standing a real learner up for tests to talk to."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest

from forked_command import ForkedCommand
from onstage.config.sizing import make_orders
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_actors.policy.inference import Network
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.learner import Learner
from onstage_learner.plan import Plan
from onstage_protos import PROTOCOL_VERSION
from onstage_protos.data.graph.layers import PolicyBuilder
from onstage_protos.data.observations import parts_of, unflatten
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import encode, snippet_dtype
from onstage_protos.data.spaces import Space
from onstage_protos.data.specs import EnvSpec
from onstage_protos.rpc.channels import open_channel
from onstage_protos.rpc.peers import identify
from onstage_protos.v1 import learner_pb2, learner_pb2_grpc, replay_pb2, replay_pb2_grpc

ROOT = Path(__file__).resolve().parents[1]
ONSTAGE = [sys.executable, "-m", "onstage"]
PATIENCE = 120  # Only a failing test waits this long.

SPEC = EnvSpec(
    observations={"policy": Space(kind="box", shape=(3,))},
    action=Space(kind="box", shape=(1,), low=(-2,), high=(2,)),
)
"""Pendulum's."""


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **extra}


def _can_fork(arguments, program, env):
    """A test that needs a fresh interpreter for a learner passes `program=ONSTAGE`."""
    return program is None and not env and arguments[:1] in (["train"], ["learner"])


def run(*arguments, program=None, **env):
    arguments = list(map(str, arguments))
    if _can_fork(arguments, program, env):
        return _run_forked(arguments)
    command = [*(program or ONSTAGE), *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment(**env), timeout=3 * PATIENCE
    )


def _run_forked(arguments):
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = ForkedCommand(arguments, environment(), stdout, stderr)
        try:
            code = process.wait(3 * PATIENCE)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, stdout.read_text(), stderr.read_text())


def succeed(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def train_in_a_process(*arguments, **env):
    return succeed("train", *arguments, **env)


def until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def get(address, route):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{route}", timeout=PATIENCE) as reply:
        return reply.read().decode()


def metrics(run_dir):
    """The whole lines of metrics.jsonl so far."""
    path = Path(run_dir, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def latest(run_dir, key):
    rows = metrics(run_dir)
    return (rows[-1].get(key) if rows else 0) or 0


def left_behind():
    """What is in the working folder, but for the user's state folder, which tests keep there."""
    return [path for path in Path().iterdir() if path.name != "state"]


def record(run_dir):
    return json.loads(Path(run_dir, "run.json").read_text())


def status(run_dir):
    return json.loads(get(record(run_dir)["metrics"], "/api/status"))


def unaccounted(row):
    """Of a line of metrics: the snippets that actors made, less those whose fate is known."""
    not_fates = ("stale", "repeat", "malformed")
    drops = [n for k, n in row.items() if k.startswith("dropped_") and not k.endswith(not_fates)]
    return row["snippets_made"] - row["snippets_stored"] - row["snippets_in_transit"] - sum(drops)


def learns_more(command, run_dir="run"):
    """And the counts have agreed all along."""
    updates = latest(run_dir, "updates")
    command.until(lambda: latest(run_dir, "updates") > updates + 2)
    assert latest(run_dir, "snippets_stored")
    assert {unaccounted(row) for row in metrics(run_dir)} == {0}


class Command:
    def __init__(self, arguments, output, program=None, **env):
        self._output = output
        arguments = list(map(str, arguments))
        with output.open("w") as file:
            if _can_fork(arguments, program, env):
                self.process = ForkedCommand(arguments, environment(), output, output)
            else:
                command = [*(program or ONSTAGE), *arguments]
                self.process = subprocess.Popen(
                    command, stdout=file, stderr=file, env=environment(**env)
                )

    @property
    def output(self):
        return self._output.read_text()

    def until(self, condition):
        """Waits for `condition`, and fails at once if the command ends first."""

        def check():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, self.output
            return value

        return until(check)

    def says(self, text):
        self.until(lambda: text in self.output)

    def finish(self, signal=None):
        if signal:
            self.process.send_signal(signal)
        return self.process.wait(PATIENCE)


def make_plan(*words, what="Pendulum-v1", **fields):
    config = resolve(what, read_words(["algo.snippet_length=32", *words]))
    orders = make_orders(config, 1)
    text = config.to_yaml()
    return Plan(
        config.run, config.algo, orders, config.env.LOCAL, text, 1, time.monotonic(), **fields
    )


@contextlib.contextmanager
def serving(folder, *words, learning=False, **fields):
    """A learner in this process, with no actors. It updates only if `learning`."""
    stop = threading.Event()
    with Learner(make_plan(*words, **fields), RunFolder(folder), stop) as learner:
        thread = threading.Thread(target=learner.run if learning else None)
        thread.start()
        try:
            yield learner
        finally:
            stop.set()
            thread.join()


def make_snippets(count, length=32, spec=SPEC, version=0, seed=0):
    rng = np.random.default_rng(seed)
    snippets = np.zeros(count, snippet_dtype(spec, learner_pb2.Orders(snippet_length=length)))
    for name in snippets.dtype.names:
        if snippets[name].dtype.kind == "f":
            snippets[name] = rng.uniform(-1, 1, snippets[name].shape)
    snippets["valid"], snippets["version"] = True, version
    return snippets


def linear_policy(spec, *layers, log_std=-20.0):
    """From each layer's weight and bias, with no activation between them."""
    weights = {}
    for i, (weight, bias) in enumerate(layers):
        weights |= {f"{i}.weight": np.float32(weight), f"{i}.bias": np.float32(bias)}
    if spec.action.kind == "box":
        weights["log_std"] = np.full(spec.action.elements, log_std, np.float32)
    builder = PolicyBuilder(weights)
    x = builder.join([builder.observation(*named) for named in spec.parts("policy").items()])
    for i in range(len(layers)):
        x = builder.linear(x, str(i))
    builder.output("output", x, np.float32, [None, len(layers[-1][1])])
    head = "categorical" if spec.action.choices else "gaussian"
    return PolicyData(spec.observations["policy"], spec.action, head, builder.build(), weights)


def constant_policy(spec, outputs):
    return linear_policy(
        spec, (np.zeros((spec.observations["policy"].size, len(outputs))), outputs)
    )


def sample(policy, obs, random):
    """An actor's sampled actions, and their log-probabilities."""
    network, parts = Network(policy), parts_of(policy.observation)
    out = network.forward(policy.weights, unflatten(parts, np.asarray(obs)))
    return network.head.sample(np, policy.weights, out, random)


def connect(address, token=None):
    """A channel whose calls carry the token, or else the user's own."""
    return open_channel(address, identify(address, token))


def connect_bare(address, token=None):
    """A channel whose calls carry only the metadata that they are given."""
    return open_channel(address, identify(address, token)._replace(token=None))


def refusal(call):
    with pytest.raises(grpc.RpcError) as error:
        call()
    return f"{error.value.code().name}: {error.value.details()}"


class HandActor:
    """Speaks the protocol one call at a time."""

    def __init__(self, learner):
        self._channel = connect(learner.address, learner.identity.token)
        self._env_json = learner.plan.orders.env_json
        self.learner = learner_pb2_grpc.LearnerStub(self._channel)
        self.replay = replay_pb2_grpc.ReplayStub(self._channel)

    def join(self, spec=SPEC, **changes):
        fields = {
            "protocol_version": PROTOCOL_VERSION,
            "name": "by hand",
            "spec_json": spec.model_dump_json(),
            "env_json": self._env_json,
            "envs": 1,
        }
        reply = self.learner.Join(learner_pb2.JoinRequest(**fields | changes))
        self.joined, self.ticket, self.seed = reply, reply.ticket, reply.seed
        return self

    def request(self, snippets, first=0, table="queue"):
        return replay_pb2.InsertRequest(
            ticket=self.ticket, first_sequence=first, table=table, columns=encode(snippets)
        )

    def insert(self, snippets, first=0):
        return self.replay.Insert(self.request(snippets, first)).stored

    def weights(self, have=0):
        request = learner_pb2.WeightsRequest(ticket=self.ticket, have_version=have)
        return list(self.learner.GetWeights(request))
