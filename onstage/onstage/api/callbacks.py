"""Callbacks, and the thread that hands them a run's events."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from onstage_learner.monitoring.events import (
    CheckpointEvent,
    EvaluationEvent,
    Event,
    Listener,
    MetricsEvent,
)
from onstage_protos.runtime.errors import InputError, OnstageError

_MAX_WAITING = 50_000
_HURRIED_SECONDS = 1.5
"""Leaves time to exit within 5 s of Ctrl-C."""


class Callback:
    """Base class for code that watches a run, and can stop it.

    Override any of the methods, and pass an instance to `train` in `callbacks`.

    A method that returns `False` stops the run. The run then saves and evaluates its last policy as
    usual. An exception also stops the run: `train` saves, skips the last evaluation, and raises it.

    All of a run's callbacks are called on one background thread, in the order of the events.
    Training does not wait for them. `train` returns once they have handled every event, unless you
    press Ctrl-C. If they fall 50,000 events behind, the run saves and ends with an error.
    """

    def on_metrics(self, event: MetricsEvent) -> bool | None:
        """Called for each line of `metrics.jsonl`: once a second, and after each evaluation.

        Args:
            event: The line's metrics.

        Returns:
            `False` to stop the run. `None` or `True` lets it continue.
        """
        return None

    def on_evaluation(self, event: EvaluationEvent) -> bool | None:
        """Called after each evaluation during training. It needs `run.eval_steps`.

        Args:
            event: The evaluation's result.

        Returns:
            `False` to stop the run. `None` or `True` lets it continue.
        """
        return None

    def on_checkpoint(self, event: CheckpointEvent) -> bool | None:
        """Called after each numbered checkpoint is saved.

        Args:
            event: The checkpoint's path and env steps.

        Returns:
            `False` to stop the run. `None` or `True` lets it continue.
        """
        return None


def check_callbacks(callbacks: Sequence[object], evaluates: bool) -> None:
    """Refuses those that would never be called. `evaluates`: whether the run has evaluations."""
    for each in callbacks:
        if not isinstance(each, Callback):
            raise InputError(
                f"callbacks takes instances of a subclass of onstage.Callback, not {each!r:.100}"
            )
        hooks = [name for name in vars(Callback) if name.startswith("on_")]
        own = [name for name in dir(each) if name.lstrip("_").startswith("on_")]
        overridden = [
            name
            for name in hooks
            if name in vars(each) or getattr(type(each), name) is not getattr(Callback, name)
        ]
        if overridden == ["on_evaluation"] and not evaluates:
            raise InputError(
                f"{type(each).__name__}.on_evaluation would never be called, since the run has no "
                "evaluations. Set run.eval_steps"
            )
        if not overridden and (unknown := [name for name in own if name not in hooks]):
            raise InputError(
                f"{type(each).__name__}.{unknown[0]} would never be called. A callback's methods "
                f"are {', '.join(hooks)}"
            )


class Dispatcher(Listener):
    """Queues events for the callbacks. A callback that has raised gets no more of them.

    Attributes:
        stoppers: what to call when a callback stops the run, with whether the last weights are
            still to be evaluated. After an exception nobody would see that score.
    """

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self.stoppers: list[Callable[[bool], None]] = []
        self._callbacks = list(callbacks)
        self._waiting: deque[Event] = deque()
        """The first is being handled."""
        self._changed = threading.Condition()
        self._is_closing = False
        self._failure: BaseException | None = None

    def send(self, event: Event) -> None:
        if not self._callbacks:
            return
        with self._changed:
            self._waiting.append(event)
            self._changed.notify()
            if len(self._waiting) > _MAX_WAITING:
                self._fail(
                    OnstageError(
                        f"the callbacks are {_MAX_WAITING:,} events behind. Make them faster"
                    )
                )
                self._callbacks = []

    def needs(self, checkpoint: Path) -> bool:
        with self._changed:
            saved = [event for event in self._waiting if isinstance(event, CheckpointEvent)]
        return any(event.path == checkpoint for event in saved)

    @contextlib.contextmanager
    def running(self, hurry: Callable[[], bool]) -> Iterator[None]:
        """After the block, waits for the callbacks, and raises the first exception from them.

        Once `hurry()` is true, it waits for at most 1.5 seconds more.
        """
        thread = threading.Thread(target=self._dispatch, name="onstage-callbacks", daemon=True)
        thread.start()
        try:
            yield
        finally:
            with self._changed:
                self._is_closing = True
                self._changed.notify()
            while thread.is_alive() and self._callbacks and not hurry():
                thread.join(0.05)
            thread.join(_HURRIED_SECONDS)
            self._callbacks, self.stoppers = [], []
        if self._failure is not None:
            raise self._failure

    def _dispatch(self) -> None:
        while event := self._await_event():
            for callback in self._callbacks:
                self._call(callback, event)
            with self._changed:
                self._waiting.popleft()

    def _await_event(self) -> Event | None:
        """None once the run is over, and all its events have been handled."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closing)
            return self._waiting[0] if self._waiting else None

    def _call(self, callback: Callback, event: Event) -> None:
        try:
            answer = None
            if isinstance(event, MetricsEvent):
                answer = callback.on_metrics(event)
            elif isinstance(event, EvaluationEvent):
                answer = callback.on_evaluation(event)
            elif isinstance(event, CheckpointEvent):
                answer = callback.on_checkpoint(event)
            if answer is not None and not answer:  # NumPy's False counts too.
                self._stop_run()
        except BaseException as error:
            self._callbacks = [other for other in self._callbacks if other is not callback]
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if self._failure is None:
            self._failure = error
        self._stop_run()

    def _stop_run(self) -> None:
        for stop in self.stoppers:
            stop(self._failure is None)
