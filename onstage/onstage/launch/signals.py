"""Ctrl-C, SIGTERM and a closed terminal, as a request to finish."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from onstage_protos.runtime.signals import ENDING, handling


@contextmanager
def stop_on_signals(pass_on: bool = False) -> Iterator[threading.Event]:
    """Yields an event that these signals set. Poll it: a handler can't wake `wait` safely.

    With `pass_on`, the signal has its usual effect once the block is over.
    """
    stop, caught = threading.Event(), []

    def catch(number: int) -> None:
        caught.append(number)
        if len(caught) == 1:
            stop.set()

    with handling(ENDING, catch):
        yield stop
    if pass_on and caught:
        signal.raise_signal(caught[0])
