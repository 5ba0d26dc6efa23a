"""The tables' rules, across two real shards."""

import contextlib
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest

from attempt_parts import SPEC, algo_settings, windows_of
from harness import HandActor, connect, free_address, make_snippets, serving, unaccounted, until
from onstage_actors.client.shards import Shards
from onstage_learner.algorithms.snippet_ppo.batches import draw_batch
from onstage_learner.monitoring.metrics_log import flatten
from onstage_learner.replay_feed import ReplayFeed
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Identity
from onstage_protos.runtime.stopwatch import LEARNER_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import HeartbeatRequest
from onstage_protos.v1.replay_pb2 import ReadRequest
from onstage_protos.v1.replay_pb2_grpc import ReplayStub
from onstage_replay.sharding.shard import serving_shard

ATTEMPTS = ("algo.name=snippet-ppo", "algo.snippet_length=4", "algo.look_ahead=0")


@pytest.fixture
def shards(monkeypatch):
    monkeypatch.setattr("onstage_replay.gateway._WAIT_SECONDS", 0.05)
    with contextlib.ExitStack() as stack:
        both = (serving_shard(Address("127.0.0.1", 0), Identity(), Path(log)) for log in "ab")
        yield dict.fromkeys(map(stack.enter_context, both))


def actors_of(learner, *spec):
    """One for each shard, once they are up."""
    actors = [HandActor(learner).join(*spec) for _ in learner.intake.shards.links]
    for actor, link in zip(actors, learner.intake.shards.links, strict=True):
        actor.replay = ReplayStub(connect(link.address))
        until(lambda link=link: link.up)
    return actors


def fates(learner):
    row = flatten(learner.status())
    assert unaccounted(row) == 0
    return row["snippets_stored"], row["snippets_in_transit"], row["dropped_snippets/shard_lost"]


def test_the_shards_together_queue_no_more_than_one_store_and_each_snippet_comes_once(shards):
    with serving(Path("run"), "algo.batch_steps=512", shards=shards) as learner:
        queue, _ = learner.plan.algo.tables()
        half, dtype, actors = queue.max_size // 2, make_snippets(1).dtype, actors_of(learner)
        for actor in actors:
            until(lambda actor=actor: actor.insert(make_snippets(half)))
            assert not actor.insert(make_snippets(3), first=half)
        until(lambda: learner.status()["table_size"] == {"queue": 2 * half, "real": 0})
        taken = learner.intake.shards.sample("queue", 2 * half + 6, dtype, 60)
        expected = [(actor.ticket.actor, n) for actor in actors for n in range(half + 3)]
        assert sorted(taken[["actor", "sequence"]].tolist()) == expected
        assert len(learner.intake.shards.sample("queue", 1, dtype, 0.05)) == 0
        until(lambda: learner.status()["snippets_stored"] == len(expected))
        assert unaccounted(flatten(learner.status())) == 0
        assert learner.intake.store.sizes() == {"real": 0}


class Attempts:
    def __init__(self, learner):
        self.actors, self._sent = actors_of(learner, SPEC), 0
        parts = (learner.service.dtype, Stopwatch(LEARNER_PHASES), lambda: None, lambda: 100)
        self.feed = ReplayFeed(
            learner.intake.store, learner.intake.shards, *parts, learner.registry
        )

    def request(self, shard, table, count, version=100):
        window = windows_of(".D" if table == "death" else "....", algo_settings(look_ahead=0))
        windows = np.repeat(window, count)
        windows["version"], self._sent = version, self._sent + count
        return self.actors[shard].request(windows, self._sent - count, table)

    def put(self, shard, *what, **how):
        request = self.request(shard, *what, **how)
        request.real_time = True
        until(lambda: self.actors[shard].replay.Insert(request).stored)


def test_the_death_floor_the_age_cap_and_the_buffers_size_hold_across_shards(shards):
    with serving(Path("run"), *ATTEMPTS, "algo.buffer_windows=200", shards=shards) as learner:
        run = Attempts(learner)
        run.put(0, "alive", 90)
        run.put(1, "death", 12)
        run.put(1, "alive", 10)
        run.put(1, "alive", 5, version=90)
        batch = draw_batch(run.feed, 1, 32, 0.3, 4)
        assert (batch["died"].sum(), batch["version"].min(), run.feed.stale) == (10, 100, 5)
        from_first = run.feed.draw("alive", 2000)["actor"] == run.actors[0].ticket.actor
        assert from_first.mean() == pytest.approx(0.9, abs=0.04)

        run.put(0, "alive", 150)
        run.put(1, "alive", 150)
        held, unused = learner.intake.shards.remove_expired(96)
        assert held.total() == 200
        pushed_out = {part.actor: (part.snippets, part.steps) for part in unused}
        assert pushed_out == {actor.ticket.actor: (50, 50 * 4) for actor in run.actors}


def test_actors_are_held_to_the_learners_pace_and_one_shard_can_feed_an_update(shards):
    with serving(Path("run"), *ATTEMPTS, "algo.new_windows=8", shards=shards) as learner:
        run = Attempts(learner)
        send = run.actors[0].replay.Insert
        request = run.request(0, "alive", 4)
        until(lambda: send(request).stored or learner.status()["table_size"]["alive"] == 4)
        assert not send(request).stored
        until(lambda: learner.intake.shards.take_new(8, 0) or send(request).stored)
        send(run.request(0, "alive", 4))
        assert learner.intake.shards.take_new(8, 60)
        assert not learner.intake.shards.take_new(1, 0)


def test_an_actor_turns_to_another_shard_and_sends_nothing_twice(shards):
    with contextlib.ExitStack() as stack:
        doomed = stack.enter_context(serving_shard(Address("127.0.0.1", 0), Identity(), Path("c")))
        with serving(Path("run"), shards={doomed: None, next(iter(shards)): None}) as learner:
            actor = next(each for each in actors_of(learner) if each.ticket.actor % 2 == 0)
            writer = Shards(actor.ticket.actor, threading.Event())
            writer.update([link.for_actors() for link in learner.intake.shards.links])
            for first in (0, 2, 4):
                writer.insert(actor.request(make_snippets(2), first))
                stack.close()
            left = learner.intake.shards.sample("queue", 3, make_snippets(1).dtype, 0.5)
            assert left["sequence"].tolist() == [4, 5]
            # The first two are lost as well if their shard died before it could tell of them.
            until(lambda: fates(learner) in [(4, 0, 2), (2, 0, 4)])


def test_an_actor_gives_up_on_a_full_shard_that_the_learner_has_lost(shards):
    with serving(Path("run"), "algo.batch_steps=512", shards=shards) as learner:
        actor = actors_of(learner)[0]
        writer = Shards(actor.ticket.actor, threading.Event())
        writer.update([learner.intake.shards.links[0].for_actors()])
        request = actor.request(make_snippets(100))
        sender = threading.Thread(target=writer.insert, args=(request,), daemon=True)
        sender.start()
        until(lambda: learner.status()["table_size"]["queue"])
        writer.update([])
        until(lambda: not sender.is_alive())


def test_what_a_shard_held_when_the_learner_lost_it_stays_dropped(shards, monkeypatch):
    with serving(Path("run"), "algo.batch_steps=512", shards=shards) as learner:
        actor, link = actors_of(learner)[0], learner.intake.shards.links[0]
        until(lambda: actor.insert(make_snippets(2)))
        assert not actor.insert(make_snippets(100), first=2)
        until(lambda: fates(learner) == (2, 100, 0))

        with monkeypatch.context() as patch:  # Polls fail, while the shard lives on.
            patch.setattr("onstage_replay.sharding.shard_link._CALL_SECONDS", 0)
            until(lambda: not link.up)
        until(lambda: fates(learner) == (2, 0, 100) and link.up)
        assert actor.insert(make_snippets(100), first=2)
        until(lambda: actor.insert(make_snippets(1), first=102))
        until(lambda: fates(learner) == (3, 0, 100))
        assert learner.intake.shards.sample("queue", 9, make_snippets(1).dtype, 0.2).size == 1


def test_a_shard_takes_nothing_from_an_actor_that_the_learner_has_forgotten(shards, monkeypatch):
    with serving(Path("run"), shards=shards) as learner:
        actor, link = actors_of(learner)[0], learner.intake.shards.links[0]
        actor.learner.Heartbeat(HeartbeatRequest(ticket=actor.ticket, snippets={"made": 4}))
        monkeypatch.setattr("onstage_learner.server.actor_registry._FORGET_SECONDS", 0)
        until(lambda: learner.status()["dropped_snippets"]["actor_lost"] == 4)
        until(lambda: link.caught_up)
        assert actor.insert(make_snippets(6))
        until(lambda: learner.status()["dropped_snippets"]["repeat"] == 6)
        assert fates(learner) == (0, 0, 0)


def test_a_shard_serves_one_learner_at_a_time(shards, caplog):
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(serving(Path("first"), shards=shards))
        (actor, _) = actors_of(first)
        with serving(Path("second"), shards=shards) as second:
            until(lambda: "another learner is using it" in caplog.text)
            assert second.status()["shards"] == dict.fromkeys(map(str, shards), "down")
            stack.close()
            actors_of(second)
            with pytest.raises(grpc.RpcError, match="does not serve that learner"):
                actor.insert(make_snippets(1))


def test_saved_replay_is_shared_among_shards_even_one_that_comes_up_late(shards):
    def held(link):
        rows = link.call("Read", ReadRequest, table="transitions", count=200).rows
        return set(np.frombuffer(rows, snippets.dtype)["reward"][:, 0].tolist())

    snippets = make_snippets(6)
    snippets["reward"][:, 0] = range(6)
    with serving(Path("run"), "algo.name=sac", shards=shards) as learner:
        actors = actors_of(learner)
        learner.intake.restore(Path("replay"), SPEC, snippets.dtype, "", ())
        for actor, part in zip(actors, (snippets[:5], snippets[5:]), strict=True):
            actor.replay.Insert(actor.request(part, table="transitions"))
        until(lambda: learner.intake.steps() == 6 * 32)
        learner.intake.save()

    early, late = Address.parse(free_address()), Address.parse(free_address())
    with (
        serving_shard(early, Identity(), Path("c")),
        serving(Path("run"), "algo.name=sac", shards={early: None, late: None}) as learner,
    ):
        HandActor(learner).join()
        first, second = learner.intake.shards.links
        until(lambda: first.up)
        assert learner.intake.restore(Path("replay"), SPEC, snippets.dtype, "", ()) == 6 * 32
        with serving_shard(late, Identity(), Path("d")):
            until(lambda: second.up)
            learner.intake.shards.check()
            assert (len(held(first)), held(first) | held(second)) == (3, set(range(6)))
            assert not learner.intake.shards.take_new(1, 0)
