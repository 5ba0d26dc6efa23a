"""An actor that waits for the learner still hears signals."""

import signal
import threading

import pytest

from harness import PATIENCE, HandActor, serving
from onstage_actors.client.connection import Connection
from onstage_actors.client.membership import Membership
from onstage_protos.runtime.signals import handling
from onstage_protos.v1.learner_pb2 import JoinReply


def leave(_signal):
    raise SystemExit


def signal_this_thread():
    signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)


def test_a_signal_that_lands_on_another_thread_ends_the_wait(tmp_path):
    with serving(tmp_path / "run") as learner, handling([signal.SIGUSR1], leave):
        connection = Connection(learner.address, None)
        connection.get_orders()
        member = Membership(connection, JoinReply(ticket=HandActor(learner).join().ticket))
        gave_up = threading.Event()
        last_resort = threading.Timer(PATIENCE, lambda: (gave_up.set(), member.leave()))
        last_resort.start()
        try:
            with pytest.raises(SystemExit):
                threading.Timer(0.2, signal_this_thread).start()
                member.wait_for_weights(newer_than=0)
        finally:
            last_resort.cancel()
            member.leave()
            connection.close()
    assert not gave_up.is_set()
