"""Telling from a game's ticks when a level is finished.

The mod raises `level_done` at a finish, and lowers it only when a level is loaded. After one clear
the flag is therefore stale: it stays up through every later attempt, and says nothing about them.
"""

import math

START_ZONE = 30.0
"""If an attempt is first seen beyond this x, its start has been missed."""
LENGTH_SLACK = 600.0
"""How far the original game's finish may be from the end that its level's file gives."""

_STANDSTILL_TICKS = 30
"""The mod may repeat a frame a few times. A living player stands still longer only at an end."""


class FinishLine:
    """A finish is the flag's rise or, under a stale flag, the player's arrival at the level's end.

    Args:
        expected_x: about where the level ends.

    Attributes:
        stranded: under a stale flag, the player has just come to rest far from `expected_x`.
    """

    def __init__(self, expected_x: float) -> None:
        self.expected_x = expected_x
        self.stranded = False
        self.forget()

    def forget(self) -> None:
        """Call after a gap in the ticks, in which the flag may have risen or the level changed."""
        self._flag_was_up = True
        self._flag_rose_at_x = math.inf  # Where the flag rose, for as long as it stays up.
        self._x = math.inf
        self._finished = self._running = False
        self._still_ticks = 0

    @property
    def may_be_over(self) -> bool:
        """Whether the flag is up and the player is not known to be under way."""
        return self._flag_was_up and not self._running

    def take(self, x: float, dead: bool, level_done: bool) -> bool:
        """Whether this tick is a finish, or follows one before the next attempt starts."""
        rose, moved = level_done and not self._flag_was_up, x - self._x
        self._x, self._flag_was_up, self.stranded = x, level_done, False
        self._still_ticks = 0 if moved else self._still_ticks + 1
        stopped = self._running and self._still_ticks >= _STANDSTILL_TICKS
        if moved or stopped:
            self._running = moved > 0
        if not level_done:
            self._flag_rose_at_x = math.inf

        restarted = x < START_ZONE or moved < -START_ZONE
        if dead or restarted or not level_done:
            self._finished = False
        elif rose:
            self._finished = True
            self._flag_rose_at_x = self.expected_x = x
        elif x >= self._flag_rose_at_x or (stopped and abs(x - self.expected_x) <= LENGTH_SLACK):
            self._finished = True
        else:
            self.stranded = stopped and not self._finished
        return self._finished
