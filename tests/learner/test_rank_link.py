"""Batches that are sent to a rank ahead of need."""

import socket

import pytest

from onstage_learner.housekeeping import RunOver
from onstage_learner.ranks.link import FirstLink
from onstage_protos.runtime.pipes import Pipe


def test_a_promised_batch_outlasts_the_next_one_and_an_unwanted_one_is_freed():
    ends = [Pipe(end) for _ in range(2) for end in socket.socketpair()]
    calls, their_calls, ahead, their_ahead = ends
    link = FirstLink(their_calls, their_ahead, has_others=False)
    for number in (1, 2, 3):
        ahead.send(number)
        ahead.send(["reply", f"batch {number}"])
    ahead.send(None)
    assert link.over.wait(60)

    for number in (2, 3):
        calls.send(["sent_ahead", number])
        assert link.receive() == ["reply", f"batch {number}"]
    calls.send(["sent_ahead", 1])
    with pytest.raises(RunOver):
        link.receive()
    for end in ends:
        end.close()
