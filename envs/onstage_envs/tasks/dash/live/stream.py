"""Groups a game's frames, live or recorded, into the steps that the simulator would have given."""

import logging
from collections import deque

import numpy as np

from onstage_envs.realtime.contract import OFF_BEAT, Reading
from onstage_envs.tasks.dash import frames as f
from onstage_envs.tasks.dash.batch import LEVEL_REWARD
from onstage_envs.tasks.dash.levels.generator import LENGTH
from onstage_envs.tasks.dash.live.finish import LENGTH_SLACK, START_ZONE, FinishLine
from onstage_envs.tasks.dash.perception.observation import observe, stack_onto
from onstage_envs.tasks.dash.perception.sense import follow, new_sense
from onstage_envs.tasks.dash.settings import DashSettings
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.env")

_NUDGE = 5.0
"""A stair may move the player back, but by less than this."""


class TickStream:
    """Takes the frames in order, and skips those that are between attempts.

    Args:
        midway: whether to follow an attempt whose start was missed.
    """

    DELAY = 1
    """As in `Device`. A step may be so short that it ends before its input shows in a frame."""

    def __init__(self, settings: DashSettings, midway: bool = False) -> None:
        self.playing = False
        level = settings.fixed_level()
        unknown = settings.attached_length if settings.attach else LENGTH
        self._length = level.length if level else unknown
        self._must_match = level is not None and not (midway or settings.held_out)
        self._first_sense = new_sense(level, settings.action_repeat)
        self._limit = settings.episode_length
        self._view = settings.view()
        self._midway = midway
        self._obs = np.zeros((1, settings.frame_stack * self._view.size), np.float32)
        self._x = self._progress = 0.0
        self._finish = FinishLine(self._length)

    def take(self, frame: Array, held: bool, dead: bool, level_done: bool) -> list[Reading]:
        x, readings = float(frame[f.X]), []
        finished = self._finish.take(x, dead, level_done)
        if self._finish.stranded and self.playing:
            log.warning(
                "The player has stopped at x = %.0f, but the level should end near %.0f. The "
                "game's level_done flag is still set from an earlier clear, so this attempt does "
                "not count as a clear. Load the level again in the game to reset the flag.",
                x,
                self._finish.expected_x,
            )
            readings += self.cut_short()
        if self._must_match and self.playing:
            self._check_the_level(x, finished)
        if self.playing and x < self._x - _NUDGE:
            readings += self.cut_short()
        may_start = x < START_ZONE or (self._midway and not self._finish.may_be_over)
        if may_start and not (self.playing or dead or finished):
            self._begin_attempt()
        self._x = x
        if not self.playing:
            return readings

        self._note_input(held)
        is_due = follow(self._sense, frame, f.FRAME_SIZE, held)
        self._decided.append(is_due)
        if dead or finished:
            self.playing = False
            if finished:
                self._length = min(self._length, x)
            if self._steps >= 0:
                readings.append(self._read(frame, dead=dead, finished=finished))
        elif is_due:
            readings.append(self._read(frame))
            self.playing = not readings[-1].truncated
        return readings

    def _begin_attempt(self) -> None:
        self.playing, self._sense = True, self._first_sense.copy()[0]
        self._steps, self._held, self._off_beat = -1, False, False
        # Whether each of the last frames was a decision's. The oldest one's is felt in the next.
        self._decided = deque([False] * (f.INPUT_DELAY + 1), f.INPUT_DELAY + 1)
        self._inputs: list[bool] = []  # By decision: whether the button was held at all under it.

    def _note_input(self, held: bool) -> None:
        if self._decided[0]:
            self._inputs.append(held)
        else:
            self._off_beat |= held != self._held
            if held and self._inputs:
                self._inputs[-1] = True
        self._held = held

    def _applied(self, step: int) -> Array | None:
        """The input of the step before the one that ends with reading number `step`."""
        index = step - 1 - self.DELAY
        return np.array([int(self._inputs[index])]) if 0 <= index < len(self._inputs) else None

    def _check_the_level(self, x: float, finished: bool) -> None:
        """Refuses a game on another level, whose finish would be counted as a clear."""
        if x > self._length + LENGTH_SLACK or (finished and x < self._length - LENGTH_SLACK):
            raise InputError(
                f"the game is not playing the run's env.level, which is {self._length:,.0f} units "
                f"long: it {'finished at' if finished else 'went on to'} x = {x:,.0f}. Load "
                "that level in the game, or change env.level"
            )

    def lose_track(self) -> list[Reading]:
        """Call where ticks are missing. Like `cut_short`, it ends the attempt under way."""
        self._finish.forget()
        return self.cut_short()

    def cut_short(self) -> list[Reading]:
        """Ends the attempt under way, if there is one, as neither a death nor a finish."""
        was_playing, self.playing = self.playing, False
        if not was_playing or self._steps < 0:
            return []
        metrics = {"success": 0.0, "progress": self._progress}
        applied = self._applied(self._steps + 1)
        return [Reading({"policy": self._obs[0]}, 0.0, False, True, True, metrics, applied)]

    def _read(self, frame: Array, dead: bool = False, finished: bool = False) -> Reading:
        self._steps += 1
        valid, obs = self._steps > 0, np.zeros_like(self._obs)
        observe(self._sense, frame, f.FRAME_SIZE, self._view.rules, self._view.position, obs[0])
        stack_onto(obs, self._obs, np.array([not valid]), self._view.size)
        progress = 1.0 if finished else min(max(self._x / self._length, 0.0), 1 - 1e-6)
        reward = LEVEL_REWARD * (progress - self._progress) * valid
        applied = self._applied(self._steps)
        self._obs, self._progress = obs, progress
        ended = dead or finished
        truncated = not ended and self._steps == self._limit
        metrics = {
            "success": float(finished),
            "progress": progress,
            OFF_BEAT: float(self._off_beat),
        }
        return Reading({"policy": obs[0]}, reward, ended, truncated, valid, metrics, applied)
