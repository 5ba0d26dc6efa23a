"""Images stay packed all through replay, and come out of it whole."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest

from frame_parts import CAMERA, FRAME_BYTES, SPEC, assert_same, stacked_snippets
from harness import ROOT, HandActor, connect, refusal, serving, until
from onstage_learner.replay_feed import ReplayFeed
from onstage_protos.data import tensor_file
from onstage_protos.data.frames import pack, unpack
from onstage_protos.data.snippets import to_columns
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Identity
from onstage_protos.runtime.stopwatch import LEARNER_PHASES, Stopwatch
from onstage_protos.v1.replay_pb2 import RestoreRequest
from onstage_protos.v1.replay_pb2_grpc import ReplayStub, ShardStub
from onstage_replay import archive as archive_module
from onstage_replay.archive import Archive
from onstage_replay.ranking import snippets_of
from onstage_replay.rows import join_rows
from onstage_replay.sharding.shard import serving_shard
from onstage_replay.store import Store
from onstage_replay.tables import Table

SENT = stacked_snippets(6)
SENT[CAMERA][::2] = 0  # So that the packed sizes differ.
DTYPE, FOLDER = SENT.dtype, Path("replay")
ZSTANDARD = bytes.fromhex("28b52ffd")
FRAMES_BYTES = (6 + 3) * 36 * FRAME_BYTES
"""Of the distinct frames in `SENT`."""


def feed_of(learner):
    parts = (learner.service.dtype, Stopwatch(LEARNER_PHASES), lambda: None, lambda: 1)
    return ReplayFeed(learner.intake.store, learner.intake.shards, *parts, learner.registry)


def saved(dtype=DTYPE, folder=FOLDER):
    parts = list(Archive(folder, 100, SPEC, dtype).read())
    return unpack(np.concatenate(parts, dtype=parts[0].dtype), dtype) if parts else []


def save(snippets):
    archive = Archive(FOLDER, 100, SPEC, snippets.dtype)
    for start in range(0, len(snippets), 2):
        archive.add(snippets[start : start + 2])
    archive.save()
    assert archive.unsaved_bytes == 0
    return sorted(FOLDER.iterdir())


@pytest.fixture(params=["alone", pytest.param("sharded", marks=pytest.mark.long)])
def shards(request):
    if request.param == "alone":
        yield {}
        return
    with serving_shard(Address("127.0.0.1", 0), Identity(), Path("shard.log")) as address:
        yield {address: None}


def join(learner):
    actor = HandActor(learner).join(SPEC)
    for link in learner.intake.shards.links if learner.intake.shards else ():
        actor.replay = ReplayStub(connect(link.address))
        until(lambda link=link: link.up)
    return actor


def test_a_queue_gives_each_snippet_whole_less_the_stale_and_the_bad(shards):
    sent = SENT.copy()
    sent["version"][1] = -9
    sent["obs.policy.joints"][4, 0] = np.nan
    with serving(Path("run"), shards=shards) as learner:
        assert join(learner).insert(sent)
        batch = feed_of(learner).sample("queue", 4, max_lag=2)
    assert batch["sequence"].tolist() == [0, 2, 3, 5]
    assert_same(batch, sent)


def test_replay_is_saved_with_each_frame_once_and_is_drawn_whole_after_a_restart(shards):
    with serving(Path("run"), "algo.name=sac", shards=shards) as learner:
        actor = join(learner)
        learner.intake.restore(FOLDER, SPEC, DTYPE, "", ())
        actor.replay.Insert(actor.request(SENT, table="transitions"))
        until(lambda: learner.intake.steps() == 6 * 32)
        learner.intake.save()
    (file,) = FOLDER.iterdir()
    assert file.stat().st_size < 1.1 * FRAMES_BYTES

    with contextlib.ExitStack() as stack:
        anew = serving_shard(Address("127.0.0.1", 0), Identity(), Path("log"))
        shards = {stack.enter_context(anew): None} if shards else {}
        learner = stack.enter_context(serving(Path("run"), "algo.name=sac", shards=shards))
        actor, feed = join(learner), feed_of(learner)
        assert learner.intake.restore(FOLDER, SPEC, DTYPE, "", ()) == 6 * 32
        until(lambda: feed.sizes()["transitions"] == 6)
        drawn = feed.draw("transitions", 200)
        assert set(drawn["sequence"].tolist()) == set(range(6))
        assert_same(drawn, SENT)

        for address in shards:
            stub, rows = ShardStub(connect(address)), join_rows(pack(SENT[:1]))
            for spoilt in (rows[:-1], rows.replace(ZSTANDARD, bytes(4))):
                request = RestoreRequest(
                    learner=actor.ticket.learner, table="transitions", rows=spoilt
                )
                assert "bad snippets" in refusal(lambda r=request, s=stub: s.Restore(r))


@pytest.mark.parametrize("seed", [None, [0]])
def test_tables_hold_frames_once_and_have_them_again_when_reverb_dies(seed):
    sent = SENT.copy()
    sent["taken_over"][3] = True
    tables = [Table("t", 9, takeovers_to="copies"), Table("copies", 9), Table("demos", 9)]
    with contextlib.closing(Store(tables, Path("log"), seed)) as store:
        store.restore("t", Archive(FOLDER, 9, SPEC, DTYPE))
        store.insert("t", sent).result()
        store.preload("demos", sent[:2])
        assert FRAMES_BYTES < store.footprints()["t"].bytes < 1.1 * FRAMES_BYTES
        store.server.process.kill()
        until(store.revive)
        for table, numbers in (("t", range(6)), ("copies", [3]), ("demos", [0, 1])):
            drawn = until(lambda t=table: [*store.draw(t, 200, DTYPE).snippets])
            assert {int(snippet["sequence"]) for snippet in drawn} == set(numbers)
            assert_same(np.array(drawn), sent)


def test_a_ranked_table_of_images_can_be_drawn_from_and_saved():
    with serving(Path("run"), "algo.name=snippet-ppo", "algo.look_ahead=0") as learner:
        sent = stacked_snippets(3, orders=learner.plan.orders)
        sent["ends_at"], sent["rank"] = -1, [1, 2, 3]
        learner.service.spec = SPEC
        actor = join(learner)
        actor.replay.Insert(actor.request(sent, table="best"))
        assert_same(feed_of(learner).draw("best", 9), sent)
        assert_same(snippets_of(learner.intake.store.ranked()["best"]), sent)


def test_replay_that_was_saved_with_whole_images_still_opens():
    FOLDER.mkdir()
    data = tensor_file.dumps("replay", 2, {"task": ""}, to_columns(SENT))
    (FOLDER / "000000001.safetensors").write_bytes(data)
    assert_same(saved(), SENT)


def test_the_stored_sample_of_packed_replay_opens():
    expected = np.zeros(2, DTYPE)
    expected["sequence"], expected["valid"] = [0, 1], True
    time = np.arange(33)[:, None] + np.arange(4)
    expected[CAMERA] = time[:, :, None, None] + np.arange(24)
    expected["obs.policy.wrist"] = 2 * time[:, None, None, :] + np.arange(24)[:, None]
    folder = shutil.copytree(ROOT / "tests/samples/frames-2", Path("copy"))
    assert_same(saved(folder=folder), expected)


def test_a_large_save_is_written_a_file_at_a_time(monkeypatch):
    monkeypatch.setattr(archive_module, "_FILE_BYTES", FRAMES_BYTES // 2)
    assert len(save(SENT)) == 2
    assert saved()["sequence"].tolist() == list(range(6))


def test_images_of_another_shape_are_set_aside_and_come_back():
    save(SENT)
    columns = [(n, ("u1", (33, 4, 24, 25)) if n == CAMERA else DTYPE[n]) for n in DTYPE.names]
    assert saved(np.dtype(columns)) == []
    assert_same(saved(), SENT)


def test_a_file_whose_frames_are_malformed_is_set_aside_as_damaged():
    (file,) = save(SENT)
    description, tensors = tensor_file.read(file, {"replay": 2})
    tensors[f"packed.{CAMERA}"] = tensors[f"packed.{CAMERA}"][:-1]
    file.write_bytes(tensor_file.dumps("replay", 2, description, tensors))
    assert saved() == []
    assert file.with_suffix(".damaged").exists()
