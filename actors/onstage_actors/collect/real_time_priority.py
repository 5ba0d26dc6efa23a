"""Keeps other processes, threads and logging from delaying the real-time loop."""

import contextlib
import functools
import gc
import logging
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from logging.handlers import QueueHandler, QueueListener
from typing import TypeVar

from onstage_protos.runtime.processes import real_time_priority

T = TypeVar("T")

log = logging.getLogger("onstage.actor")

_SWITCH_SECONDS = 0.00005
"""A tick gives up the GIL several times, and may wait this long for it each time."""


@functools.cache
def _advise_once() -> None:
    log.info(
        "This process can't get real-time priority, so ticks may be late when the machine is busy. "
        "To allow it, raise `ulimit -r`."
    )


@contextlib.contextmanager
def keeping_time() -> Iterator[None]:
    """Keeps other processes, and the interpreter, from holding the loop up for much of a tick."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)  # How long another thread may keep the GIL from it.
    gc.freeze()  # A full collection would walk every imported module.
    try:
        with real_time_priority() as allowed:
            if not allowed:
                _advise_once()
            yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)


@contextlib.contextmanager
def logging_aside(logger: logging.Logger) -> Iterator[None]:
    """Has another thread write what `logger` is told, since a terminal or a pipe can block."""
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    handler, parent = QueueHandler(records), logger.parent
    listener = QueueListener(records, parent)  # type: ignore[arg-type]
    listener.start()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.propagate = True
        logger.removeHandler(handler)
        listener.stop()


def play_on_while(wait: Callable[[], T], play: Callable[[], None]) -> T:
    """Calls `wait` on another thread, and `play` on this one again and again until it is done."""
    outcome: Future[T] = Future()

    def run_wait() -> None:
        try:
            outcome.set_result(wait())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run_wait, daemon=True).start()
    with keeping_time():
        while not outcome.done():
            play()
    return outcome.result()
