"""The background threads of one join, which all stop together."""

import threading
from collections.abc import Callable

from onstage_actors.client.connection import Connection, Dismissed

_SIGNAL_SECONDS = 0.25
"""Waits wake this often, since Python may not run a signal's handler until a wait has ended."""


class JoinThreads:
    """If one thread fails they all stop, and any thread that waits for them raises its error.

    Attributes:
        over: set once the join has ended.
        changed: guards the state that the threads share. Notify it after a change.
    """

    def __init__(self, connection: Connection) -> None:
        self.over = threading.Event()
        self.changed = threading.Condition()
        self._connection = connection
        self._failure: BaseException = Dismissed()

    def start(self, job: Callable[[], None], clean_up: Callable[[], None] = lambda: None) -> None:
        """Repeats `job` on a new thread until the join ends, with back-off after network errors."""
        threading.Thread(target=self._repeat, args=(job, clean_up), daemon=True).start()

    def _repeat(self, job: Callable[[], None], clean_up: Callable[[], None]) -> None:
        try:
            while True:
                self._connection.persist(job, self.over)
        except Dismissed:
            pass
        except Exception as error:
            self._failure = error
        self.stop()
        clean_up()

    def wait_until(self, ready: Callable[[], bool]) -> None:
        with self.changed:
            while not (self.over.is_set() or ready()):
                self.changed.wait(_SIGNAL_SECONDS)
        self.raise_if_over()

    def raise_if_over(self) -> None:
        if self.over.is_set():
            raise self._failure

    def stop(self) -> None:
        with self.changed:
            self.over.set()
            self.changed.notify_all()
