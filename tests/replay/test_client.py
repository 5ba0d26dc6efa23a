"""Reverb's tables, and the embedded ones that stand in for them."""

import json
import os
from concurrent.futures import wait
from pathlib import Path

import numpy as np
import pytest

from harness import succeed
from onstage_replay.embedded import EmbeddedTables
from onstage_replay.reverb.client import ReverbClient, ReverbError
from onstage_replay.reverb.environment import ensure_python
from onstage_replay.reverb.server import ReverbServer
from onstage_replay.tables import Table

TABLES = [
    Table.queue("ours", 3),
    Table.queue("theirs", 3),
    Table("best", 2, remover="min_heap"),
    Table("ranked", 10, sampler="prioritized"),
    Table("recent", 3),
    Table("paced", 9, min_size_to_sample=2, samples_per_insert=2, min_surplus=1, max_surplus=6),
    Table("twice", 9, max_times_sampled=2),
]


@pytest.fixture
def server(tmp_path):
    server = ReverbServer(TABLES, tmp_path / "reverb.log")
    server.path = server.wait_until_ready()
    yield server
    server.stop()


@pytest.fixture(params=["reverb", "embedded"])
def client(request):
    if request.param == "reverb":
        client = ReverbClient(request.getfixturevalue("server").path)
    else:
        client = EmbeddedTables(TABLES)
    yield client
    client.close()


ONLY_REVERB = pytest.mark.parametrize("client", ["reverb"], indirect=True)


def items(*values):
    return [np.array(values).reshape(-1, 1)]


def values(samples):
    return [int(sample.columns[0][0]) for sample in samples]


@pytest.mark.parametrize("size", [1, 127, 128, 253, 255, 0xFDFE, 0xFEFF, 0xFFFF, 1 << 21])
def test_items_that_do_not_compress_come_back_whole(size, client):
    rng = np.random.default_rng(0)
    columns = [rng.integers(0, 256, (3, 1, size), np.uint8) for _ in range(2)]
    keys = client.insert("ours", columns, priority=[1.0, 0.0, -2.5]).result(10)
    samples = client.sample("ours", 3, timeout=10)
    assert [(s.key, s.priority) for s in samples] == list(zip(keys, [1, 0, -2.5], strict=True))
    np.testing.assert_array_equal([s.columns for s in samples], np.stack(columns, axis=1))


@pytest.mark.parametrize("compressible", [False, True])
@pytest.mark.long
@ONLY_REVERB
def test_this_client_and_the_official_one_read_what_the_other_wrote(compressible, server, client):
    obs = np.random.default_rng(0).uniform(0, 10, (3, 40, 2)).astype(np.float32)
    obs = obs // 5 if compressible else obs
    columns = [obs, obs[..., 0] > 5, obs.astype(np.uint8)]
    client.insert("ours", columns, priority=1.5).result(10)
    script = Path(__file__).with_name("official_client.py")
    address = f"unix:/proc/{os.getpid()}/fd/{server.path.name}"
    read = json.loads(succeed(script, address, program=[ensure_python(), "-I"]).stdout)
    assert read == [
        {"priority": 1.5, "columns": [[c.dtype.name, c[row].tolist()] for c in columns]}
        for row in range(3)
    ]

    across_chunks, delta_encoded = client.sample("theirs", 2, timeout=10)
    assert across_chunks.priority == 2.5
    assert [c.tolist() for c in across_chunks.columns] == [[1, 2, 3, 4], [2.0, 2.0]]
    assert [c.dtype.name for c in across_chunks.columns] == ["int32", "float32"]
    assert delta_encoded.columns[0].tolist() == [[5, -5], [3, -3], [9, -9]]


def test_a_full_queue_holds_inserts_back_and_gives_each_item_once_in_order(client):
    insert = client.insert("ours", items(1, 2, 3, 4, 5))
    assert not wait([insert], 0.3).done
    assert client.sizes()["ours"] == 3
    assert values(client.sample("ours", 2, timeout=10)) == [1, 2]
    insert.result(10)
    assert values(client.sample("ours", 9, timeout=0.3)) == [3, 4, 5]
    assert client.sample("ours", 1, timeout=0.05) == []


def test_items_larger_than_a_default_grpc_message_come_back_whole(client):
    data = np.random.default_rng(0).integers(0, 256, (2, 1, 6 << 20), np.uint8)
    client.insert("ours", [data]).result(30)
    np.testing.assert_array_equal([s.columns[0] for s in client.sample("ours", 2, 10)], data)


def test_priorities_decide_what_is_kept_and_sampled(client):
    for rank in (5, 1, 9):
        client.insert("best", items(rank), priority=rank).result(10)
    assert set(values(client.sample("best", 60, 10))) == {5, 9}

    keys = client.insert("ranked", items(1, 2, 3), priority=[0, 1, 1]).result(10)
    client.delete("ranked", [keys[1], 12345])
    assert {(*values([s]), s.probability) for s in client.sample("ranked", 30, 10)} == {(3, 1.0)}


def test_the_oldest_items_make_room_and_a_reset_empties_a_table(client):
    keys = client.insert("recent", items(1, 2, 3, 4, 5)).result(10)
    client.delete("recent", [keys[3]])
    assert {(*values([s]), s.probability) for s in client.sample("recent", 60, 10)} == {
        (3, 0.5),
        (5, 0.5),
    }
    client.reset("recent")
    assert client.sizes()["recent"] == client.ask_sizes().result(10)["recent"] == 0


def test_new_priorities_give_new_chances(client):
    keys = client.insert("ranked", items(1, 2)).result(10)
    client.prioritize("ranked", [keys[1], 12345], [3.0, 9.0])
    samples = client.sample("ranked", 400, 10)
    assert {(*values([s]), s.probability) for s in samples} == {(1, 0.25), (2, 0.75)}
    assert values(samples).count(2) > 240


def test_the_rate_limiter_paces_both_sides(client):
    client.insert("paced", items(1)).result(10)
    assert client.sample("paced", 1, timeout=0.05) == []
    client.insert("paced", items(2, 3)).result(10)
    held = client.insert("paced", items(4))
    assert not wait([held], 0.2).done
    assert len(client.sample("paced", 2, timeout=10)) == 2
    held.result(10)
    assert len(client.sample("paced", 9, timeout=0.3)) == 5


def test_an_item_goes_once_it_has_been_sampled_enough(client):
    client.insert("twice", items(1, 2, 3)).result(10)
    assert sorted(values(client.sample("twice", 6, 10))) == [1, 1, 2, 2, 3, 3]
    assert client.sizes()["twice"] == 0


def test_closing_fails_the_inserts_that_wait(client):
    waiting = client.insert("ours", items(1, 2, 3, 4))
    client.close()
    for insert in (waiting, client.insert("ours", items(5))):
        with pytest.raises(ReverbError):
            insert.result(10)


@ONLY_REVERB
def test_a_dead_server_fails_every_call_instead_of_hanging(server, client):
    waiting = client.insert("ours", items(1, 2, 3, 4))
    server.stop()
    for call in (
        lambda: waiting.result(10),
        lambda: client.insert("ours", items(1)).result(10),
        lambda: client.sample("ours", 1, 10),
        client.sizes,
    ):
        with pytest.raises(ReverbError):
            call()


def test_a_table_whose_sampler_and_limiter_would_wait_on_each_other_is_refused():
    with pytest.raises(ValueError, match="could never hold"):
        Table("t", max_size=10, min_size_to_sample=11)
    with pytest.raises(ValueError, match="could never hold"):
        Table("t", max_size=10, min_size_to_sample=5, max_surplus=4)
