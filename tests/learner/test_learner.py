"""The learner's loop: what goes on beside an update, and how a run ends."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import HandActor, make_plan, make_snippets, serving, until
from onstage_learner.algorithms.policy_selector import PolicySelector
from onstage_learner.algorithms.ppo.algorithm import PPO
from onstage_learner.algorithms.ppo.settings import PPOSettings
from onstage_learner.checkpoint.checkpoints import Checkpoints, read_checkpoint
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.learner import Learner
from onstage_protos.runtime.errors import OnstageError
from onstage_protos.v1.learner_pb2 import HeartbeatRequest, SnippetCounts

RUN = Path("run")


@pytest.fixture
def stuck_in_third_update(monkeypatch):
    """Gives two events: the third update has changed the state, and it may go on.

    The updates count themselves in a weight and in the task state. They take no data.
    """
    stuck, released = threading.Event(), threading.Event()

    def update(self, feed, env_steps):
        self.count = getattr(self, "count", 0) + 1
        next(self.critic.parameters()).data.fill_(self.count)
        if self.count == 3:
            stuck.set()
            released.wait(60)
            while True:
                feed.attend()
        return {}

    monkeypatch.setattr(PPO, "update", update)
    monkeypatch.setattr(PPO, "task_state", lambda self: {"count": getattr(self, "count", 0)})
    return stuck, released


def assert_holds_update(checkpoint, number):
    assert checkpoint.progress.updates == number
    assert checkpoint.task_state == {"count": number}
    critic = [value for name, value in checkpoint.state.items() if name.startswith("critic.")]
    assert any((value == number).all() for value in critic)


def test_the_last_whole_update_is_saved_while_the_next_never_calls_the_feed(stuck_in_third_update):
    stuck, released = stuck_in_third_update
    with serving(RUN, "run.checkpoint_seconds=0.05", learning=True) as learner:
        HandActor(learner).join()
        until(stuck.is_set)
        until((learner.folder.checkpoints / "update-000000002.safetensors").exists)
        checkpoint = read_checkpoint(RUN)
        released.set()
    assert_holds_update(checkpoint, 2)


def test_reverb_is_restarted_during_an_update_and_actors_get_a_new_version(stuck_in_third_update):
    stuck, released = stuck_in_third_update
    with serving(RUN, learning=True) as learner:
        actor = HandActor(learner).join()
        until(stuck.is_set)
        version = learner.weights.version
        learner.intake.store.server.process.kill()
        until(lambda: learner.weights.version == version + 1)
        until(lambda: actor.insert(make_snippets(2)))
        released.set()


def test_a_failed_child_ends_the_run_with_its_error_and_a_checkpoint(stuck_in_third_update):
    stuck, released = stuck_in_third_update

    def watch():
        if stuck.is_set():
            released.set()
            raise OnstageError("the actors keep dying")

    with Learner(make_plan(), RunFolder(RUN), threading.Event()) as learner:
        HandActor(learner).join()
        with ThreadPoolExecutor(1) as pool, pytest.raises(OnstageError, match="keep dying"):
            pool.submit(learner.run, watch).result()
    assert_holds_update(read_checkpoint(RUN), 2)


def test_reading_the_status_writes_no_snippet_off(monkeypatch):
    monkeypatch.setattr("onstage_learner.server.intake._SETTLE_SECONDS", 3600)
    monkeypatch.setattr("onstage_learner.server.actor_registry._LOST_SECONDS", 0)
    with serving(RUN) as learner:
        actor = HandActor(learner).join()
        made = SnippetCounts(made=2)
        actor.learner.Heartbeat(HeartbeatRequest(ticket=actor.ticket, snippets=made))
        for _ in range(3):
            assert learner.status()["dropped_snippets"]["actor_lost"] == 0
        until(lambda: actor.insert(make_snippets(2)))
        assert learner.intake.store.sizes()["queue"] == 2


class FirstPolicy(PolicySelector):
    """Selects the first policy that was published, once an actor reports anything."""

    def __init__(self):
        self.published, self.reports = [], []

    def on_publish(self, version, policy):
        self.published.append(policy)

    def on_reports(self, reports):
        self.reports += reports
        if self.reports:
            self.selected = self.published[0]

    def status(self):
        return {"reports": len(self.reports)}


def test_an_algorithm_hears_each_report_once_and_selects_the_policy_to_save(monkeypatch):
    selector = FirstPolicy()
    monkeypatch.setattr(PPOSettings, "policy_selector", lambda _: selector)
    with serving(RUN, "algo.batch_steps=128", "algo.minibatch_steps=128", learning=True) as learner:
        actor = HandActor(learner).join()
        version = until(actor.weights)[0].version
        for reports, count in ([b"a"], 1), ([b"a"], 1), ([b"a", b"b", b"c"], 3):
            beat = HeartbeatRequest(
                ticket=actor.ticket, algorithm_reports=reports, algorithm_report_count=count
            )
            actor.learner.Heartbeat(beat)
        until(lambda: actor.insert(make_snippets(4, version=version)))
        until(lambda: actor.weights(have=version))
        assert selector.reports == [b"a", b"b", b"c"]
        assert learner.status()["reports"] == 3
    checkpoint = Checkpoints(RunFolder(RUN)).newest()
    first, trained = selector.published
    assert checkpoint.selected_policy.to_bytes() == first.to_bytes() != trained.to_bytes()


@pytest.mark.parametrize(("words", "is_early"), [((), True), (("run.lockstep=true",), False)])
def test_after_a_resume_actors_get_the_saved_policy_before_there_is_a_trainer(
    words, is_early, monkeypatch
):
    words += ("algo.batch_steps=512",)
    with serving(RUN, *words, learning=True) as learner:
        actor = HandActor(learner).join()
        actor.insert(make_snippets(16, version=actor.weights()[0].version))
        until(lambda: learner.state.has_trained)
    saved = Checkpoints(RunFolder(RUN)).newest().policy

    building, released = threading.Event(), threading.Event()
    build = PPOSettings.build

    def build_late(*arguments):
        building.set()
        released.wait(60)
        return build(*arguments)

    monkeypatch.setattr(PPOSettings, "build", build_late)
    with serving(RUN, *words, learning=True) as learner:
        building.wait(60)
        pieces = learner.weights.newer_than(0, timeout=0)
        released.set()
    assert [piece.data for piece in pieces] == ([saved.to_bytes()] if is_early else [])
