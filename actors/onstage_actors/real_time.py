"""The real-time loop: it answers every tick of each device, and waits for nothing else."""

import contextlib
import gc
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from onstage_actors.exploration import Decision, Explorer
from onstage_actors.inference import Network
from onstage_actors.rollout import Latest, Published, Rollout
from onstage_actors.trials import judge
from onstage_actors.watchdog import Watchdog
from onstage_envs.env import Step
from onstage_envs.real_time import OFF_BEAT, Device, Devices, Reading
from onstage_protos.processes import real_time_priority
from onstage_protos.spaces import Array
from onstage_protos.stopwatch import DEVICE_FAULTS, Stopwatch
from onstage_protos.v1.learner_pb2 import Trial

log = logging.getLogger("onstage.actor")

_ATTEMPTS_PER_TRIAL = 6
_SWITCH_SECONDS = 0.0002


@dataclass
class _Lane:
    """One device's steps. Decision i answers reading i, and led to reading i + 1."""

    index: int
    device: Device
    attempts: int
    explorer: Explorer | None = None
    readings: list[Reading] = field(default_factory=list)
    decisions: list[tuple[Published, Decision]] = field(default_factory=list)
    on_trial: Published | None = None


@contextlib.contextmanager
def keeping_time() -> Iterator[None]:
    """Keeps other processes, and the interpreter, from holding the loop up for much of a tick."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)  # How long another thread may keep the GIL from it.
    gc.freeze()  # A full collection would walk every imported module.
    try:
        with real_time_priority() as allowed:
            if not allowed:
                log.info(
                    "Without real-time priority (`ulimit -r`), a busy machine means late ticks."
                )
            yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)


def _to_step(readings: list[Reading]) -> Step:
    """As [time, 1] arrays."""
    obs = {group: np.array([[r.obs[group]] for r in readings]) for group in readings[0].obs}
    reward = np.array([[r.reward] for r in readings], np.float32)
    flags = np.array([(r.terminated, r.truncated, r.valid, False) for r in readings]).T[..., None]
    figures = {
        name: np.array([[r.figures.get(name, math.nan)] for r in readings])
        for name in {name for r in readings for name in r.figures}
    }
    return Step(obs, reward, flags[0], flags[1], flags[2], flags[3], figures)


class RealTimeCollector:
    """Each rollout is one device's. Whoever calls `collect` must come back within a tick.

    Attributes:
        ticks: of all the devices, since the reset.
        late_ticks: those that were not answered before the next one came.
        report_trial: if set, every few attempts are trials, and it is given their results.
    """

    def __init__(self, devices: Devices, watchdog: Watchdog) -> None:
        self.report_trial: Callable[[Trial], None] | None = None
        self.ticks = self.late_ticks = 0
        self._devices = devices
        self._watchdog = watchdog

    def reset(self, seed: int) -> None:
        self.ticks = self.late_ticks = 0
        self._random = np.random.default_rng([seed, 1])
        self._lanes: list[_Lane] = []
        for device in self._devices.each:
            device.faults.clear()

    def counts(self) -> dict[str, int]:
        """For the heartbeat. Any thread may ask."""
        devices = self._devices.each
        faults = {kind: sum(device.faults[kind] for device in devices) for kind in DEVICE_FAULTS}
        return {"ticks": self.ticks, "late_ticks": self.late_ticks, **faults}

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        if not self._lanes:  # Only now is there a policy to play with.
            for index, device in enumerate(self._devices.each):
                device.restart()
                self._lanes.append(_Lane(index, device, attempts=index))
        while True:
            self._watchdog.feed()
            for lane in self._lanes:
                self._serve(lane, latest, clock)
            for lane in self._lanes:
                if len(lane.readings) > length + lane.device.delay:
                    clock.switch("transport")
                    return self._harvest(lane, length)
            clock.switch("waiting")
            time.sleep(self._devices.poll_seconds)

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
        explorer = lane.explorer or Explorer(Network(published.policy), self._random)
        lane.explorer = explorer
        if reading.applied is not None:
            self._correct(lane, explorer.network, reading.applied)
        if not reading.valid:
            lane.attempts += 1
            due = self.report_trial and lane.attempts % _ATTEMPTS_PER_TRIAL == 0
            lane.on_trial = published if due else None
        elif reading.figures.get(OFF_BEAT):
            lane.on_trial = None
        elif reading.terminated and lane.on_trial and self.report_trial:
            self.report_trial(
                judge(lane.on_trial.version, reading.figures, self._devices.repeatable)
            )
        published = lane.on_trial or published
        behind = reading.figures.get("progress", 0.0) < published.guidance.frontier
        decision = explorer.decide(
            published.policy.tensors,
            published.guidance,
            reading.obs["policy"][None],
            greedy=np.array([behind or lane.on_trial is not None]),
            fresh=np.array([not reading.valid]),
        )
        lane.readings.append(reading)
        lane.decisions.append((published, decision))
        return explorer.network.to_env(np, decision.action)[0]

    def _correct(self, lane: _Lane, network: Network, applied: Array) -> None:
        """Stores what the device really did, where that is not what it was told."""
        index = -1 - lane.device.delay
        published, decision = lane.decisions[index]
        if (decision.action[0] != applied).any():
            action = applied[None]
            log_prob = network.log_prob(published.policy.tensors, decision.out, action)
            real = Decision(action, log_prob, np.array([False]), np.array([True]), decision.out)
            lane.decisions[index] = published, real
            lane.on_trial = None  # It would no longer show what the policy does.

    def _harvest(self, lane: _Lane, length: int) -> Rollout:
        first, *readings = lane.readings[: length + 1]
        published, decisions = zip(*lane.decisions[:length], strict=True)
        del lane.readings[:length], lane.decisions[:length]
        action, log_prob, greedy, forced, _ = zip(*decisions, strict=True)
        return Rollout(
            {group: obs[None] for group, obs in first.obs.items()},
            np.array([[each.version] for each in published]),
            np.array(action),
            np.array(log_prob),
            _to_step(readings),
            np.array([lane.index]),
            np.array(greedy),
            np.array(forced),
        )
