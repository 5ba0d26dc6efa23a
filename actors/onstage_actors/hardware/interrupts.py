"""Turns a signal into an exception at once, even inside a driver that blocks."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from onstage_protos.runtime.signals import ENDING, FREEZING, handling


@contextlib.contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """The first signal raises KeyboardInterrupt or SystemExit. Later signals are ignored.

    Yields a function that raises the exception again, in case a driver has swallowed it.
    """
    caught: list[int] = []

    def check() -> None:
        if caught:
            raise KeyboardInterrupt if caught[0] == signal.SIGINT else SystemExit(0)

    def catch(number: int) -> None:
        caught.append(number)
        if len(caught) == 1:
            check()

    with handling((*ENDING, *FREEZING), catch):
        yield check
