"""A Reverb that stops answering is replaced, and one that is only slow is not."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness import HandActor, make_snippets, serving, until
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Identity
from onstage_replay.reverb.liveness import PATIENCE_SECONDS, Silence, state_of
from onstage_replay.sharding.shard import serving_shard


@pytest.fixture(autouse=True)
def _quick_probes(monkeypatch):
    monkeypatch.setattr("onstage_replay.reverb.server._PROBE_SECONDS", 0.02)
    monkeypatch.setitem(PATIENCE_SECONDS, "stopped", 1e9)  # Until a test has had its look.


def test_the_status_answers_while_reverb_is_frozen_and_it_is_then_replaced(monkeypatch):
    monkeypatch.setattr("onstage_replay.reverb.client._CALL_SECONDS", 1000)
    with serving(Path("run")) as learner:
        actor, store = HandActor(learner).join(), learner.intake.store
        until(lambda: actor.insert(make_snippets(2)))
        until(lambda: learner.status()["table_size"].get("queue") == 2)
        frozen = store.server
        frozen.process.send_signal(signal.SIGSTOP)
        until(lambda: not frozen.answering)
        assert learner.status()["table_size"]["queue"] == 2
        assert not store.revive()

        PATIENCE_SECONDS["stopped"] = 0.1
        until(store.revive)
        assert not frozen.alive
        until(lambda: actor.insert(make_snippets(1), first=2))
        assert store.sizes()["queue"] == 1


def test_a_shard_stays_up_while_its_reverb_is_frozen_and_replaces_it(caplog):
    before = set(psutil.Process().children())
    with contextlib.ExitStack() as stack:
        shard = stack.enter_context(serving_shard(Address("127.0.0.1", 0), Identity(), Path("log")))
        learner = stack.enter_context(serving(Path("run"), shards={shard: None}))
        before.add(psutil.Process(learner.intake.store.server.process.pid))
        HandActor(learner).join()
        (link,) = learner.intake.shards.links
        until(lambda: link.up)
        (reverb,) = set(psutil.Process().children()) - before
        reverb.suspend()
        link.written_off = {}
        until(lambda: link.caught_up)  # So a poll has been answered since.
        assert "Waiting for the shard" not in caplog.text

        PATIENCE_SECONDS["stopped"] = 0.1
        until(lambda: set(psutil.Process().children()) - before - {reverb})
        assert not reverb.is_running()


@pytest.mark.parametrize(
    ("code", "state", "frozen"),
    [("while True: pass", "busy", False), ("import signal; signal.pause()", "asleep", True)],
)
def test_a_minutes_silence_condemns_an_idle_process_but_not_a_busy_one(code, state, frozen):
    with subprocess.Popen([sys.executable, "-c", f"print(flush=True)\n{code}"], stdout=-1) as child:
        try:
            child.stdout.readline()
            until(lambda: state_of(child.pid) == state)
            assert Silence(child.pid).is_frozen_after(60) == frozen
        finally:
            child.kill()
