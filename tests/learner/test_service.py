import json
from pathlib import Path

import grpc
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import (
    SPEC,
    HandActor,
    connect_bare,
    get,
    linear_policy,
    make_plan,
    make_snippets,
    refusal,
    serving,
    until,
)
from onstage_actors.client.connection import Connection
from onstage_actors.client.membership import Membership, assemble
from onstage_learner.server import actor_registry as registry
from onstage_protos.data.spaces import Space
from onstage_protos.data.tensor_file import DamagedError
from onstage_protos.rpc.channels import credentials
from onstage_protos.rpc.identity import Identity
from onstage_protos.rpc.tokens import Token
from onstage_protos.v1 import learner_pb2, learner_pb2_grpc, replay_pb2, replay_pb2_grpc

BATCH_OF_4 = ("algo.snippet_length=32", "algo.batch_steps=128", "algo.minibatch_steps=128")


@pytest.fixture
def learner(tmp_path):
    with serving(tmp_path / "run") as learner:
        yield learner


def wide_policy(width):
    random = np.random.default_rng(0).random
    return linear_policy(SPEC, (random((3, width)), random(width)), (random((width, 1)), [0]))


def test_a_refusal_shows_no_secret(learner):
    env = json.loads(learner.plan.orders.env_json)
    theirs = {**env, "kwargs": {"api_key": "hunter2", "size": 3}}
    message = refusal(lambda: HandActor(learner).join(env_json=json.dumps(theirs)))
    assert "its env.kwargs is {'api_key': '(hidden)', 'size': 3}" in message


def test_an_actor_that_does_not_fit_is_shown_both_sides_and_the_run_goes_on(learner):
    actor = HandActor(learner).join()
    wider = SPEC.model_copy(update={"observations": {"policy": Space(kind="box", shape=(4,))}})
    env = json.loads(learner.plan.orders.env_json)
    assert refusal(lambda: actor.join(protocol_version=7)) == (
        "FAILED_PRECONDITION: it speaks protocol 7, and the learner speaks 2"
    )
    shapes = refusal(lambda: actor.join(wider))
    assert shapes.index("Box([4])") < shapes.index("the run has") < shapes.index("Box([3])")
    assert refusal(lambda: actor.join(env_json=json.dumps({**env, "episode_length": 9}))) == (
        "FAILED_PRECONDITION: its env.episode_length is 9, and the run's is None"
    )
    for junk in ({"spec_json": "{"}, {"spec_json": '{"observations": {}}'}, {"env_json": "7"}):
        assert refusal(lambda junk=junk: actor.join(**junk)).startswith("INVALID_ARGUMENT")
    actor.join(env_json=json.dumps({**env, "backend": "cpu"}))
    assert len(learner.registry.rows()) == 2


def test_an_env_whose_batches_would_not_fit_in_memory_is_refused(learner):
    huge = SPEC.model_copy(update={"observations": {"policy": Space(kind="box", shape=(10**6,))}})
    assert "limit is 32 MiB" in refusal(lambda: HandActor(learner).join(huge))
    with serving(Path("other"), "algo.batch_steps=1048576") as other:
        wide = huge.model_copy(
            update={"observations": {"policy": Space(kind="box", shape=(2000,))}}
        )
        assert "limit is 4096 MiB" in refusal(lambda: HandActor(other).join(wide))


def test_with_a_token_every_call_needs_it(tmp_path):
    with serving(tmp_path / "run", identity=Identity(Token("s3cret"))) as learner:
        actor, bare = HandActor(learner).join(), connect_bare(learner.address, Token("s3cret"))
        actor.learner = learner_pb2_grpc.LearnerStub(bare)
        actor.replay = replay_pb2_grpc.ReplayStub(bare)
        for token, message in ((None, "needs a token"), (Token("s3cre"), "token is wrong")):
            for method, request in (
                (actor.learner.GetOrders, learner_pb2.OrdersRequest()),
                (actor.learner.Join, learner_pb2.JoinRequest()),
                (actor.learner.Heartbeat, learner_pb2.HeartbeatRequest(ticket=actor.ticket)),
                (actor.learner.GetWeights, learner_pb2.WeightsRequest(ticket=actor.ticket)),
                (actor.replay.Insert, replay_pb2.InsertRequest(ticket=actor.ticket)),
            ):
                with pytest.raises(grpc.RpcError, match=message) as error:
                    list(method(request, metadata=credentials(token)))
                assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert not any(b"s3cret" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_the_graph_is_sent_once_and_after_that_only_the_weights(learner):
    first, second = wide_policy(2), wide_policy(2)
    second.weights["1.bias"][:] = 7
    learner.weights.publish(first)
    connection = Connection(learner.address, None)
    connection.dial()
    member = Membership(connection, HandActor(learner).join().joined)
    member.wait_for_weights(newer_than=0)
    graph, version = member.latest().policy.graph, member.latest().version
    learner.weights.publish(second)
    member.wait_for_weights(newer_than=version)
    member.leave()
    connection.close()
    assert member.latest().policy.graph is graph
    assert member.latest().policy.weights["1.bias"] == [7]
    (piece,) = learner.weights.newer_than(version, 0, graph.digest)
    assert graph.data not in piece.data

    learner.weights.publish(wide_policy(3))
    assert (
        assemble(learner.weights.newer_than(version, 0, graph.digest), graph).policy.graph != graph
    )


def test_100_mb_of_weights_arrive_whole_and_the_newest_wins(learner):
    actor, policy = HandActor(learner).join(), wide_policy(5_300_000)
    learner.weights.publish(wide_policy(1))
    learner.weights.publish(policy)
    pieces = actor.weights()
    version, received, _ = assemble(pieces)
    assert pieces[0].total_bytes > 100 << 20
    assert version == learner.weights.version
    np.testing.assert_equal(received.weights, policy.weights)

    with pytest.raises(DamagedError):
        assemble(pieces[:1])
    pieces[0].crc32 ^= 1
    with pytest.raises(DamagedError, match="checksum"):
        assemble(pieces)


def test_versions_and_seeds_are_new_after_a_restart_that_saved_nothing(tmp_path):
    versions, seeds = [], []
    for _ in range(2):
        with serving(tmp_path / "run") as learner:
            seeds += [HandActor(learner).join().seed for _ in range(2)]
            for _ in range(2):
                learner.weights.publish(wide_policy(1))
                versions.append(learner.weights.version)
    assert versions == sorted(set(versions))
    assert len(set(seeds)) == 4


def test_a_repeated_heartbeat_is_counted_once(learner):
    actor = HandActor(learner).join()
    episodes = [learner_pb2.Episode(episode_return=x, length=5) for x in (1, 2, 6)]
    for sent in (2, 2, 3):
        beat = learner_pb2.HeartbeatRequest(
            ticket=actor.ticket, episodes=episodes[:sent], episode_count=sent, diverged=1
        )
        beat.seconds["physics"] = sent
        actor.learner.Heartbeat(beat)
    status = learner.status()
    assert (status["episodes"], status["episode_return"], status["diverged"]) == (3, 3, 1)
    assert status["actor_seconds"]["physics"] == 3


def test_the_actor_registry_is_bounded(learner, monkeypatch):
    monkeypatch.setattr(registry, "MAX_ACTORS", 2)
    actor = HandActor(learner).join().join()
    assert "its limit" in refusal(actor.join)
    monkeypatch.setattr(registry, "_LOST_SECONDS", 0)
    actor.join()
    assert len(learner.registry.rows()) == 1


def test_snippets_older_than_the_cap_are_dropped_and_counted(tmp_path):
    with serving(tmp_path / "run", *BATCH_OF_4, "algo.max_lag=2", learning=True) as learner:
        actor = HandActor(learner).join()
        version = until(actor.weights)[0].version
        until(lambda: actor.insert(make_snippets(4, version=version - 3)))
        until(lambda: learner.status()["dropped_snippets"]["stale"] == 4)
        assert learner.state.progress.updates == 0
        until(lambda: actor.insert(make_snippets(4, version=version - 2), first=4))
        assert until(lambda: actor.weights(have=version))[0].version == version + 1
        assert (learner.state.progress.updates, learner.status()["policy_lag"]) == (1, 2)


def test_a_learner_that_is_kept_waiting_says_what_for(tmp_path, caplog):
    caplog.set_level("INFO", "onstage")
    with serving(tmp_path / "run", *BATCH_OF_4, learning=True) as learner:
        actor = HandActor(learner).join()
        actor.insert(make_snippets(3, version=until(actor.weights)[0].version))
        until(lambda: "Waiting for snippets in 'queue': 3 of 4, from 1 actors" in caplog.text)


def test_the_http_port_serves_health_status_and_metrics_and_only_reads(learner):
    name = '"} 1\nonstage_fake{<b>'
    HandActor(learner).join(name=name).insert(make_snippets(2))
    address = learner.web_address
    assert get(address, "/healthz") == "ok\n"
    assert json.loads(get(address, "/api/status"))["actors"][0]["name"] == name
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(get(address, "/metrics"))
        for sample in family.samples
    }
    assert all(key[0].startswith("onstage_") and "fake" not in str(key) for key in samples)
    assert samples["onstage_actors", "connected"] == 1
    assert samples["onstage_table_size", "queue"] == 2
    with pytest.raises(OSError, match="404"):
        get(address, "/config.yaml")


def test_a_level_file_under_another_name_is_the_same_task(tmp_path):
    plans = []
    for name, x in (("a", 500), ("b #1", 500), ("c", 501)):
        (tmp_path / name).write_text(f"1,8,2,{x},3,15;")
        plans.append(make_plan(f"env.level={name!r}", what="dash"))
    assert plans[0].task() == plans[1].task() != plans[2].task()
    with serving(tmp_path / "run", "env.level=a", what="dash") as learner:
        HandActor(learner).join(env_json=plans[1].orders.env_json)
        other = plans[2].orders.env_json
        assert "env.level" in refusal(lambda: HandActor(learner).join(env_json=other))
