"""The real-time loop: it answers every tick of each device, and waits for nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from onstage_actors.collect.player import Answer, Player
from onstage_actors.collect.real_time_priority import play_on_while
from onstage_actors.collect.rollout import Latest, Published, Rollout
from onstage_actors.collect.rollout_length import pad
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import Step
from onstage_envs.realtime.contract import Device, Devices, Marks, Reading
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, DEVICE_COUNTS, Stopwatch

T = TypeVar("T")


@dataclass
class _Lane:
    """One device's steps so far. Answer i replies to reading i, and led to reading i + 1."""

    index: int
    device: Device
    player: Player
    readings: list[Reading] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)


def _to_step(readings: list[Reading]) -> Step:
    """Stacks one device's readings into [time, 1] arrays."""
    obs = {group: np.array([[r.obs[group]] for r in readings]) for group in readings[0].obs}
    metric_names = {name for r in readings for name in r.metrics}
    return Step(
        obs=obs,
        reward=np.array([[r.reward] for r in readings], np.float32),
        terminated=np.array([[r.terminated] for r in readings]),
        truncated=np.array([[r.truncated] for r in readings]),
        valid=np.array([[r.valid] for r in readings]),
        diverged=np.zeros((len(readings), 1), bool),
        metrics={
            name: np.array([[r.metrics.get(name, math.nan)] for r in readings])
            for name in metric_names
        },
    )


class RealTimeCollector:
    """Each rollout holds one device's steps. The caller must call `collect` again within a tick.

    Attributes:
        ticks: the total over all devices.
        late_ticks: the ticks that were not answered before the next one came.
        make_player: makes what chooses a device's actions, from the device's index and a random
            generator. It is called once for each device after each reset.
    """

    def __init__(self, devices: Devices, watchdog: Watchdog) -> None:
        self.make_player: Callable[[int, np.random.Generator], Player]
        self.make_player = lambda _index, random: Player(random)
        self.ticks = self.late_ticks = 0
        self._devices = devices
        self._watchdog = watchdog
        self._lanes: list[_Lane] = []

    def reset(self, seed: int) -> None:
        self._random = np.random.default_rng([seed, 1])
        self._must_restart = True

    def zero_counts(self) -> None:
        self.ticks = self.late_ticks = 0
        for device in self._devices.each:
            device.faults.clear()

    def counts(self) -> dict[str, int]:
        """The ticks and faults, for the heartbeat. Any thread may call it."""
        devices = self._devices.each
        faults = {kind: sum(device.faults[kind] for device in devices) for kind in DEVICE_COUNTS}
        return {"ticks": self.ticks, "late_ticks": self.late_ticks, **faults}

    def collect(self, latest: Latest, length: int, clock: Stopwatch) -> Rollout:
        if self._must_restart:  # Only now is there a policy to play with.
            self._must_restart = False
            self._lanes = []
            for index, device in enumerate(self._devices.each):
                device.restart()
                self._lanes.append(_Lane(index, device, self.make_player(index, self._random)))
        self._latest = latest
        while True:
            self._watchdog.feed()
            for lane in self._lanes:
                self._serve(lane, latest, clock)
            for lane in self._lanes:
                if len(lane.readings) > length + lane.device.delay:
                    clock.switch("transport")
                    return self._take_rollout(lane, length)
            clock.switch("waiting")
            self._lanes[0].device.wait(self._devices.poll_seconds)

    def leftovers(self, length: int) -> list[Rollout]:
        """Ends the collection, and returns each device's remaining steps as a padded rollout."""
        rollouts = []
        for lane in self._lanes:
            steps = min(len(lane.readings) - 1, len(lane.answers), length)
            if steps < 1:
                continue
            last = lane.readings[steps]
            if last.valid and not (last.terminated or last.truncated):
                # As practice, the unfinished episode is left out of the statistics.
                lane.readings[steps] = last._replace(truncated=True, metrics={"practice": 1.0})
            rollouts.append(pad(self._take_rollout(lane, steps), length))
        self._lanes = []
        return rollouts

    def play_through(self, wait: Callable[[], T]) -> T:
        """Calls `wait` on another thread, and meanwhile plays on with the last policy, if any.

        Those steps are not kept, so call it only just before or after a `reset`.
        """
        if not self._lanes:
            return wait()
        clock = Stopwatch(ACTOR_PHASES)

        def play() -> None:
            for lane in self._lanes:
                self._serve(lane, self._latest, clock)
                del lane.readings[:-2], lane.answers[:-2]
            self._lanes[0].device.wait(self._devices.poll_seconds)

        return play_on_while(wait, play)

    def _serve(self, lane: _Lane, latest: Latest, clock: Stopwatch) -> None:
        """Answers the device's new readings, and writes the last answer to it."""
        clock.switch("physics")
        device = lane.device
        ticks_before = device.ticks
        action = None
        for reading in device.poll():
            clock.switch("inference")
            action = self._answer(lane, reading, latest())
        new_ticks = device.ticks - ticks_before
        if new_ticks or action is not None:
            in_time = device.write(action)
            self.ticks += new_ticks
            answered_ticks = 1 if in_time else 0
            self.late_ticks += max(0, new_ticks - answered_ticks)

    def _answer(self, lane: _Lane, reading: Reading, published: Published) -> Array:
        if reading.applied is not None and lane.answers:
            self._record_applied(lane, reading.applied)
        answer = lane.player.answer(reading, published)
        lane.readings.append(reading)
        lane.answers.append(answer)
        return lane.player.network.to_env(np, answer.sampled.action)[0]

    def _record_applied(self, lane: _Lane, applied: Array) -> None:
        """Stores what the device really did, where that is not what it was told."""
        index = -1 - lane.device.delay
        answer = lane.answers[index]
        if (answer.applied.action[0] != applied).any():
            lane.answers[index] = lane.player.correct(answer, applied)

    def _take_rollout(self, lane: _Lane, length: int) -> Rollout:
        """Removes the lane's oldest `length` steps, and returns them."""
        first, *readings = lane.readings[: length + 1]
        answers = lane.answers[:length]
        del lane.readings[:length], lane.answers[:length]
        applied = [answer.applied for answer in answers]
        sampled = [answer.sampled for answer in answers]
        marks = np.array([reading.marks for reading in readings]).T[..., None]
        return Rollout(
            first_obs={group: obs[None] for group, obs in first.obs.items()},
            version=np.array([[answer.published.version] for answer in answers]),
            action=np.array([decision.action for decision in applied]),
            log_prob=np.array([decision.log_prob for decision in applied]),
            steps=_to_step(readings),
            envs=np.array([lane.index]),
            greedy=np.array([decision.greedy for decision in applied]),
            forced=np.array([decision.forced for decision in applied]),
            first_state=sampled[0].state,
            marks=dict(zip(Marks._fields, marks, strict=True)),
            sampled=(
                np.array([decision.action for decision in sampled]),
                np.array([decision.log_prob for decision in sampled]),
            ),
        )
