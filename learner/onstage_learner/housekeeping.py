"""The learner's periodic tasks, on a thread of their own, and the decision to stop the run."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence

_PERIOD_SECONDS = 0.05


class RunOver(BaseException):
    """Unwinds the training loop. An algorithm's `except Exception` does not catch it."""


class Housekeeping:
    """The run is over when it is cut short, or when `deadline` has passed.

    Args:
        deadline: by `time.monotonic`.
    """

    def __init__(self, stop: threading.Event, deadline: float) -> None:
        self._stop = stop
        self._deadline = deadline
        self._failure: BaseException | None = None
        self._ended = False

    def end(self) -> None:
        """Cuts the run short. Any thread may call it."""
        self._ended = True

    def expire(self) -> None:
        """Ends the run as its deadline would. Any thread may call it."""
        self._deadline = -math.inf

    def is_cut_short(self) -> bool:
        """By `end`, by `stop`, or by a periodic task that has raised."""
        return self._ended or self._stop.is_set() or self._failure is not None

    def raise_if_over(self) -> None:
        if self._is_over():
            raise RunOver

    def _is_over(self) -> bool:
        return self.is_cut_short() or time.monotonic() >= self._deadline

    @contextlib.contextmanager
    def running(self, *tasks: Callable[[], None]) -> Iterator[None]:
        """Repeats `tasks` while the block runs. `RunOver` ends the block, with any task's error."""
        done = threading.Event()
        thread = threading.Thread(target=self._repeat, args=(tasks, done), daemon=True)
        thread.start()
        try:
            with contextlib.suppress(RunOver):
                yield
        finally:
            done.set()
            thread.join()
        if self._failure is not None:
            raise self._failure

    def _repeat(self, tasks: Sequence[Callable[[], None]], done: threading.Event) -> None:
        try:
            while not done.wait(_PERIOD_SECONDS) and not self._is_over():
                for task in tasks:
                    task()
        except BaseException as error:
            self._failure = error
