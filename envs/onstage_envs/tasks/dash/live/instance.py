"""A live instance: the game at its own pace, published in shared memory. It waits for no one."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from onstage_envs.tasks.dash.frames import FRAME_SIZE, VIEW_AHEAD, write_objects, write_player
from onstage_envs.tasks.dash.game.conditions import FRAME_TIMER, Conditions, next_frame
from onstage_envs.tasks.dash.game.objects import SUBSTEPS_PER_SECOND
from onstage_envs.tasks.dash.game.physics import play
from onstage_envs.tasks.dash.game.state import Record, lay_out
from onstage_envs.tasks.dash.levels.level import Level
from onstage_envs.tasks.dash.live.segment import CAPACITY, RESET, SLOT, Segment, unlink
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.processes import real_time_priority

_PAUSE_FRAMES = 60
"""After a death or a finish, unless a reset is asked for."""


class Game:
    """Plays attempts on `levels` in turn, and fills a slot for each frame."""

    def __init__(self, levels: Iterator[Level], conditions: Conditions, seed: int = 0) -> None:
        self.slot = np.zeros(1, SLOT)[0]
        self.filled = 0
        """The length of the used part of the slot's frame."""
        self.episode = 0
        self._levels = levels
        self._paused = 0
        self.conditions = conditions
        self.timer: Record = np.zeros(1, FRAME_TIMER)[0]
        self._random = np.random.default_rng(seed)
        self._load(next(levels))
        self.restart()

    def _load(self, level: Level) -> None:
        self.level = level
        self.objects, self._start = lay_out(level)
        self.slot["tick"] = 0
        self.episode += 1

    def restart(self) -> None:
        if self._paused:
            level = next(self._levels)
            if level is not self.level or self.player["done"]:
                self._load(level)
        self.player: Record = self._start.copy()[0]
        self._paused = 0
        self.conditions.apply(self.player, self.timer, self._random)

    def advance(self, held: bool) -> Array:
        """The next frame's slot, which the call after this one overwrites."""
        if self._paused >= _PAUSE_FRAMES:
            self.restart()
        player, slot = self.player, self.slot
        frame = slot["frame"]
        play(player, self.objects, held, next_frame(self.timer))
        write_player(player, frame)
        self.filled = write_objects(player, self.objects, VIEW_AHEAD, frame)
        frame[self.filled : FRAME_SIZE] = 0
        dead, done = player["dead"], player["done"]
        slot["tick"] = (int(slot["tick"]) + 1) % (1 << 32)
        slot["input"], slot["dead"], slot["level_done"] = held, dead, done
        slot["episode"] = self.episode
        if dead or done:
            self.episode += not self._paused
            self._paused += 1
        return slot


class Instance:
    """Publishes a game under a name, until it is closed."""

    def __init__(self, game: Game, name: str) -> None:
        self.game = game
        self.pressed = False
        """Whether a person is pressing. The button is held if a person or an actor holds it."""
        self._action = False
        # Compiling would look like a freeze.
        Game(itertools.repeat(game.level), game.conditions).advance(False)
        self._segment = Segment.create(name)
        self._fields = self._segment.fields

    def tick(self) -> None:
        fields, game = self._fields, self.game
        if fields["control"] & RESET:
            fields["control"] &= ~np.uint8(RESET)
            game.restart()
            self._action = False
        slot, index = game.advance(self._action or self.pressed), int(fields["write_index"])
        fields["ring"][index % CAPACITY] = slot
        for name in ("tick", "frame", "input", "level_done"):
            fields[name] = slot[name]
        fields["obs_dim"], fields["episode"] = game.filled, game.episode
        # Taken before the frame is announced, so that a quick answer is not used a tick early.
        self._action, fields["action"] = bool(fields["action"]), 0
        fields["write_index"] = (index + 1) % (1 << 32)

    def run(
        self, speed: float, stop: threading.Event, between: Callable[[], None] = lambda: None
    ) -> None:
        """Plays until `stop` is set. A missed frame is counted as `dropped`, and not made up."""
        substep, timer = 1 / (SUBSTEPS_PER_SECOND * speed), self.game.timer
        period = float(timer["period"]) * substep
        # Many games that are sped up could leave no time for anything else.
        with real_time_priority() if speed <= 1 else contextlib.nullcontext():
            due = time.monotonic() + period
            while not stop.is_set():
                between()
                lateness = float(timer["lateness"]) * substep
                time.sleep(max(0.0, due + lateness - time.monotonic()))
                self.tick()
                now = time.monotonic() - lateness
                if missed := int((now - due) / period):
                    self._fields["dropped"] = (int(self._fields["dropped"]) + missed) % (1 << 32)
                due = max(due + period, now + period / 2)

    def close(self) -> None:
        if self._segment.is_current():
            unlink(self._segment.name)
        self._segment.close()
