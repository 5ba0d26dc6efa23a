"""Plays a live instance: one that this process starts, or one that is running already."""

import contextlib
import logging
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from onstage_envs.realtime.contract import Device, Devices, Reading
from onstage_envs.tasks.dash.game.objects import TICKS_PER_SECOND
from onstage_envs.tasks.dash.live.instance import Game
from onstage_envs.tasks.dash.live.segment import (
    OWN_PREFIX,
    RESET,
    RingReader,
    Segment,
    sweep,
    unlink,
)
from onstage_envs.tasks.dash.live.stream import TickStream
from onstage_envs.tasks.dash.settings import MAX_INSTANCES, DashSettings
from onstage_protos.data.spaces import Array
from onstage_protos.runtime import processes
from onstage_protos.runtime.errors import InputError, OnstageError

log = logging.getLogger("onstage.env")

_FROZEN_SECONDS = 1.0
_GIVE_UP_SECONDS = 5.0
"""A game that this process started is replaced once it has been frozen for this long."""
_START_SECONDS = 120.0
_ATTACH_SECONDS = 5.0
_LOOK_SECONDS = 0.1
_RESET_PATIENCE_TICKS = 60
_MAX_FAILED_STARTS = 3
_POLLS_PER_TICK = 8
_LARGEST_NUMBER = 1e9
"""No level is this long, so a frame with a larger number, or with NaN, is damaged."""

Launch = Callable[[str], "subprocess.Popen[bytes]"]


class LiveGame(Device):
    """Survives the game's faults. Each fault ends the current attempt, and is logged and counted.

    Args:
        launch: starts a game under a name. None for a game that someone else runs.
    """

    delay = TickStream.DELAY

    def __init__(self, name: str, settings: DashSettings, launch: Launch | None) -> None:
        super().__init__()
        self.name = name
        self._stream = TickStream(settings)
        self._launch = launch
        self._process = launch(name) if launch else None
        self._link: tuple[Segment, RingReader] | None = None
        self._heard_at = time.monotonic()
        self._held = self._frozen = self._is_onstage_game = False
        self._look_at = 0.0
        self._idle_ticks = self._failed_starts = self._dropped = self._left_at = 0

    @property
    def attached(self) -> bool:
        return self._link is not None

    def restart(self) -> None:
        self._stream.lose_track()
        self._heard_at = time.monotonic()
        if self._link:
            segment = self._link[0]
            self._link = segment, RingReader(segment)
            self._dropped = int(segment.fields["dropped"])
            self._ask_for_reset()

    def poll(self) -> list[Reading]:
        if self._link is None or self._link[1].is_caught_up():
            return self._handle_silence()
        segment, reader = self._link
        slots, readings = reader.read(), []
        self._heard_at, self._failed_starts = time.monotonic(), 0
        if self._frozen and not reader.restarted:
            log.info("The game on %s is running again.", self.name)
        self._frozen = False
        if reader.restarted:
            readings += self._fault("restarted", "has restarted")
        elif reader.lost:
            readings += self._fault("overrun", f"overran its ring: {reader.lost:,} frames are lost")
        else:  # Ticks that the game itself had no time for.
            self.ticks += max(0, int(segment.fields["dropped"]) - self._dropped)
        self._dropped = int(segment.fields["dropped"])
        self.ticks += len(slots) + reader.lost
        for slot in slots:
            readings += self._take(slot)
        return readings

    def _take(self, slot: Array) -> list[Reading]:
        frame, stream = slot["frame"], self._stream
        if np.abs(frame).max() <= _LARGEST_NUMBER:
            flags = (bool(slot[name]) for name in ("input", "dead", "level_done"))
            readings = stream.take(frame, *flags)
        else:
            readings = stream.lose_track()
        if stream.playing:
            self._idle_ticks = 0
        elif self._idle_ticks % _RESET_PATIENCE_TICKS == 0:
            self._ask_for_reset()
        else:
            self._idle_ticks += 1
        return readings

    def _ask_for_reset(self) -> None:
        self._held, self._idle_ticks = False, 1
        if self._link:
            self._link[0].fields["control"] |= RESET

    def write(self, action: Array | None) -> bool:
        if action is not None:
            self._held = bool(action) and self._stream.playing
        if self._link is None:
            return False
        self._link[0].fields["action"] = self._held
        return self._link[1].is_caught_up()

    def _handle_silence(self) -> list[Reading]:
        if self._held:
            self.write(None)  # The mod clears it just after announcing a frame, not just before.
        now = time.monotonic()
        if now < max(self._look_at, self._heard_at + _LOOK_SECONDS):
            return []
        self._look_at, silence = now + _LOOK_SECONDS, now - self._heard_at
        if self._process and (status := self._process.poll()) is not None:
            return self._relaunch(f"has died, with status {status}")
        if self._link is None:
            self._try_to_attach()
            if self._process and silence > _START_SECONDS:
                return self._relaunch("has not started")
            return []
        segment = self._link[0]
        # For a game that this process started, wait for the exit status, which says more.
        abandoned = self._is_onstage_game and not self._process and not segment.has_publisher()
        if abandoned or not segment.is_current():
            self._detach()
            if self._process:
                return self._relaunch("has lost its shared memory")
            return self._fault("died", "has gone. Waiting for it to come back")
        if self._process and silence > _GIVE_UP_SECONDS:
            return self._relaunch(f"has been frozen for {silence:.0f} s")
        if silence > _FROZEN_SECONDS and not self._frozen:
            self._frozen = True
            return self._fault("frozen", f"is frozen: no frame for {_FROZEN_SECONDS:g} s")
        return []

    def _try_to_attach(self) -> None:
        segment = Segment.attach(self.name, drive=True)
        if segment is None:
            return
        published = segment.has_publisher()
        if (
            self._is_onstage_game
            and not published
            and segment.fields["write_index"] >= self._left_at
        ):
            segment.close()  # What the dead game left behind.
            return
        if self.ticks:
            self._fault("restarted", "has restarted")
        self._link, self._is_onstage_game, self._frozen = (
            (segment, RingReader(segment)),
            published,
            False,
        )
        self.restart()

    def _detach(self) -> None:
        if self._link:
            self._left_at = self._link[1].written()
            self._link[0].close()
        self._link, self._held = None, False

    def _relaunch(self, what: str) -> list[Reading]:
        assert self._process and self._launch
        self._failed_starts += 1
        if self._failed_starts > _MAX_FAILED_STARTS:
            raise OnstageError(
                f"the game on {self.name} {what}. It has failed at every restart, so the actor "
                "is giving up"
            )
        self._detach()
        processes.reap(self._process)
        unlink(self.name)
        self._process, self._heard_at = self._launch(self.name), time.monotonic()
        return self._fault("died", f"{what}. Starting another")

    def _fault(self, kind: str, what: str) -> list[Reading]:
        self.faults[kind] += 1
        log.warning("The game on %s %s.", self.name, what)
        self._held, self._idle_ticks = False, 0
        return self._stream.lose_track()

    def close(self) -> None:
        self._detach()
        if self._process:
            processes.reap(self._process)
            unlink(self.name)


def connect(settings: DashSettings, count: int, seed: int) -> Devices:
    """Starts `count` games, unless the settings name some to attach to. Waits until all are up."""
    if count > MAX_INSTANCES and not settings.attach:
        raise InputError(
            f"actor.envs is {count}, but an actor can start at most {MAX_INSTANCES} live games. "
            "Lower actor.envs"
        )
    _compile(settings)
    speed = settings.game_speed * (2 if settings.attach else 1)  # An attached game may be faster.
    poll_seconds = 1 / (_POLLS_PER_TICK * max(settings.frame_rate, TICKS_PER_SECOND) * speed)
    with contextlib.ExitStack() as on_failure:
        games = [LiveGame(name, settings, None) for name in settings.attach]
        devices = Devices(settings.spec(), games, poll_seconds, settings.one_level)
        on_failure.callback(devices.close)
        if not settings.attach:
            sweep()
            stem = f"{OWN_PREFIX}{os.getpid()}-{secrets.token_hex(2)}"
            for i in range(count):
                numbers = settings.level_numbers(seed, i, count)
                games.append(LiveGame(f"{stem}-{i}", settings, partial(_launch, settings, numbers)))
        give_up = time.monotonic() + _ATTACH_SECONDS
        while missing := [game.name for game in games if not game.attached]:
            if settings.attach and time.monotonic() > give_up:
                raise InputError(
                    f"no game is publishing on {missing[0]}. Start the real game with its mod "
                    f"first, or run `onstage dash play --name {missing[0]}`"
                )
            time.sleep(_LOOK_SECONDS / 4)
            for game in games:
                if not game.attached:
                    game.poll()
        on_failure.pop_all()
    return devices


def _compile(settings: DashSettings) -> None:
    """Plays a few ticks, so that neither the loop nor each new game waits for the compiler."""
    game, stream = Game(settings.levels(range(1)), settings.conditions()), TickStream(settings)
    while not (game.player["dead"] or game.player["done"]):
        if stream.take(game.advance(False)["frame"], False, False, False):
            break
    if game.player["dead"]:
        raise InputError("the level kills the player before the first decision")


def _launch(settings: DashSettings, numbers: range, name: str) -> "subprocess.Popen[bytes]":
    arguments = {
        "settings": settings.model_dump(mode="json"),
        "numbers": [numbers.start, numbers.stop, numbers.step],
        "name": name,
    }
    command = [sys.executable, "-P", "-m", "onstage_envs.tasks.dash"]
    return processes.spawn(command, arguments, processes.thread_limits(1))
