"""Ranked tables and the backlog, on real Reverb and on the embedded tables."""

import numpy as np
import pytest

from attempt_parts import SPEC, algo_settings
from harness import HandActor, serving, until
from onstage_protos.data.snippets import snippet_dtype
from onstage_replay.store import Store
from onstage_replay.tables import Table

DTYPE = snippet_dtype(SPEC, algo_settings().orders())


@pytest.fixture(params=["reverb", "embedded"])
def store(request, tmp_path):
    tables = [
        Table.ranked("best", 3, strata=1),
        Table.ranked("layered", 4, strata=2),
        Table.ranked("route", 9, one_attempt=True),
        Table("demos", 9, fresh=False),
    ]
    store = Store(tables, tmp_path / "reverb.log", embedded=request.param == "embedded")
    yield store
    store.close()


def windows(first, ranks, position=0.0):
    """Told apart by their sequence numbers, which count from `first`."""
    snippets = np.zeros(len(ranks), DTYPE)
    snippets["sequence"], snippets["rank"] = first + np.arange(len(ranks)), ranks
    snippets["progress"], snippets["valid"] = position, True
    return snippets


def held(store, table):
    found = set(store.draw(table, 300, DTYPE).snippets["sequence"].tolist())
    assert store.sizes()[table] == len(found)
    return found


def test_best_keeps_the_top_n_and_an_equal_newcomer_evicts_nothing(store):
    store.insert("best", windows(0, [0.5, 0.1, 0.9, 0.3, 0.2]))
    assert held(store, "best") == {0, 2, 3}
    store.insert("best", windows(10, [0.3, 0.3, 0.1]))
    assert held(store, "best") == {0, 2, 3}
    store.insert("best", windows(20, [0.6]))
    assert (held(store, "best"), store.bars("best")) == ({0, 2, 20}, [0.5])


def test_strata_keep_one_stretch_of_the_level_from_filling_the_table(store):
    store.insert("layered", windows(0, [0.2], position=0.1))
    store.insert("layered", windows(10, [0.9] * 6, position=0.7))
    assert held(store, "layered") == {0, 10, 11}


def test_the_route_is_one_attempt_even_if_it_comes_in_several_requests(store):
    store.insert("route", windows(0, [0.4] * 3))
    store.insert("route", windows(10, [0.5] * 2))
    store.insert("route", windows(12, [0.5]))
    store.insert("route", windows(20, [0.5, 0.5]))
    assert held(store, "route") == {10, 11, 12}


@pytest.mark.parametrize("store", ["reverb"], indirect=True)
def test_what_was_ranked_or_preloaded_outlives_reverb(store):
    store.insert("best", windows(0, [0.5, 0.1]))
    store.preload("demos", windows(5, [0, 0]))
    store.server.stop()
    store.insert("best", windows(2, [0.7, 0.8]))
    assert store.revive()
    assert (held(store, "best"), held(store, "demos")) == ({0, 2, 3}, {5, 6})


def test_actors_wait_for_the_learner_and_only_new_steps_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("onstage_replay.gateway._WAIT_SECONDS", 0.05)
    words = ("algo.name=snippet-ppo", "algo.snippet_length=4", "algo.new_windows=5")
    with serving(tmp_path / "run", *words) as learner:
        actor = HandActor(learner).join(SPEC)

        def send(table, first, real_time=False):
            request = actor.request(windows(0, [1] * 3), first, table)
            request.real_time = real_time
            return actor.replay.Insert(request).stored

        until(lambda: send("alive", 0))
        until(lambda: send("best", 3))
        until(lambda: send("death", 6) is None or learner.intake.store.backlog.size == 6)
        assert not send("death", 6)
        assert learner.intake.store.backlog.take(5, 0)
        until(lambda: send("death", 6))
        assert learner.intake.gateway.steps == 6 * 4

        actor = HandActor(learner).join(SPEC)
        for first in (0, 3, 6):
            until(lambda first=first: send("alive", first, real_time=True))
        assert learner.intake.store.backlog.size == 10
