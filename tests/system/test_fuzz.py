"""Whatever a decoder is given, it reads it or refuses it with a reason."""

import contextlib
import json
import random
import shutil
from collections import Counter
from pathlib import Path

import grpc
import numpy as np
import pytest

from frame_parts import CAMERA, stacked_snippets
from frame_parts import SPEC as IMAGES
from fuzzing import damaged, stretched, twisted
from harness import (
    ROOT,
    SPEC,
    HandActor,
    connect,
    constant_policy,
    get,
    make_snippets,
    serving,
    until,
)
from onstage.config.sources import resolve
from onstage_actors.client.membership import assemble
from onstage_envs.tasks.dash.levels.files import pack, read_level
from onstage_envs.tasks.dash.recording.files import read_recording
from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.monitoring.curves import read_curves
from onstage_learner.server.weights import WeightsBoard
from onstage_protos import PROTOCOL_VERSION
from onstage_protos.data import tensor_file
from onstage_protos.data.frames import pack as pack_images
from onstage_protos.data.frames import unpack
from onstage_protos.data.policy import PolicyData
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Identity
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2, replay_pb2
from onstage_replay.archive import Archive
from onstage_replay.reverb import chunks
from onstage_replay.reverb.reverb_pb2 import InsertRequest
from onstage_replay.sharding.shard import serving_shard

SAMPLES = ROOT / "tests" / "samples"
CHECKPOINT = SAMPLES / "run-1" / "checkpoints" / "update-000000002.safetensors"
LEVEL = ROOT / "envs/onstage_envs/tasks/dash/levels/built_in/three-spikes.txt"


def refusals(read, inputs, kind=InputError):
    count = 0
    for each in inputs:
        try:
            read(each)
        except kind:
            count += 1
    return count


def as_files(contents, name):
    for content in contents:
        Path(name).write_bytes(content)
        yield Path(name)


def call(channel, method, data):
    """Returns the status. An exception in a handler would be UNKNOWN."""
    try:
        list(channel.unary_stream(f"/onstage.v1.{method}")(data, timeout=60))
    except grpc.RpcError as error:
        assert error.code().name != "UNKNOWN", error.details()
        return "unreadable" if "deserializing" in error.details() else error.code().name
    return "OK"


def variations(request, rng):
    yield damaged(request.SerializeToString(), rng)
    yield stretched(request, rng).SerializeToString()


def test_calls_to_the_learner(monkeypatch, caplog):
    caplog.set_level("CRITICAL", "grpc")
    monkeypatch.setattr("onstage_learner.server.service._WEIGHTS_WAIT_SECONDS", 0)
    rng, codes = random.Random(0), set()
    with serving(Path("run")) as learner, connect(learner.address) as channel:
        actor, env = HandActor(learner).join(), json.loads(learner.plan.orders.env_json)
        for i in range(200):
            beat = learner_pb2.HeartbeatRequest(
                ticket=actor.join().ticket, episodes=[{}, {}], episode_count=2
            )
            join = learner_pb2.JoinRequest(
                protocol_version=PROTOCOL_VERSION,
                spec_json=json.dumps(twisted(SPEC.model_dump(mode="json"), rng)),
                env_json=json.dumps(twisted(env, rng) if i % 2 else env),
                envs=1,
            )
            codes.add(call(channel, "Learner/Join", join.SerializeToString()))
            for method, request in {
                "Learner/Join": join,
                "Learner/Heartbeat": beat,
                "Learner/GetWeights": learner_pb2.WeightsRequest(ticket=actor.ticket),
                "Learner/GetLevels": learner_pb2.LevelsRequest(ticket=actor.ticket, count=2),
                "Replay/Insert": actor.request(make_snippets(1), i),
            }.items():
                codes |= {call(channel, method, data) for data in variations(request, rng)}
            stored = learner.intake.store.sample("queue", 8, learner.service.dtype, timeout=0)
            assert np.isfinite(stored["obs.policy"]).all()
            if i % 10 == 0:
                json.dumps(learner.status(), allow_nan=False)
        assert "onstage_episodes_total" in get(learner.web_address, "/metrics")
    assert codes == {"OK", "INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND", "unreadable"}


@pytest.mark.long
def test_packed_frames_are_refused_unless_the_learner_can_unpack_them():
    rng, codes, sent = random.Random(0), Counter(), stacked_snippets(1)
    sent[CAMERA] >>= 7  # So that they compress, and damage reaches the decompressor.
    with serving(Path("run")) as learner, connect(learner.address) as channel:
        actor, packed, stored = HandActor(learner).join(IMAGES), pack_images(sent), 0
        for i in range(300):
            request = actor.request(packed, i)
            column = next(column for column in request.columns if column.name == CAMERA)
            if i % 3:
                column.packed[0] = damaged(column.packed[0], rng)
            else:
                column.CopyFrom(stretched(column, rng))
            codes[code := call(channel, "Replay/Insert", request.SerializeToString())] += 1
            if code == "OK":
                stored += len(learner.intake.store.sample("queue", 1, sent.dtype, timeout=60))
    assert set(codes) == {"OK", "INVALID_ARGUMENT"}
    assert stored == codes["OK"] < 150


def test_saved_frames_whose_checksums_are_right():
    rng, dtype, opened = random.Random(0), stacked_snippets(1).dtype, 0
    (sample,) = (SAMPLES / "frames-2").iterdir()
    description, tensors = tensor_file.read(sample, {"replay": 2})
    for i in range(300):
        name = rng.choice([f"packed.{CAMERA}", f"packed_sizes.{CAMERA}"])
        data = damaged(tensors[name].tobytes(), rng)
        kind = np.dtype(rng.choice([tensors[name].dtype] * 5 + ["i1", "f4"]))
        changed = tensors | {name: np.frombuffer(data, kind, len(data) // kind.itemsize)}
        (folder := Path(str(i))).mkdir()
        (folder / sample.name).write_bytes(tensor_file.dumps("replay", 2, description, changed))
        opened += sum(len(unpack(s, dtype)) > 0 for s in Archive(folder, 9, IMAGES, dtype).read())
    assert 0 < opened < 150


def test_calls_to_a_shard():
    rng, codes = random.Random(0), set()
    with contextlib.ExitStack() as stack:
        used, spare = (
            stack.enter_context(serving_shard(Address("127.0.0.1", 0), Identity(), Path(log)))
            for log in "ab"
        )
        learner = stack.enter_context(serving(Path("run"), shards={used: None}))
        actor, (link,) = HandActor(learner).join(), learner.intake.shards.links
        until(lambda: link.up)
        channel, me = connect(used), actor.ticket.learner
        for _ in range(100):
            for method, request in {
                "Shard/Read": replay_pb2.ReadRequest(learner=me, table="queue", count=1),
                "Shard/Restore": replay_pb2.RestoreRequest(learner=me, table="queue", rows=b"a"),
                "Shard/TakeNew": replay_pb2.TakeNewRequest(learner=me, count=1),
                "Shard/Expire": replay_pb2.ExpireRequest(learner=me, keep=1),
            }.items():
                codes |= {call(channel, method, data) for data in variations(request, rng)}
        assert link.up

        channel = connect(spare)
        for i in range(30):
            poll = replay_pb2.PollRequest(protocol_version=PROTOCOL_VERSION, setup=link.setup)
            if i % 2:
                poll.setup.tables_json = json.dumps(
                    twisted(json.loads(link.setup.tables_json), rng)
                )
            else:
                poll.setup.CopyFrom(stretched(poll.setup, rng))
            codes.add(call(channel, "Shard/Poll", poll.SerializeToString()))
    assert codes >= {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "unreadable"}


def test_weights():
    rng, board = random.Random(0), WeightsBoard(0)
    board.publish(constant_policy(SPEC, [0.5]))
    (piece,) = board.newer_than(0, 0)

    def read(piece):
        assert (got := assemble([piece])) is None or got.policy.weights["0.bias"] == [0.5]

    assert refusals(read, (stretched(piece, rng) for _ in range(300))) > 100


def test_reverbs_chunks():
    rng = random.Random(0)
    data = chunks.insert_request("table", chunks.LEAST_KEY, [np.ones((1, 4, 3), np.int32)], 1.0)
    request = InsertRequest.FromString(data)

    def read(request):
        chunks.read_columns(request.items[0], {chunk.key: chunk for chunk in request.chunks})

    assert refusals(read, (stretched(request, rng) for _ in range(1000)), ValueError) > 100


@pytest.mark.parametrize(
    ("file", "read"),
    [
        (SAMPLES / "run-1" / "policy.safetensors", PolicyData.read),
        (CHECKPOINT, PolicyData.read),
        (CHECKPOINT, Checkpoint.read),
    ],
)
def test_files_of_tensors_whose_checksums_are_right(file, read):
    rng = random.Random(0)
    description, tensors = tensor_file.read(file, {"policy": 1, "checkpoint": 1})
    if description["kind"] == "checkpoint":
        description["tables"] = {"best": [["rank", "<f4", []]]}
        tensors["table.best"] = np.zeros(0, np.uint8)

    def variation():
        fewer = {name: tensor for name, tensor in tensors.items() if rng.random() > 0.1}
        changed = twisted(description, rng)
        return tensor_file.dumps("", 1, changed, rng.choice([tensors, tensors, fewer]))

    assert refusals(read, as_files((variation() for _ in range(300)), "file")) > 15


@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        ("checkpoint", CHECKPOINT.read_bytes, Checkpoint.read),
        ("level.txt", LEVEL.read_bytes, read_level),
        ("level.txt", lambda: pack(read_level(LEVEL)).encode(), read_level),
        ("recording.npz", (SAMPLES / "recording-1.npz").read_bytes, read_recording),
        ("my.yaml", (ROOT / "examples/pendulum.yaml").read_bytes, lambda p: resolve(str(p), {})),
    ],
)
def test_damaged_files(name, content, read):
    rng, data = random.Random(0), content()
    assert refusals(read, as_files((damaged(data, rng) for _ in range(200)), name)) > 50


def test_a_run_folders_own_files():
    rng, folder = random.Random(0), RunFolder(shutil.copytree(SAMPLES / "run-1", Path("run")))
    record, rows = folder.read_record(), folder.metrics.read_text().splitlines()
    records = (json.dumps(twisted(record, rng)).encode() for _ in range(200))
    assert refusals(lambda _: folder.read_record(), as_files(records, folder.record)) > 50
    for _ in range(200):
        lines = (json.dumps(twisted(json.loads(row), rng)) for row in rows * 5)
        folder.metrics.write_bytes(damaged("\n".join(lines).encode(), rng))
        json.dumps(read_curves(folder.metrics), allow_nan=False)
