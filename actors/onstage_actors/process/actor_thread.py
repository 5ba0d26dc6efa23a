"""An actor inside this process, for an env that no other process could import."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from onstage_actors.actor import Actor
from onstage_actors.process.closing import await_closing
from onstage_actors.process.watchdog import HUNG, Watchdog
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import OnstageError


class ActorThread:
    """Has a `Supervisor`'s methods, but restarts nothing: `tend` raises the env's exception."""

    def __init__(
        self, address: Address, token: Token | None, overrides: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self._watchdog = Watchdog(None)
        self._actor = Actor(address, token, overrides, watchdog=self._watchdog)
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            self._actor.run()
        except Exception as error:
            self._failure = error

    def tend(self) -> None:
        if self._failure:
            raise self._failure
        frame = sys._current_frames().get(self._thread.ident or 0)
        if frame and time.monotonic() > self._watchdog.deadline:
            where = "".join(traceback.format_stack(frame, limit=5))
            raise OnstageError(f"the actor can't work: {HUNG}, at\n{where}")

    def stop(self, patience: float = 0.0, hurry: Callable[[], bool] = lambda: False) -> None:
        """Lets the actor close its env, as `await_closing` says, unless that has hung."""
        self._actor.stop()
        await_closing(
            lambda: not self._thread.is_alive(),
            patience,
            lambda: hurry() or time.monotonic() > self._watchdog.deadline,
        )
