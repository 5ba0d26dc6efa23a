"""Temporary signal handlers."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
FREEZING = (signal.SIGQUIT, signal.SIGTSTP)
"""Ctrl-\\ and Ctrl-Z, which would leave a device with an action in force."""


@contextmanager
def handling(numbers: Iterable[int], catch: Callable[[int], object]) -> Iterator[None]:
    """Calls `catch` on these signals, within the block.

    Off the main thread it does nothing. Under nohup, SIGHUP stays ignored.
    """
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    before = {
        number: signal.signal(number, lambda caught, _frame: catch(caught))
        for number in numbers
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
