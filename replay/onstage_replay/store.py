"""Snippets in a Reverb server that is started again when it dies."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from onstage_protos.errors import OnstageError
from onstage_protos.snippets import Snippets
from onstage_replay.client import ReverbClient, ReverbError, Sample
from onstage_replay.server import ReverbServer
from onstage_replay.tables import Table

log = logging.getLogger("onstage.replay")

_MAX_RESTARTS_PER_MINUTE = 5
_POLL_SECONDS = 0.01
_NEVER_SECONDS = 2.0
"""The rate limiter's timeout, for items that are there already."""


class Store:
    """An item is one snippet, as a single column of bytes: Reverb's cost is per tensor."""

    def __init__(self, tables: Sequence[Table], log_file: Path) -> None:
        self.tables = tables
        self._log_file = log_file
        self._restarts: list[float] = []
        self._start()

    def _start(self) -> None:
        self.server = ReverbServer(self.tables, self._log_file)
        self._client = ReverbClient(self.server.wait_until_ready())

    def revive(self) -> bool:
        """Restarts the server, empty, if it has failed. Returns whether it did."""
        if self.server.alive and not self._client.broken:
            return False
        now = time.monotonic()
        self._restarts = [*(then for then in self._restarts if now - then < 60), now]
        if len(self._restarts) > _MAX_RESTARTS_PER_MINUTE:
            raise OnstageError(f"Reverb keeps dying; see {self._log_file}")
        log.warning("Reverb died, and the snippets in it are lost. Starting it again.")
        self.close()
        self._start()
        return True

    def insert(self, table: str, snippets: Snippets) -> Future[None]:
        return self._client.insert(table, [snippets.view(np.uint8).reshape(len(snippets), 1, -1)])

    def sample(
        self,
        table: str,
        count: int,
        dtype: np.dtype[Any],
        timeout: float,
        progress: Callable[[int], None] = lambda _: None,
    ) -> Snippets:
        """Up to `count` snippets: fewer once the table has been empty for `timeout` seconds.

        It asks only for what the table holds. A call that Reverb times out can take items with it
        that were never delivered, which would leave a lockstep batch short for ever.
        """
        samples: list[Sample] = []
        while missing := count - len(samples):
            give_up = time.monotonic() + timeout
            while (held := self.sizes().get(table, 0)) < missing and time.monotonic() < give_up:
                progress(len(samples) + held)
                time.sleep(_POLL_SECONDS)
            if not held:
                break
            try:
                samples += self._client.sample(table, min(held, missing), _NEVER_SECONDS)
            except ReverbError:
                break
        return np.frombuffer(bytearray().join(s.columns[0].data for s in samples), dtype)

    def sizes(self) -> dict[str, int]:
        """Snippets in each table; nothing while the server is down."""
        try:
            return self._client.sizes()
        except (ReverbError, ValueError):  # gRPC raises ValueError on a closed channel.
            return {}

    def close(self) -> None:
        self._client.close()
        self.server.stop()
