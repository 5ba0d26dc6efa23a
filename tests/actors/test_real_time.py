"""The real-time loop, on a device whose clock the test winds."""

import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from attempt_parts import SPEC, guidance_with
from harness import constant_policy, make_snippets, serving, until
from onstage_actors.client import writer
from onstage_actors.client.connection import Connection
from onstage_actors.client.membership import Membership
from onstage_actors.collect.episodes import EpisodeTally
from onstage_actors.collect.real_time import RealTimeCollector
from onstage_actors.collect.rollout import Published
from onstage_actors.process.actor_thread import ActorThread
from onstage_actors.process.watchdog import Watchdog
from onstage_actors.snippet_ppo.player import AttemptPlayer
from onstage_actors.snippet_ppo.trail import Trail
from onstage_envs.realtime.contract import OFF_BEAT, Device, Devices, Reading
from onstage_protos.data.snippets import TableInsert
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, JoinReply


class Scripted(Device):
    """Each poll finds the next number of `ticks`, a step each. The button sticks on step 2."""

    def __init__(self, ticks, slow_at, delay):
        super().__init__()
        self._script, self._slow_at, self.delay = iter(ticks), slow_at, delay

    def restart(self):
        pass

    close = restart

    def poll(self):
        first, self.ticks = self.ticks, self.ticks + next(self._script)
        return [self._reading(t) for t in range(first, self.ticks)]

    def _reading(self, t):
        step = t - 1 - self.delay
        applied = np.array([int(step == 2)]) if step >= 0 else None
        return Reading({"policy": np.array([t])}, 1.0, False, False, t > 0, {}, applied)

    def write(self, action):
        return self.ticks != self._slow_at


@pytest.mark.parametrize("delay", [0, 1])
def test_it_counts_late_ticks_and_stores_the_action_that_was_applied(delay):
    device = Scripted([1, 0, 1, 3, 1, 1, 1], slow_at=6, delay=delay)
    collector = RealTimeCollector(Devices(SPEC, [device], 0.0), Watchdog(None))
    published = Published(7, constant_policy(SPEC, [12.0, 0.0]), Guidance())
    collector.reset(0)
    rollout = collector.collect(lambda: published, 6, Stopwatch(ACTOR_PHASES))
    assert (collector.ticks, collector.late_ticks) == (7 + delay, 3)
    assert rollout.steps.obs["policy"].ravel().tolist() == [1, 2, 3, 4, 5, 6]
    assert rollout.action.ravel().tolist() == rollout.forced.ravel().tolist() == [0, 0, 1, 0, 0, 0]
    assert rollout.log_prob.ravel() == pytest.approx([0, 0, -12, 0, 0, 0], abs=1e-4)


class Lock(Device):
    """An attempt lives for as long as its presses match the code."""

    def __init__(self, code, off_beat):
        super().__init__()
        self._code, self._off_beat, self._pressed, self.reached = code, off_beat, None, []

    restart = close = Scripted.restart

    def poll(self):
        pressed = self._pressed or []
        ended = pressed != self._code[: len(pressed)] or pressed == self._code
        metrics = {"progress": len(pressed) / len(self._code), OFF_BEAT: self._off_beat}
        self.reached += [len(pressed)] * ended
        reading = Reading({"policy": np.zeros(1)}, 0.0, ended, False, bool(pressed), metrics)
        self._pressed = None if ended else pressed
        return [reading]

    def write(self, action):
        if self._pressed is not None:
            self._pressed.append(int(action))
        return True


@pytest.mark.parametrize(
    ("off_beat", "route", "repeats"), [(0, 0, True), (1, 0, False), (0, 0.9, False)]
)
def test_behind_the_frontier_it_repeats_the_furthest_attempt_if_that_is_exact_and_the_route(
    off_beat, route, repeats
):
    lock = Lock([1] * 20, off_beat)
    collector = RealTimeCollector(Devices(SPEC, [lock], 0.0), Watchdog(None))
    collector.reset(0)
    collector.make_player = partial(AttemptPlayer, trail=Trail(), report=None, repeatable=True)
    policy = constant_policy(SPEC, [0.01, 0.0])

    def play(steps, **guidance):
        published = Published(1, policy, guidance_with(route_above=route, **guidance))
        return collector.collect(lambda: published, steps, Stopwatch(ACTOR_PHASES))

    play(200)
    play(20, frontier=1)
    furthest = max(lock.reached)
    rollout = play(50, frontier=1)
    assert 3 < furthest < 18
    assert lock.reached[-1] == (furthest if repeats else 1)
    assert (rollout.forced == (rollout.action[..., 0] == 1)).all()


@pytest.mark.parametrize("off_beat", [0, 1])
def test_every_sixth_attempt_is_a_trial_with_deterministic_actions(off_beat):
    lock, trials = Lock([1] * 20, off_beat), []
    collector = RealTimeCollector(Devices(SPEC, [lock], 0.0), Watchdog(None))
    collector.make_player = partial(
        AttemptPlayer, trail=None, report=trials.append, repeatable=True
    )
    collector.reset(0)
    published = Published(7, constant_policy(SPEC, [0.0, 0.01]), Guidance())
    collector.collect(lambda: published, 150, Stopwatch(ACTOR_PHASES))
    assert [reached == 20 for reached in lock.reached[:12]] == ([False] * 5 + [True]) * 2
    assert {(trial.version, trial.progress) for trial in trials} == {(7, 1.0)}
    assert {trial.repeatable for trial in trials} == {not off_beat}


def test_the_last_steps_are_padded_and_their_episode_is_not_counted():
    collector = RealTimeCollector(Devices(SPEC, [Scripted([7], None, 0)], 0.0), Watchdog(None))
    published = Published(1, constant_policy(SPEC, [12.0, 0.0]), Guidance())
    collector.reset(0)
    collector.collect(lambda: published, 4, Stopwatch(ACTOR_PHASES))
    (rest,) = collector.leftovers(4)
    assert rest.steps.valid.ravel().tolist() == [True, True, False, False]
    assert rest.steps.truncated.ravel().tolist() == [False, True, False, False]
    assert EpisodeTally(1).add(rest.steps, rest.envs) == []


def test_it_plays_on_while_a_restarted_learner_has_no_policy_yet():
    run = (Path("run"), "env.level=three-spikes", "actor.envs=1")
    with serving(*run, what="dash-live", learning=True) as learner:
        actor = ActorThread(learner.address, None, {})
        until(lambda: actor.tend() or learner.intake.gateway.steps)
    try:
        with serving(*run, what="dash-live") as learner:
            until(lambda: actor.tend() or learner.registry.real_time()["ticks"] > 120)
            assert learner.weights.version % 10**9 == 0
    finally:
        actor.stop()


def test_with_the_learner_away_it_never_waits_and_drops_its_oldest_snippets(monkeypatch):
    snippets = make_snippets(2)
    monkeypatch.setattr(writer, "_BACKLOG_BYTES", 10 * snippets.nbytes)
    with serving(Path("run")) as learner:
        connection = Connection(learner.address, None)
        connection.dial()
    member = Membership(connection, JoinReply(), real_time=dict)

    def send_many():
        for _ in range(100):
            member.writer.write([TableInsert("queue", snippets)])

    sender = threading.Thread(target=send_many, daemon=True)
    sender.start()
    sender.join(60)
    connection.close()
    assert not sender.is_alive()
    assert member.writer.counts().unsent == 2 * (100 - 11)
