"""The real-time loop: it answers every tick of each device, and waits for nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from onstage_actors.collect.real_time_priority import play_on_while
from onstage_actors.collect.rollout import Latest, Published, Rollout
from onstage_actors.collect.trail import Trail
from onstage_actors.collect.trials import judge
from onstage_actors.policy.exploration import Decision, Explorer
from onstage_actors.policy.inference import Network
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import Step
from onstage_envs.realtime.contract import OFF_BEAT, Device, Devices, Marks, Reading
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, DEVICE_COUNTS, Stopwatch
from onstage_protos.v1.learner_pb2 import Trial

T = TypeVar("T")

_ATTEMPTS_PER_TRIAL = 6


class _Answer(NamedTuple):
    """What a reading was answered with."""

    by: Published
    sampled: Decision
    applied: Decision
    """The same, until the device says that another action took effect."""


@dataclass
class _Lane:
    """One device's steps. Answer i is to reading i, and led to reading i + 1."""

    index: int
    device: Device
    attempts: int
    explorer: Explorer | None = None
    readings: list[Reading] = field(default_factory=list)
    answers: list[_Answer] = field(default_factory=list)
    on_trial: Published | None = None
    taken: list[bytes] | None = None
    """This attempt's actions, for as long as they could be repeated exactly."""


def _overrule(network: Network, by: Published, decision: Decision, action: Array) -> Decision:
    if (decision.action == action).all():
        return decision
    log_prob = network.head.log_prob(by.policy.weights, decision.out, action)
    return Decision(action, log_prob, np.array([False]), np.array([True]), decision.out)


def _to_step(readings: list[Reading]) -> Step:
    """As [time, 1] arrays."""
    obs = {group: np.array([[r.obs[group]] for r in readings]) for group in readings[0].obs}
    reward = np.array([[r.reward] for r in readings], np.float32)
    flags = np.array([(r.terminated, r.truncated, r.valid, False) for r in readings]).T[..., None]
    metrics = {
        name: np.array([[r.metrics.get(name, math.nan)] for r in readings])
        for name in {name for r in readings for name in r.metrics}
    }
    return Step(obs, reward, flags[0], flags[1], flags[2], flags[3], metrics)


class RealTimeCollector:
    """Each rollout is one device's. Whoever calls `collect` must come back within a tick.

    Attributes:
        ticks: of all the devices.
        late_ticks: those that were not answered before the next one came.
        report_trial: if set, every few attempts are trials, and it is given their results.
        trail: if set, other attempts repeat its actions while they are behind the frontier.
    """

    def __init__(self, devices: Devices, watchdog: Watchdog) -> None:
        self.report_trial: Callable[[Trial], None] | None = None
        self.trail: Trail | None = None
        self.ticks = self.late_ticks = 0
        self._devices = devices
        self._watchdog = watchdog
        self._lanes: list[_Lane] = []

    def reset(self, seed: int) -> None:
        self._random = np.random.default_rng([seed, 1])
        self._afresh = True

    def zero_counts(self) -> None:
        self.ticks = self.late_ticks = 0
        for device in self._devices.each:
            device.faults.clear()

    def counts(self) -> dict[str, int]:
        """For the heartbeat. Any thread may ask."""
        devices = self._devices.each
        faults = {kind: sum(device.faults[kind] for device in devices) for kind in DEVICE_COUNTS}
        return {"ticks": self.ticks, "late_ticks": self.late_ticks, **faults}

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        if self._afresh:  # Only now is there a policy to play with.
            self._afresh, self._lanes = False, []
            for index, device in enumerate(self._devices.each):
                device.restart()
                self._lanes.append(_Lane(index, device, attempts=index))
        self._latest = latest
        while True:
            self._watchdog.feed()
            for lane in self._lanes:
                self._serve(lane, latest, clock)
            for lane in self._lanes:
                if len(lane.readings) > length + lane.device.delay:
                    clock.switch("transport")
                    return self._harvest(lane, length)
            clock.switch("waiting")
            self._lanes[0].device.wait(self._devices.poll_seconds)

    def leftovers(self, length: int) -> list[Rollout]:
        """At the end, the steps that have not made a whole rollout, cut off there and padded."""
        rollouts = []
        for lane in self._lanes:
            del lane.readings[len(lane.answers) + 1 :]
            if len(lane.readings) > 1:
                last = lane.readings.pop()
                lane.readings.append(last._replace(truncated=last.valid and not last.terminated))
                if not (last.terminated or last.truncated):
                    lane.readings[-1] = lane.readings[-1]._replace(metrics={"practice": 1.0})
                lane.readings += [Reading(last.obs, 0.0, False, False, False, {})] * length
                lane.answers += lane.answers[-1:] * length
                rollouts.append(self._harvest(lane, length))
        self._lanes = []
        return rollouts

    def play_through(self, wait: Callable[[], T]) -> T:
        """Calls `wait` on another thread, and meanwhile plays on with the last policy, if any.

        Those steps are not kept, so it is for just before or after a `reset`.
        """
        if not self._lanes:
            return wait()
        self.report_trial, clock = None, Stopwatch(ACTOR_PHASES)

        def play() -> None:
            for lane in self._lanes:
                self._serve(lane, self._latest, clock)
                del lane.readings[:-2], lane.answers[:-2]
            self._lanes[0].device.wait(self._devices.poll_seconds)

        return play_on_while(wait, play)

    def _serve(self, lane: _Lane, latest: Latest, clock: Stopwatch) -> None:
        clock.switch("physics")
        device, action = lane.device, None
        before = device.ticks
        for reading in device.poll():
            clock.switch("inference")
            action = self._answer(lane, reading, latest())
        if (ticks := device.ticks - before) or action is not None:
            in_time = device.write(action)
            self.ticks += ticks
            self.late_ticks += max(0, ticks - in_time)

    def _answer(self, lane: _Lane, reading: Reading, published: Published) -> Array:
        if reading.applied is not None and lane.explorer:
            self._correct(lane, lane.explorer.network, reading.applied)
        if lane.explorer is None or lane.explorer.network.graph != published.policy.graph:
            lane.explorer = Explorer(Network(published.policy), self._random)
        explorer = lane.explorer
        self._follow_attempt(lane, reading, published)
        published = lane.on_trial or published
        progress = -math.inf if lane.on_trial else reading.metrics.get("progress", 0.0)
        decision = explorer.decide(
            published.policy.weights,
            published.guidance,
            {name: part[None] for name, part in reading.obs.items()},
            np.array([progress]),
            fresh=np.array([not reading.valid]),
        )
        if self.trail and lane.taken is not None:
            route = published.guidance.route_above
            action = self.trail.next_action(lane.taken, route, decision.action)
            if action is not None and decision.greedy[0] and not lane.on_trial:
                decision = _overrule(explorer.network, published, decision, action)
            lane.taken.append(decision.action.tobytes())
        lane.readings.append(reading)
        lane.answers.append(_Answer(published, decision, decision))
        return explorer.network.to_env(np, decision.action)[0]

    def _follow_attempt(self, lane: _Lane, reading: Reading, published: Published) -> None:
        metrics = reading.metrics
        if not reading.valid:
            lane.attempts += 1
            due = self.report_trial and lane.attempts % _ATTEMPTS_PER_TRIAL == 0
            lane.on_trial, lane.taken = published if due else None, []
        elif metrics.get(OFF_BEAT):
            lane.on_trial = lane.taken = None
        elif reading.terminated:
            if lane.on_trial and self.report_trial:
                self.report_trial(judge(lane.on_trial.version, metrics, self._devices.repeatable))
            if self.trail and lane.taken:
                self.trail.offer(lane.taken, metrics.get("progress", 0.0))

    def _correct(self, lane: _Lane, network: Network, applied: Array) -> None:
        """Stores what the device really did, where that is not what it was told."""
        index = -1 - lane.device.delay
        answer = lane.answers[index]
        if (answer.applied.action[0] != applied).any():
            real = _overrule(network, answer.by, answer.applied, applied[None])
            lane.answers[index] = answer._replace(applied=real)
            lane.on_trial = lane.taken = None  # Neither would show what the actions do.

    def _harvest(self, lane: _Lane, length: int) -> Rollout:
        first, *readings = lane.readings[: length + 1]
        published, sampled, applied = zip(*lane.answers[:length], strict=True)
        del lane.readings[:length], lane.answers[:length]
        action, log_prob, greedy, forced, _ = zip(*applied, strict=True)
        marks = np.array([reading.marks for reading in readings]).T[..., None]
        return Rollout(
            {group: obs[None] for group, obs in first.obs.items()},
            np.array([[each.version] for each in published]),
            np.array(action),
            np.array(log_prob),
            _to_step(readings),
            np.array([lane.index]),
            np.array(greedy),
            np.array(forced),
            marks=dict(zip(Marks._fields, marks, strict=True)),
            sampled=(
                np.array([each.action for each in sampled]),
                np.array([each.log_prob for each in sampled]),
            ),
        )
