import grpc
import numpy as np
import pytest

from harness import SPEC, HandActor, connect, make_snippets, serving, unaccounted, until
from onstage_learner.monitoring.metrics_log import flatten
from onstage_protos.data.spaces import Space
from onstage_protos.rpc import channels
from onstage_protos.v1.learner_pb2 import HeartbeatRequest, SnippetCounts
from onstage_replay import gateway

QUEUE_OF_8 = ("algo.snippet_length=32", "algo.batch_steps=256", "algo.minibatch_steps=256")


@pytest.fixture
def learner(tmp_path, monkeypatch):
    monkeypatch.setattr(gateway, "_WAIT_SECONDS", 0.2)
    with serving(tmp_path / "run", *QUEUE_OF_8) as learner:
        yield learner


def deliver(actor, snippets, first=0):
    until(lambda: actor.insert(snippets, first))


def drain(learner, like):
    return learner.intake.store.sample("queue", 100, like.dtype, timeout=0.3)


def test_a_snippet_sent_twice_is_stored_once(learner):
    actor, other, snippets = HandActor(learner).join(), HandActor(learner).join(), make_snippets(3)
    deliver(actor, snippets[:2])
    deliver(actor, snippets[:2])
    deliver(actor, snippets[1:], first=1)
    deliver(other, snippets[:1])
    stored = drain(learner, snippets)
    assert stored["sequence"].tolist() == [0, 1, 2, 0]
    assert stored["actor"].tolist() == [actor.ticket.actor] * 3 + [other.ticket.actor]
    np.testing.assert_array_equal(stored["reward"][:3], snippets["reward"])
    assert (learner.intake.gateway.dropped["repeat"], learner.intake.gateway.steps) == (3, 4 * 32)


def test_what_a_lost_actor_held_is_counted_as_dropped_and_stays_so(learner, monkeypatch):
    actor, snippets = HandActor(learner).join(abandoned=7), make_snippets(2)

    def fates():
        row = flatten(learner.status())
        assert unaccounted(row) == 0
        return (
            row["snippets_stored"],
            row["snippets_in_transit"],
            row["dropped_snippets/actor_lost"],
        )

    told = SnippetCounts(made=9, settled=0, unsent=3)
    actor.learner.Heartbeat(HeartbeatRequest(ticket=actor.ticket, snippets=told))
    deliver(actor, snippets)
    until(lambda: fates() == (2, 4, 0))
    monkeypatch.setattr("onstage_learner.server.actor_registry._LOST_SECONDS", 0)
    until(lambda: fates() == (2, 0, 4))
    for first in (2, 4, 6):
        deliver(actor, snippets, first)
    until(lambda: fates() == (4, 0, 4))
    assert drain(learner, snippets)["sequence"].tolist() == [0, 1, 6, 7]
    assert learner.status()["snippets_made"] == 7 + 3 + 8


def test_a_full_queue_holds_one_request_per_actor_and_loses_nothing(learner):
    actor, snippets = HandActor(learner).join(), make_snippets(10)
    assert not actor.insert(snippets)
    assert not actor.insert(snippets)
    assert not actor.insert(snippets, first=10)  # Out of turn, so it is not even held.
    assert drain(learner, snippets)["sequence"].tolist() == list(range(10))
    deliver(actor, snippets)
    assert sum(learner.intake.gateway.dropped.values()) == 0


def test_reverbs_confirmations_do_not_wait_for_another_actors_request(learner):
    actor, snippets, gateway = HandActor(learner).join(), make_snippets(10), learner.intake.gateway
    assert not actor.insert(snippets)
    with gateway._lock:  # As while an offer to a ranked table awaits its own.
        drain(learner, snippets)
        until(lambda: gateway.counts()["stored"] == 10)


def test_snippets_with_bad_numbers_are_kept_out_and_their_actor_is_named(learner, caplog):
    snippets = make_snippets(6)
    snippets["obs.policy"][0, -1, 2] = np.nan
    snippets["obs.policy"][1, 0, 0] = np.inf
    snippets["reward"][2, 5] = -np.inf
    snippets["log_prob"][3, 5] = np.nan
    snippets["action"][4, 5] = np.inf
    deliver(HandActor(learner).join(name="bench-3"), snippets)
    assert drain(learner, snippets)["sequence"].tolist() == [5]
    assert learner.intake.gateway.dropped["bad_value"] == 5
    assert "'bench-3' sent NaN" in caplog.text


def test_finite_numbers_are_stored_as_they_are_however_large(learner):
    snippets = make_snippets(3)
    snippets["reward"][0, 5] = 2_000_000
    snippets["obs.policy"][1, 0, 0] = np.finfo(np.float32).max
    snippets["action"][2, 5] = -1e12
    deliver(HandActor(learner).join(), snippets)
    stored = drain(learner, snippets)
    for column in ("reward", "obs.policy", "action"):
        np.testing.assert_array_equal(stored[column], snippets[column])


def test_a_choice_outside_the_action_space_is_kept_out(learner):
    spec = SPEC.model_copy(update={"action": Space(kind="discrete", counts=(3,), starts=(0,))})
    snippets = make_snippets(3, spec=spec)
    snippets["action"][:, 0, 0] = [3, -1, 2]
    deliver(HandActor(learner).join(spec), snippets)
    assert drain(learner, snippets)["sequence"].tolist() == [2]


def test_requests_that_do_not_belong_to_the_run_are_refused(learner):
    actor = HandActor(learner).join()
    stranger = actor.request(make_snippets(1))
    stranger.ticket.learner ^= 1
    for request, code, message in [
        (actor.request(make_snippets(1, length=8)), "INVALID_ARGUMENT", "[1, 8]; the run has"),
        (actor.request(make_snippets(1), table="other"), "INVALID_ARGUMENT", "no table 'other'"),
        (actor.request(make_snippets(1), first=2**64 - 1), "INVALID_ARGUMENT", "out of range"),
        (stranger, "NOT_FOUND", "has not joined"),
    ]:
        with pytest.raises(grpc.RpcError) as error:
            actor.replay.Insert(request)
        assert error.value.code().name == code
        assert message in error.value.details()
    assert learner.intake.store.sizes() == {"queue": 0, "real": 0}


def test_a_message_past_the_limit_is_refused_before_it_is_read(learner, monkeypatch):
    monkeypatch.setitem(channels._OPTIONS, "grpc.max_send_message_length", -1)
    with connect(learner.address) as channel:
        with pytest.raises(grpc.RpcError) as error:
            channel.unary_unary("/onstage.v1.Replay/Insert")(bytes(65 << 20))
        assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
