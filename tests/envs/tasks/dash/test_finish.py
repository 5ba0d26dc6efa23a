"""The mod leaves `level_done` up after a clear, until a level is loaded again."""

import numpy as np
import pytest

from dash_parts import dash
from onstage_envs.tasks.dash.frames import FRAME_SIZE, X
from onstage_envs.tasks.dash.live.stream import TickStream


def attached(length, midway=False):
    return TickStream(dash(attach="/game", attached_length=length), midway)


def feed(stream, xs, level_done=True, dead=False):
    """How each attempt that ends in these ticks ends."""
    ends = []
    for x in xs:
        frame = np.zeros(FRAME_SIZE, np.float32)
        frame[X] = x
        for reading in stream.take(frame, False, dead, level_done):
            if reading.terminated:
                ends.append("clear" if reading.metrics["success"] else "death")
            elif reading.truncated:
                ends.append("cut")
    return ends


def run_to(x):
    return list(range(5, x + 1, 5))


@pytest.fixture
def cleared_once():
    stream = attached(30_000)
    assert feed(stream, run_to(1995), level_done=False) + feed(stream, [2000] * 99) == ["clear"]
    return stream


def test_a_repeated_frame_is_no_clear_even_just_before_the_end(cleared_once):
    xs = np.repeat(run_to(1990), 4).tolist()
    assert feed(cleared_once, xs) + feed(cleared_once, [1990] * 99, dead=True) == ["death"]


def test_later_clears_count_once_each(cleared_once):
    assert feed(cleared_once, run_to(2000)) == ["clear"]
    assert feed(cleared_once, [2000] * 99) == []
    assert feed(cleared_once, run_to(1995) + [1995] * 99) == ["clear"]


def test_running_past_a_length_that_is_only_a_guess_is_no_clear():
    stream = attached(1000)
    assert feed(stream, run_to(3000)) + feed(stream, [3000], dead=True) == ["death"]


def test_with_the_flag_up_from_the_start_only_stopping_at_the_end_is_a_clear(caplog):
    stream = attached(2000)
    assert feed(stream, [0] * 99 + run_to(2100) + [2100] * 99) == ["clear"]
    assert not caplog.text
    assert feed(stream, run_to(900) + [900] * 99) == ["cut"]
    assert caplog.text.count("stopped at x = 900") == 1


def test_a_recording_that_starts_after_a_finish_has_no_clear():
    assert feed(attached(2000, midway=True), [2000] * 99) == []


def test_a_flag_that_rises_as_an_attempt_starts_is_the_last_attempts():
    stream = attached(2000)
    assert feed(stream, [5, 10], level_done=False) + feed(stream, run_to(900)[2:]) == []


def test_a_flag_that_rose_in_missing_ticks_does_not_move_the_finish():
    stream = attached(2000, midway=True)
    feed(stream, run_to(300), level_done=False)
    stream.lose_track()
    assert feed(stream, run_to(900)[70:] + run_to(1200)) == ["cut"]
