"""Draws a batch from `alive` and `death`."""

import math

import numpy as np

from onstage_learner.feed import Feed
from onstage_protos.data.attempts import ALIVE, DEATH
from onstage_protos.data.snippets import Snippets


def count_deaths(batch: int, floor: float, alive: int, dead: int) -> int:
    """How many of a batch to draw from `dead` deaths, with the rest from `alive` survivals.

    It is the deaths' share of what there is, raised to the floor where there are that many.
    """
    natural = round(batch * dead / (alive + dead))
    wanted = math.ceil(round(floor * batch, 9))  # Rounded, or float error could add one.
    return max(natural, min(dead, wanted))


def draw_batch(feed: Feed, new: int, batch: int, floor: float, max_age: int) -> Snippets:
    """Waits for `new` more windows, and draws `batch` that are at most `max_age` versions old."""
    while True:
        feed.await_new(new)
        if held := feed.expire(max_age):
            deaths = count_deaths(batch, floor, held[ALIVE], held[DEATH])
            parts = [feed.draw(DEATH, deaths, max_age), feed.draw(ALIVE, batch - deaths, max_age)]
            if sum(map(len, parts)) == batch:
                windows = np.concatenate(parts, dtype=parts[0].dtype)
                feed.note_lag(windows["version"])
                return windows
