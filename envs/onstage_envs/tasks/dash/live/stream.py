"""Groups a game's ticks, live or recorded, into the steps that the simulator would have given."""

import logging

import numpy as np

from onstage_envs.realtime.contract import OFF_BEAT, Reading
from onstage_envs.tasks.dash import frames as f
from onstage_envs.tasks.dash.batch import LEVEL_REWARD
from onstage_envs.tasks.dash.levels.generator import LENGTH
from onstage_envs.tasks.dash.live.finish import LENGTH_SLACK, START_ZONE, FinishLine
from onstage_envs.tasks.dash.observation import SENSE, SIZE, follow, observe, stack_onto
from onstage_envs.tasks.dash.settings import DashSettings
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.env")


class TickStream:
    """Takes the ticks in order, and skips those that are between attempts.

    Args:
        midway: whether to follow an attempt whose start was missed.
    """

    def __init__(self, settings: DashSettings, midway: bool = False) -> None:
        self.playing = False
        self.delay = int(settings.action_repeat <= f.INPUT_DELAY)
        """As in `Device`. A step of one tick ends before its input shows in a frame."""
        level = settings.fixed_level()
        unknown = settings.attached_length if settings.attach else LENGTH
        self._length = level.length if level else unknown
        self._must_match = level is not None and not (midway or settings.held_out)
        self._repeat = settings.action_repeat
        self._limit = settings.episode_length
        self._position = bool(settings.sees_position)
        self._midway = midway
        self._obs = np.zeros((1, settings.frame_stack * SIZE), np.float32)
        self._x = self._progress = 0.0
        self._finish = FinishLine(self._length)

    def take(self, frame: Array, held: bool, dead: bool, level_done: bool) -> list[Reading]:
        x, readings = float(frame[f.X]), []
        finished = self._finish.take(x, dead, level_done)
        if self._finish.stranded and self.playing:
            log.warning(
                "The player has stopped at x = %.0f, but the level is taken to end near %.0f, and "
                "the game's level_done is left over from before. That is not counted as a clear. "
                "Load the level again in the game, which lowers level_done.",
                x,
                self._finish.expected_x,
            )
            readings += self.cut_short()
        if self._must_match and self.playing:
            self._check_the_level(x, finished)
        if self.playing and x < self._x:
            readings += self.cut_short()
        may_start = x < START_ZONE or (self._midway and not self._finish.may_be_over)
        if may_start and not (self.playing or dead or finished):
            self._off_beat = False
            self.playing, self._sense = True, np.zeros(1, SENSE)[0]
            self._steps, self._ticks_left, self._pressed = -1, f.first_decision(self._repeat), False
        self._x = x
        if not self.playing:
            return readings

        changed = held != self._sense["held"]
        follow(self._sense, frame, f.FRAME_SIZE, held)
        self._ticks_left -= 1
        on_beat = self._steps >= 0 and self._repeat - self._ticks_left == f.INPUT_DELAY + 1
        self._off_beat |= bool(changed and not (on_beat or self.delay))
        # The first tick of a step still has the last step's input.
        input_took_effect = self.delay or self._repeat - self._ticks_left > f.INPUT_DELAY
        self._pressed |= bool(held and input_took_effect)
        if dead or finished:
            self.playing = False
            if finished:
                self._length = min(self._length, x)
            if self._steps >= 0:
                readings.append(
                    self._read(frame, bool(input_took_effect), dead=dead, finished=finished)
                )
        elif not self._ticks_left:
            readings.append(self._read(frame, self._steps >= self.delay))
            self.playing = not readings[-1].truncated
        return readings

    def _check_the_level(self, x: float, finished: bool) -> None:
        """Refuses a game on another level, whose finish would be counted as a clear."""
        if x > self._length + LENGTH_SLACK or (finished and x < self._length - LENGTH_SLACK):
            raise InputError(
                f"the game is not playing the run's env.level, which is {self._length:,.0f} units "
                f"long: it {'finished at' if finished else 'went on to'} x = {x:,.0f}"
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
        return [Reading({"policy": self._obs[0]}, 0.0, False, True, True, metrics)]

    def _read(
        self, frame: Array, input_took_effect: bool, dead: bool = False, finished: bool = False
    ) -> Reading:
        self._steps += 1
        valid, obs = self._steps > 0, np.empty_like(self._obs)
        observe(self._sense, frame, f.FRAME_SIZE, self._position, obs[0])
        stack_onto(obs, self._obs, np.array([not valid]))
        progress = 1.0 if finished else min(max(self._x / self._length, 0.0), 1 - 1e-6)
        reward = LEVEL_REWARD * (progress - self._progress) * valid
        applied = (
            np.array([int(self._pressed)])
            if input_took_effect and self._steps > self.delay
            else None
        )
        self._obs, self._progress = obs, progress
        self._ticks_left, self._pressed = self._repeat, False
        ended = dead or finished
        truncated = not ended and self._steps == self._limit
        metrics = {
            "success": float(finished),
            "progress": progress,
            OFF_BEAT: float(self._off_beat),
        }
        return Reading({"policy": obs[0]}, reward, ended, truncated, valid, metrics, applied)
